//! Adds and cancels of tasks that wait.

use std::cell::Cell;
use std::ops::Range;

use anyhow::{Result, ensure};
use duewheel_support::bench::flight::IN_FLIGHT;
use duewheel_support::bench::page::Rows;
use duewheel_support::bench::work::Day;
use fastrand::Rng;

use super::rates;
use crate::bench::Bench;
use crate::contenders::{Canceller, Current, Job, POOL_SIZES, Producer, Release, River, Table};
use crate::files::{Files, Filled};
use crate::rounds::{Calls, in_turn, tune};

pub const SINGLES: Calls = Calls::new(1, IN_FLIGHT);
/// What [`SINGLES`] would be if every commit were shared by all the calls in flight.
const GROUPS: Calls = Calls::new(IN_FLIGHT as u64, 1);
const BATCHES: Calls = Calls::new(1_024, 1);

pub async fn beside_table(files: &Files) -> Result<Rows> {
    let sizes = files.sizes;
    let ours = files.bench::<Current>(Filled::Current).await?;
    let table = files.bench::<Table>(Filled::Table).await?;
    let singles = async || add(&ours, SINGLES).await;
    let singles = in_turn(sizes, singles, async || add(&table, GROUPS).await).await?;

    let mut victims = Vec::from_iter(0..sizes.waiting);
    Rng::with_seed(1).shuffle(&mut victims);
    let (our_victims, their_victims) = (Cell::new(&victims[..]), Cell::new(&victims[..]));
    let cancels = in_turn(
        sizes,
        async || cancel(&ours, SINGLES, &our_victims).await,
        async || cancel(&table, GROUPS, &their_victims).await,
    );
    let cancels = cancels.await?;

    let batches = batches(&ours, &table).await?;
    ours.check_and_close().await?;
    table.check_and_close().await?;
    Ok(vec![
        rates("Adds, beside a bare table", singles),
        rates("Cancels, beside a bare table", cancels),
        rates("Adds in batches, beside a bare table", batches),
    ])
}

pub async fn beside_release(files: &Files) -> Result<Rows> {
    let ours = files.bench::<Current>(Filled::Current).await?;
    let release = files.bench::<Release>(Filled::Release).await?;
    let batches = batches(&ours, &release).await?;
    ours.check_and_close().await?;
    release.check_and_close().await?;
    Ok(vec![rates("Adds in batches, beside 0.2", batches)])
}

pub async fn beside_river(files: &Files) -> Result<Rows> {
    let ours = files.bench::<Current>(Filled::Current).await?;
    let river = files.bench::<River>(Filled::River).await?;
    let mut rows = Vec::new();
    for (label, calls) in [("Adds", SINGLES), ("Adds in batches", BATCHES)] {
        let theirs = async || add(&river, calls).await;
        tune(&POOL_SIZES, |size| river.queue.pool_size.set(size), theirs).await?;
        let both = in_turn(files.sizes, async || add(&ours, calls).await, theirs).await?;
        rows.push(rates(&format!("{label}, beside riverqueue"), both));
    }
    ours.check_and_close().await?;
    river.check_and_close().await?;
    Ok(rows)
}

async fn batches(ours: &Bench<Current>, theirs: &Bench<impl Producer>) -> Result<[f64; 2]> {
    let theirs = async || add(theirs, BATCHES).await;
    in_turn(ours.sizes, async || add(ours, BATCHES).await, theirs).await
}

async fn add(bench: &Bench<impl Producer>, calls: Calls) -> Result<f64> {
    let (sizes, day) = (bench.sizes, Day::future()?);
    let add = async |numbers: Range<u64>| {
        let jobs = numbers.map(|number| Job::on(day, number));
        bench.queue.add(jobs.collect()).await
    };
    let numbers = bench.fresh_numbers(sizes.per_round);
    let (count, rate) = calls.make(numbers, sizes.round_limit, add).await?;
    bench.note_added(count);
    Ok(rate)
}

/// Takes from the front of `victims`.
async fn cancel(
    bench: &Bench<impl Canceller>,
    calls: Calls,
    victims: &Cell<&[u64]>,
) -> Result<f64> {
    let (sizes, left) = (bench.sizes, victims.get());
    ensure!(left.len() as u64 >= sizes.per_round, "too few tasks wait");
    let cancel = async |at: Range<u64>| {
        let numbers = &left[at.start as usize..at.end as usize];
        bench.queue.cancel(numbers).await
    };
    let round = calls.make(0..sizes.per_round, sizes.round_limit, cancel);
    let (count, rate) = round.await?;
    victims.set(&left[count as usize..]);
    bench.note_cancelled(count);
    Ok(rate)
}
