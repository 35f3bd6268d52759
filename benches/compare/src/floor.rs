//! The floor: a bare `Vec` that does the same calls, with the same clock conversion, and keeps no order.

use std::cmp::Reverse;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use crate::queue::{Queue, one_by_one};
use crate::tally::Tally;
use crate::workloads::nanos;

pub struct Floor {
    origin: Instant,
    /// Each entry's deadline, in nanoseconds after `origin`, and its value. A key is an index.
    entries: Vec<Option<(u64, u64)>>,
    /// The entries, first one last. They move here at the first poll.
    sorted: Vec<(u64, u64)>,
    len: usize,
}

impl Default for Floor {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            entries: Vec::new(),
            sorted: Vec::new(),
            len: 0,
        }
    }
}

impl Floor {
    /// Takes the first value, due or not. None may have been removed.
    #[inline(always)]
    fn pop(&mut self) -> Option<u64> {
        if self.sorted.is_empty() {
            let entries = std::mem::take(&mut self.entries).into_iter();
            self.sorted = entries.map_while(|entry| entry).collect();
            self.sorted.sort_unstable_by_key(|entry| Reverse(entry.0));
        }
        let (_, value) = self.sorted.pop()?;
        self.len -= 1;
        Some(value)
    }
}

impl Queue for Floor {
    type Key = u32;
    const ROUNDING: Duration = Duration::ZERO;

    fn insert(&mut self, value: u64, timeout: Duration) -> u32 {
        self.insert_at(value, Instant::now() + timeout)
    }

    #[inline(always)]
    fn insert_at(&mut self, value: u64, deadline: Instant) -> u32 {
        self.entries
            .push(Some((nanos(deadline - self.origin), value)));
        self.len += 1;
        self.entries.len() as u32 - 1
    }

    #[inline(always)]
    fn reset_at(&mut self, key: &u32, deadline: Instant) {
        let tick = nanos(deadline - self.origin);
        self.entries[*key as usize].as_mut().expect("a live key").0 = tick;
    }

    #[inline(always)]
    fn remove(&mut self, key: &u32) -> u64 {
        self.len -= 1;
        self.entries[*key as usize].take().expect("a live key").1
    }

    fn deadline(&self, key: &u32) -> Instant {
        self.origin + Duration::from_nanos(self.entries[*key as usize].expect("a live key").0)
    }

    fn len(&self) -> usize {
        self.len
    }

    fn peek(&self) -> Option<u32> {
        let entries = self.entries.iter().zip(0..);
        let deadlines = entries.filter_map(|(entry, key)| Some((entry.as_ref()?.0, key)));
        Some(deadlines.min()?.1)
    }

    fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
    }

    fn poll_expired(&mut self, _: &mut Context<'_>) -> Poll<Option<(u32, u64)>> {
        Poll::Ready(self.pop().map(|value| (0, value)))
    }

    #[inline(always)]
    async fn next(&mut self) -> Option<u64> {
        self.pop()
    }

    async fn take_all_in_batches(&mut self) -> Tally {
        one_by_one(self).await
    }
}
