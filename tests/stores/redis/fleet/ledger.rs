//! What clients were told about each task, to be held against what the queue has in the end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use duewheel::tasks::{State, Status};
use duewheel_support::wait::PATIENCE;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::support::Queue;

#[derive(Debug, Default)]
pub struct History {
    pub is_added: bool,
    /// It does not fall due during the test.
    pub is_distant: bool,
    pub cancelled: Cancelled,
    /// The attempt of each delivery.
    pub claims: Vec<u32>,
    pub acks: Vec<u32>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Cancelled {
    #[default]
    No,
    Perhaps,
    Yes,
}

impl History {
    /// `found` is the task in a queue that has nothing due or leased.
    fn allows(&self, id: &str, found: Option<&Status>) -> bool {
        let Some(found) = found else {
            return self.claims.is_empty() && (!self.is_added || self.cancelled != Cancelled::No);
        };
        if self.cancelled == Cancelled::Yes {
            return false;
        }
        if self.is_distant {
            let is_intact = found.payload == Some(format!("{id:?}"));
            return found.state == State::Waiting && is_intact && self.claims.is_empty();
        }
        // A claim or an ack that was undone shows as an attempt that repeats, or one too many.
        let mut claims = self.claims.clone();
        claims.sort_unstable();
        found.state == State::Done
            && claims.is_sorted_by(|earlier, later| earlier < later)
            && claims.last() == Some(&found.attempts)
            && (self.acks.is_empty() || self.acks == [found.attempts])
    }
}

#[derive(Default)]
pub struct Ledger(HashMap<String, History>);

impl Ledger {
    pub fn of(&mut self, id: &str) -> &mut History {
        self.0.entry(id.to_owned()).or_default()
    }

    pub fn count(&self, counts: impl Fn(&History) -> bool) -> usize {
        self.0.values().filter(|history| counts(history)).count()
    }

    pub async fn assert_true_of(&self, queue: &Queue) {
        let check = async |(id, history): (&String, &History)| {
            let found = queue.status(id).await.unwrap();
            let is_allowed = history.allows(id, found.as_ref());
            (!is_allowed).then(|| format!("{id}: {history:?} is {found:?}"))
        };
        let checks = stream::iter(&self.0).map(check).buffer_unordered(256);
        let broken: Vec<_> = checks.filter_map(async |broken| broken).collect().await;
        let (count, total) = (broken.len(), self.0.len());
        let examples = &broken[..count.min(5)];
        assert_eq!(count, 0, "of {total} tasks, such as {examples:#?}");
    }
}

/// Waits until consumers have left nothing due or leased, and at most `distant` tasks waiting.
pub async fn await_drained(queue: &Queue, distant: usize) {
    let started = Instant::now();
    loop {
        let counts = queue.counts().await.unwrap();
        if counts.due + counts.leased == 0 && counts.waiting <= distant as u64 {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "never drained: {counts:?}");
        sleep(Duration::from_millis(20)).await;
    }
}
