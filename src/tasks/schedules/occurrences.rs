//! Which occurrences of a schedule are to run now. Times are milliseconds since 1970.

use super::schedule::{END_MS, Missed, Rule, Schedule};

/// An occurrence that is first noticed later than this is missed.
const MISSED_AFTER_MS: u64 = 60_000;
/// The most missed occurrences that `RunAll` catches up.
const MOST_CAUGHT_UP: usize = 1_000;

pub(super) struct Due {
    pub times: Vec<u64>,
    /// It is not after the present if more are due than were asked for.
    pub next_ms: u64,
    /// Whether some were missed and will not run.
    pub has_dropped: bool,
}

/// Up to `most` occurrences, from `next_ms` to `now_ms`.
pub(super) fn due(schedule: &Schedule, next_ms: u64, now_ms: u64, most: usize) -> Due {
    let rule = &schedule.rule;
    let first_from = |ms| rule.first_from(ms).unwrap_or(END_MS);
    let on_time_from = now_ms.saturating_sub(MISSED_AFTER_MS);
    let kept = match schedule.missed {
        Missed::Skip => 0,
        Missed::RunOnce => 1,
        Missed::RunAll => MOST_CAUGHT_UP,
    };
    let mut missed = std::iter::successors(Some(next_ms), |ms| Some(first_from(ms + 1)))
        .take_while(|&ms| ms < on_time_from);
    let has_dropped = missed.nth(kept).is_some();
    let next_ms = match has_dropped {
        true => first_from((0..kept).fold(on_time_from, |ms, _| last_before(rule, ms))),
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

/// Whether an occurrence is to run, if no other is known.
pub(super) fn runs_alone(missed: Missed, due_ms: u64, now_ms: u64) -> bool {
    missed != Missed::Skip || due_ms + MISSED_AFTER_MS >= now_ms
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
