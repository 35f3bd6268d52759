//! All the queues of one store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ledger::{Change, Ledger, Turn};
use crate::error::Error;
use crate::tasks::store::command::{Command, Reply};

/// What a command needs to know of its store's clock.
pub(super) struct Reading {
    /// Since 1970.
    pub now: Duration,
    /// Set if the reply can wait unread while its leases run out.
    pub granted: Option<Instant>,
    /// A consumer asks again after at most this long.
    pub longest_wait: Duration,
}

#[derive(Default)]
pub(super) struct Machine {
    pub ledgers: Vec<Ledger>,
    by_name: HashMap<Arc<str>, usize>,
    pub last_number: u64,
}

impl Machine {
    /// The position in `ledgers` of the queue with this name, which may be new.
    pub fn queue(&mut self, name: &str) -> usize {
        if let Some(&queue) = self.by_name.get(name) {
            return queue;
        }
        let (name, queue) = (Arc::<str>::from(name), self.ledgers.len());
        self.by_name.insert(name.clone(), queue);
        self.ledgers.push(Ledger::new(name));
        queue
    }

    pub fn run(
        &mut self,
        queue: usize,
        command: Command,
        clock: &Reading,
        on_change: &mut dyn FnMut(Change),
    ) -> Result<Reply, Error> {
        let mut turn = Turn {
            now: clock.now,
            granted: clock.granted,
            last_number: &mut self.last_number,
            on_change,
        };
        Ok(match self.ledgers[queue].run(command, &mut turn)? {
            Reply::Idle(wait) => Reply::Idle(wait.min(clock.longest_wait)),
            reply => reply,
        })
    }
}
