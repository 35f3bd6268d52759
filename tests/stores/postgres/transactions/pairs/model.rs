//! Runs a case on the model, one call after the other, and compares.

use duewheel::tasks::{OnDuplicate, State};

use super::case::*;
use super::reference::{Job, LeaseCall, Reference, Settings, View};

const ID: &str = "a";
const HOUR: u64 = 3_600_000;
/// The start and the first call are at 0.
const FALLS_DUE: u64 = 1;
const SECOND_CALL: u64 = 2;
const SETTINGS: Settings = Settings {
    lease: HOUR,
    max_attempts: 60,
    remember: HOUR,
    keep_dead: HOUR,
};

pub fn check(case: Case, seen: &Seen) -> Result<(), String> {
    let outcome = &seen.outcome;
    let expected = expect(
        case,
        outcome.second == Answer::Conflict && may_conflict(case, outcome),
    );
    if *outcome != expected {
        return Err(format!(
            "{case:?}\n  store: {outcome:?}\n  model: {expected:?}"
        ));
    }
    if seen.waited && (case.second == Call::Claim || !outcome.first.holds_the_task()) {
        return Err(format!("{case:?}\n  the second call waited: {outcome:?}"));
    }
    Ok(())
}

/// After a call that holds nothing, it makes no difference how or when its transaction ends.
pub fn is_distinct(case: &Case) -> bool {
    case.overlap == Overlap::CallThenCommit || expect(*case, false).first.holds_the_task()
}

/// Otherwise a store could pass by refusing everything.
fn may_conflict(case: Case, outcome: &Outcome) -> bool {
    let has_snapshot = matches!(
        case.level,
        Some(Level::RepeatableRead | Level::Serializable)
    );
    has_snapshot && case.first_commits() && outcome.first.holds_the_task()
}

fn expect(case: Case, second_conflicts: bool) -> Outcome {
    let mut model = start(case.start);
    let first = apply(&mut model, case.first, FIRST, true);
    if !case.first_commits() {
        model = start(case.start);
    }
    model.advance_to(SECOND_CALL);
    let is_held = first.holds_the_task() && case.overlap != Overlap::CommitThenCall;
    let second = match case.second {
        _ if second_conflicts => Answer::Conflict,
        Call::Claim if is_held => Answer::Claimed(None),
        call => apply(&mut model, call, SECOND, case.level.is_some()),
    };
    Outcome {
        first,
        second,
        left: model.status(ID).map(summarize),
    }
}

fn start(start: Start) -> Reference {
    let mut model = Reference::default();
    let due = match start {
        Start::Absent => return model,
        Start::Waiting => u64::from(START.hours) * HOUR,
        Start::FallingDue => FALLS_DUE,
        _ => 0,
    };
    model.add(
        ID,
        job(1, START.payload, due),
        OnDuplicate::KeepFirst,
        SETTINGS,
    );
    if start.has_lease() {
        model.claim(SETTINGS, None).unwrap();
    }
    match start {
        Start::Done => assert!(model.call_lease(ID, 0, &LeaseCall::Ack)),
        Start::Dead => assert!(model.call_lease(ID, 0, &LeaseCall::Bury(String::new()))),
        _ => {}
    }
    model
}

fn apply(model: &mut Reference, call: Call, with: Arguments, in_transaction: bool) -> Answer {
    let delay = u64::from(with.hours) * HOUR;
    let due = model.now + delay;
    match call {
        Call::Add(rule) => Answer::Added(model.add(ID, job(1, with.payload, due), rule, SETTINGS)),
        Call::AddHigherVersion => Answer::Added(model.add(
            ID,
            job(2, with.payload, due),
            OnDuplicate::KeepFirst,
            SETTINGS,
        )),
        Call::Cancel => Answer::Cancel(model.cancel(ID)),
        Call::Postpone => Answer::Applied(model.postpone(ID, delay)),
        Call::Reschedule => Answer::Applied(model.edit(ID, |job| job.due = due)),
        Call::Remove => Answer::Removed(model.remove(ID).map(summarize)),
        Call::Ack => {
            // Unlike `ack`, `ack_in` refuses a repeat, since its transaction would repeat the work.
            let is_leased = model
                .status(ID)
                .is_some_and(|view| view.state == State::Leased);
            Answer::Applied(
                (is_leased || !in_transaction) && model.call_lease(ID, 0, &LeaseCall::Ack),
            )
        }
        Call::Claim => {
            Answer::Claimed(model.claim(SETTINGS, None).and_then(|(_, job)| job.payload))
        }
    }
}

fn job(version: u64, payload: u32, due: u64) -> Job {
    Job {
        version,
        due,
        payload: Some(payload),
        ..Job::default()
    }
}

fn summarize(view: View) -> Summary {
    let of = |state, job: Job, successor| Summary {
        state,
        version: job.version,
        payload: job.payload,
        attempts: job.attempts,
        due_in_hours: job.due / HOUR,
        successor,
    };
    let successor = view
        .successor
        .map(|job| Box::new(of(State::Waiting, job, None)));
    of(view.state, view.job, successor)
}
