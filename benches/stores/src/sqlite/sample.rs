//! The samples that need a fresh process.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duewheel::tasks::Options;
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::work::{self, Day};
use rusqlite::Connection;

use super::open;
use crate::process::resident_bytes;

pub const TURNOVERS: u64 = 10;

#[derive(clap::Subcommand)]
pub enum Sample {
    /// Prints the seconds until a file of waiting tasks has answered a call, and the memory taken.
    Reopen { file: String, tasks: u64 },
    /// Prints the seconds that it takes to read every column of every row.
    Scan { file: String, tasks: u64 },
    /// Prints the bytes on disk and in memory after the first turnover, and after the last.
    Turnover { file: String, tasks: u64 },
}

impl Sample {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Reopen { file, tasks } => reopen(file.as_ref(), tasks).await,
            Self::Scan { file, tasks } => scan(file.as_ref(), tasks),
            Self::Turnover { file, tasks } => turn_over(file.as_ref(), tasks).await,
        }
    }
}

async fn reopen(file: &Path, tasks: u64) -> Result<()> {
    let (before, started) = (resident_bytes()?, Instant::now());
    let (store, queue) = open(file, Options::default()).await?;
    let waiting = queue.counts().await?.waiting;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(waiting == tasks, "{waiting} of {tasks} tasks came back");
    println!("{seconds} {}", resident_bytes()? - before);
    Ok(store.close().await?)
}

fn scan(file: &Path, tasks: u64) -> Result<()> {
    let started = Instant::now();
    let connection = Connection::open(file)?;
    let mut select = connection.prepare("SELECT * FROM tasks")?;
    let columns = select.column_count();
    let (mut rows, mut count) = (select.query([])?, 0);
    while let Some(row) = rows.next()? {
        for column in 0..columns {
            black_box(row.get_ref(column)?);
        }
        count += 1;
    }
    ensure!(count == tasks, "{count} rows for {tasks} tasks");
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

/// Each finished task is replaced by one that is due a day later, so the queue stays full.
async fn turn_over(file: &Path, tasks: u64) -> Result<()> {
    let (store, queue) = open(file, Options::default().remember_done(Duration::ZERO)).await?;
    let generation = |turn: u64| turn * tasks..(turn + 1) * tasks;
    work::preload(&queue, generation(0), Day(0)).await?;
    for turn in 1..=TURNOVERS {
        let replace = async |number| {
            let finished = work::finish_one(&queue).await?;
            work::add(&queue, Day(turn).task(number)).await?;
            Ok(finished)
        };
        let finished = in_flight(generation(turn), replace).await?;
        work::check_each_once(finished, generation(turn - 1))?;
        if turn == 1 || turn == TURNOVERS {
            let log = file.with_extension("db-wal");
            let on_disk = file.metadata()?.len() + log.metadata()?.len();
            println!("{on_disk} {}", resident_bytes()?);
        }
    }
    Ok(store.close().await?)
}
