//! What the store's clock can have shown between two positions in the ledger.

/// Each `Clock` entry's position and time.
#[derive(Default)]
pub struct ClockHistory(Vec<(usize, u64)>);

impl ClockHistory {
    pub fn push(&mut self, position: usize, ms: u64) {
        self.0.push((position, ms));
    }

    fn readings(&self, from: usize, to: usize) -> impl Iterator<Item = u64> {
        let count_before = |position| self.0.partition_point(|&(at, _)| at < position);
        // The last two entries before `from` differ if the clock was just being set.
        let first = count_before(from).saturating_sub(2);
        self.0[first..count_before(to)].iter().map(|&(_, ms)| ms)
    }

    pub fn earliest(&self, from: usize, to: usize) -> u64 {
        self.readings(from, to)
            .min()
            .expect("the clock is set first")
    }

    pub fn latest(&self, from: usize, to: usize) -> u64 {
        self.readings(from, to)
            .max()
            .expect("the clock is set first")
    }

    /// The most leases that can have expired, one after another. Steps back do not count against
    /// it, since a lease may have been renewed just after one.
    pub fn possible_expiries(&self, from: usize, to: usize) -> u32 {
        let steps = self.readings(from, to).zip(self.readings(from, to).skip(1));
        let forward_ms: u64 = steps.map(|(old, new)| new.saturating_sub(old)).sum();
        (forward_ms / crate::LEASE_MS) as u32
    }
}
