//! Finding the groups with the most due tasks.
//!
//! A count for each group would cost every change a write. So a store takes a sample of the due tasks that have a
//! group, and counts the due tasks of only the groups that are commonest in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The stores on servers have the same number.
const MOST_GROUPS: usize = 10;
/// Where a sample must pass the tasks one by one, it is of this many from each end of their order. That takes about 10 ms.
pub const MOST_PASSED: usize = 125_000;
/// About this many of each end are taken.
pub const SAMPLE_SIZE: usize = 1_000;

pub fn commonest<N: Ord>(sample: impl IntoIterator<Item = N>) -> impl Iterator<Item = N> {
    let mut hits = BTreeMap::<N, usize>::new();
    (sample.into_iter()).for_each(|name| *hits.entry(name).or_default() += 1);
    let mut hits = Vec::from_iter(hits);
    hits.sort_by_key(|&(_, count)| Reverse(count));
    hits.into_iter().take(MOST_GROUPS).map(|(name, _)| name)
}
