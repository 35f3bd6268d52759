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

use std::collections::BTreeSet;
use std::mem;

use duewheel_support::stores::{Fixture, Kind};

use clock::Clock;
use run::Run;

on_every_store!(every_operation_matches_the_reference);

/// The reference's branches, which the seeds must reach between them.
const BRANCHES: [&str; 23] = [
    "acknowledged",
    "buried",
    "cancelled",
    "cancelled a successor",
    "cancelled over a done record",
    "decided by arrival",
    "ended twice",
    "ended with a successor",
    "held by a pause",
    "postponed",
    "purged",
    "renewed",
    "repeated",
    "replaced between attempts",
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
const TIMED_BRANCHES: [&str; 7] = [
    "expired",
    "expired on the millisecond",
    "expired to death",
    "expired with a successor",
    "forgotten",
    "forgotten on the millisecond",
    "forgotten when dead",
];

/// Runs at least `seeds` seeds, each on a queue of its own, and returns their transcript.
async fn run_seeds(fixture: &mut Fixture, clock: &Clock, seeds: u64, steps: u32) -> Vec<String> {
    let mut missing = BTreeSet::from(BRANCHES);
    missing.extend(TIMED_BRANCHES.iter().filter(|_| clock.is_exact()));
    missing.extend(fixture.is_durable().then_some("reopened"));
    // Calls that share a real millisecond can steer a run past a rare branch, so there are spares.
    let spares = if clock.is_exact() { 0 } else { 5 };
    let mut transcript = Vec::new();
    for seed in 0..seeds + spares {
        if seed >= seeds && missing.is_empty() {
            break;
        }
        let mut run = Run::start(fixture, clock, seed).await;
        for _ in 0..steps {
            run.take_step().await;
        }
        assert_eq!(run.add_results.len(), 5, "only {:?}", run.add_results);
        missing.retain(|branch| !run.reference.reached.contains(branch));
        transcript.extend(mem::take(&mut run.transcript));
    }
    assert!(missing.is_empty(), "never reached: {missing:?}");
    transcript
}

async fn every_operation_matches_the_reference(mut fixture: Fixture) {
    let (clock, seeds, steps) = match fixture.is_exact() {
        true => (Clock::Paused, 12, 2_000),
        false => (Clock::Real, 2, 1_500),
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
        reached.append(&mut run.reference.reached);
    }
    assert!(reached.contains("given back by a copy") || Kind::pairs().count() == 1);
}
