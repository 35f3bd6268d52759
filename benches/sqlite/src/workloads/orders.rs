//! An order and its timeout, one after another: in one commit here, and in two files with 0.2.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use duewheel::tasks::Added;
use duewheel_support::bench::page::Rows;
use duewheel_support::bench::work::Day;
use rusqlite::{Connection, params};
use sqlx::SqliteExecutor;
use sqlx::sqlite::SqlitePoolOptions;

use super::rates;
use crate::bench::Bench;
use crate::connection::{self, commit};
use crate::contenders::{Current, Job, Producer, Release};
use crate::files::{Files, Filled};
use crate::rounds::{Calls, in_turn};

const SCHEMA: &str =
    "CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT NOT NULL, deadline_ms INTEGER NOT NULL)";
const PLACE: &str = "INSERT INTO orders VALUES (?, 'pending', ?)";
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub async fn beside_release(files: &Files) -> Result<Rows> {
    let sizes = files.sizes;
    let (shared, apart) = (files.copy(Filled::Current)?, files.path("orders.db"));
    fill(&shared, sizes.waiting)?;
    fill(&apart, sizes.waiting)?;
    let ours = Bench::<Current>::open(&shared, sizes).await?;
    let release = files.bench::<Release>(Filled::Release).await?;

    let with_rusqlite = with_rusqlite(&ours, &release, &apart).await?;
    let with_sqlx = with_sqlx(&ours, &release, &apart).await?;

    check_orders(&shared, &ours).await?;
    check_orders(&apart, &release).await?;
    ours.check_and_close().await?;
    release.check_and_close().await?;
    let label = "An order and its timeout, beside 0.2's two files";
    Ok(vec![
        rates(label, with_rusqlite),
        rates("The same, with sqlx in place of rusqlite", with_sqlx),
    ])
}

async fn with_rusqlite(
    ours: &Bench<Current>,
    release: &Bench<Release>,
    orders_file: &Path,
) -> Result<[f64; 2]> {
    let (shared, apart) = (
        connection::open(&ours.file)?,
        connection::open(orders_file)?,
    );
    let together = async |job: Job| {
        commit(&shared, || {
            place(&shared, &job)?;
            check_new(
                ours.queue
                    .queue
                    .blocking_add_in(&shared, Current::task(job))?,
            )
        })
    };
    let separately = async |job: Job| {
        place(&apart, &job)?;
        release.queue.add(vec![job]).await
    };
    let theirs = async || round(release, separately).await;
    in_turn(ours.sizes, async || round(ours, together).await, theirs).await
}

async fn with_sqlx(
    ours: &Bench<Current>,
    release: &Bench<Release>,
    orders_file: &Path,
) -> Result<[f64; 2]> {
    // A second connection would find its page cache stale at every turn.
    let pool = SqlitePoolOptions::new().max_connections(1);
    let pool = pool.test_before_acquire(false);
    let connect = |file| pool.clone().connect_with(connection::sqlx_options(file));
    let (shared, apart) = (connect(&ours.file).await?, connect(orders_file).await?);
    let together = async |job: Job| {
        let mut transaction = shared.begin_with("BEGIN IMMEDIATE").await?;
        place_with_sqlx(&mut *transaction, &job).await?;
        let task = Current::task(job);
        check_new(ours.queue.queue.add_in(&mut transaction, task).await?)?;
        Ok(transaction.commit().await?)
    };
    let separately = async |job: Job| {
        place_with_sqlx(&apart, &job).await?;
        release.queue.add(vec![job]).await
    };
    let theirs = async || round(release, separately).await;
    let both = in_turn(ours.sizes, async || round(ours, together).await, theirs).await?;
    shared.close().await;
    apart.close().await;
    Ok(both)
}

async fn round(
    bench: &Bench<impl Producer>,
    order: impl AsyncFn(Job) -> Result<()>,
) -> Result<f64> {
    let order = async |at: Range<u64>| order(Job::at(at.start, SystemTime::now() + TIMEOUT)).await;
    let numbers = bench.fresh_numbers(bench.sizes.per_round);
    let round = Calls::new(1, 1).make(numbers, bench.sizes.round_limit, order);
    let (count, rate) = round.await?;
    bench.note_added(count);
    Ok(rate)
}

/// An order for each task that waits.
fn fill(file: &Path, count: u64) -> Result<()> {
    let (connection, day) = (connection::open_to_fill(file)?, Day::future()?);
    connection.execute_batch(SCHEMA)?;
    commit(&connection, || {
        (0..count).try_for_each(|number| place(&connection, &Job::on(day, number)))
    })
}

fn place(connection: &Connection, job: &Job) -> Result<()> {
    let mut place = connection.prepare_cached(PLACE)?;
    place.execute(params![job.id, job.due_ms()?])?;
    Ok(())
}

async fn place_with_sqlx(executor: impl SqliteExecutor<'_>, job: &Job) -> Result<()> {
    let place = sqlx::query(PLACE).bind(&job.id).bind(job.due_ms()?);
    place.execute(executor).await?;
    Ok(())
}

fn check_new(added: Added) -> Result<()> {
    ensure!(added == Added::New, "an add gave {added:?}");
    Ok(())
}

async fn check_orders(file: &Path, bench: &Bench<impl Producer>) -> Result<()> {
    let orders = connection::count(&connection::open(file)?, "SELECT count(*) FROM orders")?;
    let [timeouts, _] = bench.queue.counts().await?;
    ensure!(orders == timeouts, "{orders} orders, {timeouts} timeouts");
    Ok(())
}
