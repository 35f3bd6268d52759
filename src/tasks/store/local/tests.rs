//! The machine under a system clock that is stepped, which no test may do to the real one.

use std::time::Duration;

use super::machine::{Machine, Reading};
use crate::tasks::OnDuplicate;
use crate::tasks::store::command::{Command, NewTask, Reply, Terms, When};

const TICK: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const START: Duration = Duration::from_secs(1_800_000_000);
const TERMS: Terms = Terms {
    lease_ms: 30_000,
    max_attempts: 10,
    remember_ms: 0,
};

fn run(machine: &mut Machine, now: Duration, mut command: Command) -> Reply {
    let clock = Reading {
        now,
        granted: None,
        longest_wait: SECOND,
    };
    let queue = machine.queue("orders");
    for _ in 0..100 {
        match machine.run(queue, command, &clock, &mut drop).unwrap() {
            Reply::Behind(again) => command = again,
            reply => return reply,
        }
    }
    panic!("the machine never caught up");
}

fn add(machine: &mut Machine, now: Duration, id: &str, delay: Duration) {
    let task = NewTask {
        id: id.to_owned(),
        payload: "null".into(),
        when: When::After(delay),
        priority: 0,
        version: 0,
        on_duplicate: OnDuplicate::KeepFirst,
    };
    run(machine, now, Command::Add(vec![task], TERMS));
}

/// The id that was claimed. Otherwise the wait must be short enough to notice a step.
fn claim(machine: &mut Machine, now: Duration) -> Option<String> {
    match run(machine, now, Command::Claim(1, TERMS)) {
        Reply::Claimed(claims) => Some(claims[0].id.to_string()),
        Reply::Idle(wait) => {
            assert!(!wait.is_zero() && wait <= SECOND, "a wait of {wait:?}");
            None
        }
        _ => panic!("not an answer to a claim"),
    }
}

#[track_caller]
fn assert_delivered_from(machine: &mut Machine, time: Duration, id: &str) {
    assert_eq!(claim(machine, time - TICK), None);
    assert_eq!(claim(machine, time).as_deref(), Some(id));
}

#[test]
fn a_long_wait_follows_a_step_forwards() {
    let machine = &mut Machine::default();
    add(machine, START, "a", 30 * DAY);
    assert_eq!(claim(machine, START), None);
    assert_delivered_from(machine, START + 30 * DAY, "a");
}

#[test]
fn a_long_wait_follows_a_step_backwards() {
    let machine = &mut Machine::default();
    add(machine, START, "a", DAY);
    for now in [START + DAY - TICK, START - 365 * DAY, START] {
        assert_eq!(claim(machine, now), None);
    }
    assert_delivered_from(machine, START + DAY, "a");
}

#[test]
fn a_due_task_waits_again_after_a_step_backwards() {
    let machine = &mut Machine::default();
    add(machine, START, "a", DAY);
    let Reply::Counts(counts) = run(machine, START + 2 * DAY, Command::Counts) else {
        panic!("not an answer to a count");
    };
    assert_eq!(counts.due, 1);
    assert_eq!(claim(machine, START), None);
    assert_delivered_from(machine, START + DAY, "a");
}

#[test]
fn a_task_and_its_lease_keep_time_after_a_step_backwards() {
    let machine = &mut Machine::default();
    add(machine, START, "far", 400 * DAY);
    assert_eq!(claim(machine, START + 399 * DAY), None);
    add(machine, START, "near", DAY);
    assert_delivered_from(machine, START + DAY, "near");
    assert_delivered_from(machine, START + DAY + 30 * SECOND, "near");
}
