//! Files of waiting tasks. Each is filled once, and every comparison starts from a new copy.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duewheel_support::bench::work::{self, Day, ID_BYTES};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::bench::{Bench, Sizes};
use crate::contenders::{Current, Job, Producer, Release, River, Table};
use crate::rounds::Calls;

/// How many times more tasks the large file has.
pub const LARGER: u64 = 10;
/// Enough at once to share commits.
const FILLING: Calls = Calls::new(256, 32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filled {
    Current,
    Release,
    Table,
    River,
    /// As `Current`, with [`LARGER`] times as many tasks.
    Large,
}

pub struct Files {
    directory: TempDir,
    pub sizes: Sizes,
}

impl Files {
    pub async fn fill(needed: &[Filled], sizes: Sizes) -> Result<Self> {
        use Filled::*;
        // Not the system's temporary directory, which may be in memory, where a sync costs nothing.
        let directory = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
        let files = Self { directory, sizes };
        let kinds = [Current, Release, Table, River, Large].into_iter();
        let kinds = kinds.filter(|kind| needed.contains(kind));
        try_join_all(kinds.map(|kind| files.fill_one(kind))).await?;
        Ok(files)
    }

    async fn fill_one(&self, kind: Filled) -> Result<()> {
        let (file, count, day) = (self.original(kind), self.sizes.waiting, Day::future()?);
        let (started, random) = (Instant::now(), |number| Job::on(day, number));
        match kind {
            Filled::Current => fill::<Current>(&file, count, random).await?,
            Filled::Release => fill::<Release>(&file, count, random).await?,
            Filled::Table => spawn_blocking(move || Table::fill(&file, 0..count, day)).await??,
            Filled::River => River::fill(&file, 0..count, day).await?,
            Filled::Large => {
                let count = count * LARGER;
                fill::<Current>(&file, count, |number| in_order(number, count, day)).await?
            }
        }
        eprintln!("Filled {kind:?} in {:.0?}", started.elapsed());
        Ok(())
    }

    pub fn original(&self, kind: Filled) -> PathBuf {
        self.path(&format!("{kind:?}.db"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// It replaces the last copy, which must be closed.
    pub fn copy(&self, kind: Filled) -> Result<PathBuf> {
        let copy = self.path(&format!("{kind:?}-copy.db"));
        ensure!(!has_log(&copy), "{} is still open", copy.display());
        fs::copy(self.original(kind), &copy)?;
        // Or the first checkpoint that is timed would write the whole file.
        File::open(&copy)?.sync_all()?;
        Ok(copy)
    }

    pub async fn bench<P: Producer>(&self, kind: Filled) -> Result<Bench<P>> {
        Bench::open(&self.copy(kind)?, self.sizes).await
    }
}

/// Makes a new file, and leaves it closed.
pub async fn fill<P: Producer>(file: &Path, count: u64, job: impl Fn(u64) -> Job) -> Result<()> {
    let queue = P::open(file).await?;
    let add = async |numbers: std::ops::Range<u64>| queue.add(numbers.map(&job).collect()).await;
    FILLING.make(0..count, Duration::MAX, add).await?;
    queue.close().await?;
    ensure!(!has_log(file), "{} kept its log", file.display());
    Ok(())
}

fn has_log(file: &Path) -> bool {
    fs::metadata(file.with_extension("db-wal")).is_ok_and(|log| log.len() > 0)
}

/// Ids and due times both rise, so that each index only grows at its end. The ids are spread over
/// the whole range, so that a random one added later still falls on a random page.
fn in_order(number: u64, count: u64, day: Day) -> Job {
    let id = u128::MAX / u128::from(count) * u128::from(number);
    Job {
        id: format!("{id:0ID_BYTES$x}"),
        payload: work::payload(number),
        due: day.due(0) + Duration::from_millis(number),
    }
}
