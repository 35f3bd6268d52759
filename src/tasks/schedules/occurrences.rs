//! Which occurrences of a schedule are due. Times are milliseconds since 1970.

use std::ops::RangeInclusive;

use super::schedule::{END_MS, Rule};

pub(super) struct Due {
    pub times: Vec<u64>,
    /// It is not after the present if more are due than were asked for.
    pub next_ms: u64,
    /// Whether some were missed and will not run.
    pub has_dropped: bool,
}

/// The first `most` of the latest `kept` occurrences in `span`, which starts with one and ends now.
pub(super) fn due(rule: &Rule, span: RangeInclusive<u64>, kept: usize, most: usize) -> Due {
    let (next_ms, now_ms) = span.into_inner();
    let first_from = |ms| rule.first_from(ms).unwrap_or(END_MS);
    let mut all = std::iter::successors(Some(next_ms), |ms| Some(first_from(ms + 1)))
        .take_while(|&ms| ms <= now_ms);
    let has_dropped = all.nth(kept).is_some();
    let next_ms = match has_dropped {
        true => (0..kept).fold(now_ms + 1, |ms, _| last_before(rule, ms)),
        false => next_ms,
    };
    let mut due = Due {
        times: Vec::new(),
        next_ms,
        has_dropped,
    };
    while due.next_ms <= now_ms && due.times.len() < most {
        due.times.push(due.next_ms);
        due.next_ms = first_from(due.next_ms + 1);
    }
    due
}

/// The last occurrence before `end_ms`. It searches back in doubling steps and then bisects, since
/// walking forward through a long downtime could take millions of steps.
fn last_before(rule: &Rule, end_ms: u64) -> u64 {
    let found_from = |ms| rule.first_from(ms).filter(|&found| found < end_ms);
    let (mut step, mut none_from) = (1_000, end_ms);
    let mut last = loop {
        let from = end_ms.saturating_sub(step);
        match found_from(from) {
            Some(found) => break found,
            None if from == 0 => return 0,
            None => (step, none_from) = (step * 2, from),
        }
    };
    while let Some(later) = found_from(last + 1) {
        let middle = later.midpoint(none_from);
        last = found_from(middle).unwrap_or_else(|| {
            none_from = middle;
            later
        });
    }
    last
}
