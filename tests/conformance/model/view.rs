//! A store's `Status`, reduced to what the reference predicts.

use duewheel::tasks::{State, Status};

use super::clock::millis;
use super::reference::{EXHAUSTED, Job, View};

/// How the reason of every `bury` starts, which tells it from the store's own words.
pub const BURIED: &str = "buried at step";

/// The name of the one header that a task may have.
pub const HEADER: &str = "trace";

fn job_of(status: &Status) -> Job {
    Job {
        group: status.group.clone(),
        version: status.version,
        priority: status.priority,
        due: millis(status.due),
        attempts: status.attempts,
        payload: status.payload.as_ref().map(|json| json.parse().unwrap()),
        header: status.headers.get(HEADER).cloned(),
    }
}

pub fn view_of(status: Status) -> View {
    let has_ended = matches!(status.state, State::Done | State::Dead);
    assert_eq!(status.ended.is_some(), has_ended, "{status:?}");
    let cause = status.last_error.as_deref();
    let cause = cause.filter(|_| status.state == State::Dead);
    let cause = cause.map(|text| match text.starts_with(BURIED) {
        true => text,
        false => EXHAUSTED,
    });
    View {
        state: status.state,
        job: job_of(&status),
        leased_until: status.leased_until.map(millis),
        cause_of_death: cause.map(str::to_owned),
        successor: status.successor.as_deref().map(job_of),
    }
}
