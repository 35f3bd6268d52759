//! Checks that are cheap enough to run inside a timed loop.

use std::hint::black_box;

use tokio::time::Instant;

use crate::queue::Queue;
use crate::workloads::nanos;

/// The count and checksum of some values, in any order.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    count: usize,
    checksum: u64,
}

impl Tally {
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        let mut tally = Self::default();
        values.into_iter().for_each(|value| tally.add(value));
        tally
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn add(&mut self, value: u64) {
        self.count += 1;
        self.checksum = self.checksum.wrapping_add(black_box(value));
    }

    /// Awaits every value. Each is the time before which it must not come, in ns after `epoch`, so
    /// the check needs no look-up and does not take the queue's word for the deadline.
    pub async fn consume(&mut self, queue: &mut impl Queue, epoch: Instant) {
        let mut now = 0;
        while let Some(not_before) = queue.next().await {
            // Reading the clock for every value would cost a good part of what is measured.
            if not_before > now {
                now = nanos(epoch.elapsed());
                assert!(
                    not_before <= now,
                    "a value came {} ns early",
                    not_before - now
                );
            }
            self.add(not_before);
        }
    }
}
