//! A queue under a clock that is stepped, which no test may do to the system's.

use std::time::Duration;

use super::context::Context;
use super::queue::{CatchingUp, Queue};
use super::state::StoreState;
use crate::tasks::OnDuplicate;
use crate::tasks::backend::{Claim, Claimed};
use crate::tasks::model::time::When;
use crate::tasks::model::{GroupPolicy, NewTask, Policy, Suspects};

const TICK: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const START: Duration = Duration::from_secs(1_800_000_000);
const POLICY: Policy = Policy {
    lease_ms: 30_000,
    max_attempts: 10,
    remember_ms: 0,
    keep_dead_ms: u64::MAX,
};

fn one_task() -> Claim {
    Claim {
        instance: "test".into(),
        limit: 1,
        token: 1,
        policy: POLICY,
        groups: GroupPolicy::DEFAULT,
        suspects: Suspects::Claim,
        rate_limit: None,
        schedule_floor_ms: 0,
        stops_for_schedules: true,
    }
}

fn run<R>(
    state: &mut StoreState,
    since_1970: Duration,
    step: impl Fn(&mut Queue, &mut Context<'_>) -> Result<R, CatchingUp>,
) -> R {
    let mut steps = (0..100).map(|_| state.run("orders", since_1970, &step).0);
    steps.find_map(Result::ok).expect("the queue catches up")
}

fn add(state: &mut StoreState, now: Duration, id: &str, delay: Duration) {
    let task = NewTask {
        headers: Default::default(),
        group: None,
        id: id.to_owned(),
        payload: "null".into(),
        when: When::After(delay),
        priority: 0,
        version: 0,
        on_duplicate: OnDuplicate::KeepFirst,
    };
    let tasks = [task];
    run(state, now, |queue, context| {
        Ok(queue.add(&tasks, POLICY, context))
    });
}

/// The id that was claimed.
fn claim(state: &mut StoreState, now: Duration) -> Option<String> {
    match run(state, now, |queue, context| {
        queue.claim(&one_task(), context)
    }) {
        Claimed::Tasks(tasks) => Some(tasks[0].lease.task.to_string()),
        Claimed::Nothing { wait } => {
            assert!(!wait.is_zero());
            None
        }
        _ => panic!("suspects are claimed, and there is no schedule"),
    }
}

#[track_caller]
fn assert_delivered_from(state: &mut StoreState, time: Duration, id: &str) {
    assert_eq!(claim(state, time - TICK), None);
    assert_eq!(claim(state, time).as_deref(), Some(id));
}

#[test]
fn a_long_wait_follows_a_step_forwards() {
    let state = &mut StoreState::default();
    add(state, START, "a", 30 * DAY);
    assert_eq!(claim(state, START), None);
    assert_delivered_from(state, START + 30 * DAY, "a");
}

#[test]
fn a_long_wait_follows_a_step_backwards() {
    let state = &mut StoreState::default();
    add(state, START, "a", DAY);
    for now in [START + DAY - TICK, START - 365 * DAY, START] {
        assert_eq!(claim(state, now), None);
    }
    assert_delivered_from(state, START + DAY, "a");
}

#[test]
fn a_due_task_waits_again_after_a_step_backwards() {
    let state = &mut StoreState::default();
    add(state, START, "a", DAY);
    let counts = run(state, START + 2 * DAY, Queue::counts);
    assert_eq!(counts.due, 1);
    assert_eq!(claim(state, START), None);
    assert_delivered_from(state, START + DAY, "a");
}

#[test]
fn a_task_and_its_lease_keep_time_after_a_step_backwards() {
    let state = &mut StoreState::default();
    add(state, START, "far", 400 * DAY);
    assert_eq!(claim(state, START + 399 * DAY), None);
    add(state, START, "near", DAY);
    assert_delivered_from(state, START + DAY, "near");
    assert_delivered_from(state, START + DAY + 30 * SECOND, "near");
}
