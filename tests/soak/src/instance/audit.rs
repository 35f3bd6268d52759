//! The end of a run: waits for the queue to drain, then records what the store holds.

use std::time::{Duration, Instant};

use duewheel::tasks::State;
use duewheel_soak::ledger::{Entry, FinalState, Id};

use super::context::{Context, sleep_ms};
use super::through_outage;

/// How long the queue may go without shrinking. Only one with a stuck task waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const PAGE: usize = 200;

pub async fn run(context: &Context) {
    let (mut fewest, mut shrank_at) = (u64::MAX, Instant::now());
    while fewest > 0 && shrank_at.elapsed() < PATIENCE {
        sleep_ms(100).await;
        let left = unfinished(context).await;
        if left < fewest {
            (fewest, shrank_at) = (left, Instant::now());
        }
    }
    record(context, State::Waiting, FinalState::Unfinished).await;
    record(context, State::Due, FinalState::Unfinished).await;
    record(context, State::Leased, FinalState::Unfinished).await;
    record(context, State::Done, FinalState::Done).await;
    record(context, State::Dead, FinalState::Dead).await;
}

async fn unfinished(context: &Context) -> u64 {
    let counts = through_outage(async || context.queue.counts().await).await;
    counts.waiting + counts.due + counts.leased
}

async fn record(context: &Context, listed: State, state: FinalState) {
    let mut cursor: Option<String> = None;
    loop {
        let list = async || context.queue.list(listed, cursor.as_deref(), PAGE).await;
        let page = through_outage(list).await;
        for status in page.tasks {
            let (task, attempts) = (Id(status.id.parse().unwrap()), status.attempts);
            context.ledger.write(Entry::Found {
                task,
                state,
                attempts,
            });
        }
        cursor = page.next;
        if cursor.is_none() {
            return;
        }
    }
}
