//! Seeded random operations, each answer checked against a plain reference.
//!
//! On a real clock only past times, far times and long leases are used, so that no answer depends
//! on how fast the test runs. `transcripts` runs the durable stores on a clock that it controls.

mod clock;
mod keep_best;
#[cfg(target_os = "linux")]
mod recurring;
mod reference;
mod run;
#[cfg(target_os = "linux")]
mod transcripts;
mod view;

use std::collections::{BTreeSet, HashSet};
use std::mem;

use duewheel_support::stores::{Fixture, Kind};

use clock::Clock;
use run::Run;

on_every_store!(every_operation_matches_the_reference);

/// The reference's branches, which the seeds must reach between them.
const BRANCHES: [&str; 29] = [
    "acknowledged",
    "buried",
    "cancelled",
    "cancelled a successor",
    "cancelled over a done record",
    "decided by arrival",
    "decided by turns",
    "ended twice",
    "ended with a successor",
    "held by a full group",
    "held by a kept turn",
    "held by a pause",
    "postponed",
    "purged",
    "raised by Supersede",
    "removed a group",
    "renewed",
    "repeated",
    "replaced between attempts",
    "replaced, keeping its turn",
    "retried",
    "retried to death",
    "revived",
    "revived in bulk",
    "snoozed",
    "stale",
    "stale while another holds the id",
    "superseded when dead",
    "too late though waiting",
];
/// Those that are reached only by moving the clock.
const TIMED_BRANCHES: [&str; 8] = [
    "expired",
    "expired on the millisecond",
    "expired to death",
    "expired with a successor",
    "forgotten",
    "forgotten on the millisecond",
    "forgotten when dead",
    "held by a group's rate limit",
];
/// Every way in which the task that blocks a group can leave or change. On an exact clock, each must free one.
const FREEING_BRANCHES: [&str; 14] = [
    "acknowledged",
    "buried",
    "edited",
    "ended with a successor",
    "expired",
    "expired to death",
    "expired with a successor",
    "purged",
    "removed",
    "replaced",
    "replaced by a higher version",
    "retried",
    "retried to death",
    "snoozed",
];

/// They run only while a rare branch is missing. Calls that share a real millisecond can steer a run past one.
const SPARE_SEEDS: u64 = 5;

/// Runs at least `seeds` seeds, each on a queue of its own, and returns their transcript.
async fn run_seeds(fixture: &mut Fixture, clock: &Clock, seeds: u64, steps: u32) -> Vec<String> {
    let mut missing = BTreeSet::from(BRANCHES);
    missing.extend(TIMED_BRANCHES.iter().filter(|_| clock.is_exact()));
    missing.extend(fixture.is_durable().then_some("reopened"));
    let mut never_freed = Vec::from_iter(FREEING_BRANCHES.iter().filter(|_| clock.is_exact()));
    let (mut transcript, mut add_results) = (Vec::new(), HashSet::new());
    for seed in 0..seeds + SPARE_SEEDS {
        if seed >= seeds && missing.is_empty() && never_freed.is_empty() {
            break;
        }
        let mut run = Run::start(fixture, clock, seed).await;
        for _ in 0..steps {
            run.take_step().await;
        }
        add_results.extend(run.add_results.drain());
        missing.retain(|branch| !run.reference.reached.contains(branch));
        never_freed.retain(|branch| !run.freeing.contains(*branch));
        run.drain().await;
        transcript.extend(mem::take(&mut run.transcript));
    }
    assert_eq!(add_results.len(), 5, "only {add_results:?}");
    assert!(missing.is_empty(), "never reached: {missing:?}");
    assert!(never_freed.is_empty(), "freed no group: {never_freed:?}");
    transcript
}

async fn every_operation_matches_the_reference(mut fixture: Fixture) {
    let (clock, seeds, steps) = match fixture.is_exact() {
        true => (Clock::Paused, 12, 2_000),
        false => (Clock::Real, 4, 750),
    };
    run_seeds(&mut fixture, &clock, seeds, steps).await;
}

/// Each run starts on one store, and goes on against the same reference on another.
#[tokio::test]
async fn a_copy_between_any_two_stores_matches_the_reference() {
    let mut reached = BTreeSet::new();
    for (seed, (from, to)) in (0..).zip(Kind::pairs()) {
        let mut fixture = Fixture::open(from).await;
        let mut run = Run::start(&mut fixture, &Clock::Real, seed).await;
        for step in 0..200 {
            if step == 120 {
                run.move_to(Fixture::open(to).await).await;
            }
            run.take_step().await;
        }
        run.drain().await;
        reached.append(&mut run.reference.reached);
    }
    assert!(reached.contains("given back by a copy") || Kind::pairs().count() == 1);
}
