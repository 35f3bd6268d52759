//! How late a default worker's handler starts, at 1,000 tasks a second.

use std::cell::RefCell;

use anyhow::Result;
use duewheel_support::bench::lateness;
use duewheel_support::bench::page::{Rows, compared, milliseconds};
use duewheel_support::bench::stats::percentile;

use crate::bench::Bench;
use crate::contenders::{Current, Release, Runner};
use crate::files::{Files, Filled};
use crate::rounds::in_turn;

pub async fn beside_release(files: &Files) -> Result<Rows> {
    let ours = files.bench::<Current>(Filled::Current).await?;
    let release = files.bench::<Release>(Filled::Release).await?;
    let samples = [RefCell::default(), RefCell::default()];
    let theirs = async || round(&release, &samples[1]).await;
    in_turn(
        files.sizes,
        async || round(&ours, &samples[0]).await,
        theirs,
    )
    .await?;
    ours.check_and_close().await?;
    release.check_and_close().await?;

    // Of all rounds together, since the median round might be one without a checkpoint.
    let samples = samples.map(RefCell::into_inner);
    let row = |(name, percent)| {
        let [ours, theirs] = samples.each_ref().map(|side| percentile(side, percent));
        let label = format!("{name} lateness at 1,000 tasks/s, beside 0.2");
        compared(&label, ours, theirs, milliseconds)
    };
    Ok([("Median", 50), ("p99", 99)].map(row).into())
}

/// Adds each task's lateness to `samples`, and gives this round's p99.
async fn round(bench: &Bench<impl Runner>, samples: &RefCell<Vec<f64>>) -> Result<f64> {
    let count = bench.sizes.timed_for_lateness;
    let lateness = lateness::measure(bench, bench.fresh_numbers(count)).await?;
    bench.note_done(count);
    samples.borrow_mut().extend(&lateness);
    Ok(percentile(&lateness, 99))
}
