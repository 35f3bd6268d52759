//! Every pair of calls on one id, in overlapping transactions, against the model.
//!
//! The serial order that must explain the answers is the one in which the calls were made, each at
//! its own time. The other order would excuse an answer from a row that is changing or hidden.

mod case;
mod lane;
mod model;
#[allow(dead_code, reason = "the conformance suite uses the rest")]
#[path = "../../../../conformance/model/reference/mod.rs"]
mod reference;
mod subject;

use std::cell::RefCell;
use std::time::Duration;

use duewheel_support::postgres_server::Postgres;
use futures::future::join_all;

use case::Case;
use lane::Lane;

/// How many cases run at once, at first.
const LANES: usize = 16;
/// The time that a task which is to fall due leaves for the first call, at first.
const MARGIN: Duration = Duration::from_millis(60);
const ROUNDS: u32 = 8;
const FAILURES_SHOWN: usize = 20;

#[tokio::test]
async fn the_model_explains_every_pair_of_overlapping_calls() {
    // Its own, since the lanes would take most of the shared server's connections.
    let server = Postgres::start("");
    let url = server.url();
    let mut lanes = join_all((0..LANES).map(|number| Lane::open(&url, number))).await;
    let mut cases = Case::all();
    cases.retain(model::is_distinct);
    // Mixes those that mostly sleep with those that mostly work.
    fastrand::Rng::with_seed(1).shuffle(&mut cases);
    // Serializable transactions fail for their neighbours' sake, which would hide wrong answers.
    let (serializable, others) = (cases.into_iter()).partition(Case::is_serializable);

    let mut failures = run_all(&mut lanes, others).await;
    failures.extend(run_all(&mut lanes[..LANES / 2], serializable).await);
    let count = failures.len();
    failures.sort();
    let shown = failures.iter().step_by(count / FAILURES_SHOWN + 1);
    let shown = Vec::from_iter(shown.map(String::as_str)).join("\n\n");
    assert!(count == 0, "{count} cases failed, such as:\n\n{shown}");
}

/// Repeats the cases that did not go as planned, with more time and fewer neighbours.
async fn run_all(lanes: &mut [Lane], mut cases: Vec<Case>) -> Vec<String> {
    let failures = RefCell::new(Vec::new());
    for round in 0..ROUNDS {
        let (left, again) = (RefCell::new(cases), RefCell::new(Vec::new()));
        let next = || left.borrow_mut().pop();
        let width = (lanes.len() >> round).max(1);
        join_all(lanes[..width].iter_mut().map(async |lane| {
            while let Some(case) = next() {
                match lane.run(case, MARGIN * (1 << round)).await {
                    None => again.borrow_mut().push(case),
                    Some(seen) => failures
                        .borrow_mut()
                        .extend(model::check(case, &seen).err()),
                }
            }
        }))
        .await;
        cases = again.into_inner();
    }
    assert!(cases.is_empty(), "these never went as planned: {cases:#?}");
    failures.into_inner()
}
