//! The end of a run: waits for the queue to drain, then records what the store holds.

use std::time::{Duration, Instant};

use duewheel::tasks::State;
use duewheel_soak::ledger::{Entry, FinalState, Id};

use super::context::{Context, sleep_ms};
use super::through_outage;

/// Draining takes a few seconds. Only a queue with a stuck task waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const PAGE: usize = 200;

pub async fn run(context: &Context) {
    let started = Instant::now();
    while started.elapsed() < PATIENCE && !is_drained(context).await {
        sleep_ms(100).await;
    }
    record(context, State::Waiting, FinalState::Unfinished).await;
    record(context, State::Due, FinalState::Unfinished).await;
    record(context, State::Leased, FinalState::Unfinished).await;
    record(context, State::Done, FinalState::Done).await;
    record(context, State::Dead, FinalState::Dead).await;
}

async fn is_drained(context: &Context) -> bool {
    let counts = through_outage(async || context.queue.counts().await).await;
    counts.waiting + counts.due + counts.leased == 0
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
