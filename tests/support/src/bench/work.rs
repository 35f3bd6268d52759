//! The tasks that every contender gets. Each follows from its number, so results can be checked.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use duewheel::Cancel;
use duewheel::tasks::{Added, Task, TaskQueue};
use fastrand::Rng;

pub const ID_BYTES: usize = 32;
/// As stored, which is as JSON.
pub const PAYLOAD_BYTES: usize = 64;
const QUOTES: usize = 2;
const DAY_MS: u64 = 24 * 60 * 60 * 1_000;

pub type Queue = TaskQueue<String>;

/// A day, counted from 1970, over which due times are spread at random.
#[derive(Clone, Copy)]
pub struct Day(pub u64);

impl Day {
    pub const PAST: Self = Self(1);

    pub fn future() -> Result<Self> {
        Ok(Self(now_ms()? / DAY_MS + 2))
    }

    pub fn due_ms(self, number: u64) -> u64 {
        self.0 * DAY_MS + Rng::with_seed(!number).u64(..DAY_MS)
    }

    pub fn due(self, number: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.due_ms(number))
    }

    pub fn task(self, number: u64) -> Task<String> {
        task(number).at(self.due(number))
    }
}

pub fn now_ms() -> Result<u64> {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH)?;
    Ok(since_1970.as_millis().try_into()?)
}

/// In no order, like a random UUID or a hashed order number.
pub fn id(number: u64) -> String {
    format!("{:0ID_BYTES$x}", Rng::with_seed(number).u128(..))
}

pub fn payload(number: u64) -> String {
    let mut payload = format!("{number}:");
    payload.push_str(&"x".repeat(PAYLOAD_BYTES - QUOTES - payload.len()));
    payload
}

pub fn task(number: u64) -> Task<String> {
    Task::new(id(number), payload(number))
}

/// The number of a task that came back, if it came back whole.
pub fn number_of(task_id: &str, task_payload: &str) -> Result<u64> {
    let (number, _) = task_payload.split_once(':').context("a strange payload")?;
    let number = number.parse()?;
    let is_whole = task_id == id(number) && task_payload == payload(number);
    ensure!(is_whole, "task {number} came back changed");
    Ok(number)
}

pub fn check_each_once(mut seen: Vec<u64>, expected: Range<u64>) -> Result<()> {
    seen.sort_unstable();
    ensure!(seen.into_iter().eq(expected), "tasks were lost or repeated");
    Ok(())
}

pub async fn add(queue: &Queue, task: Task<String>) -> Result<()> {
    let added = queue.add(task).await?;
    ensure!(added == Added::New, "an add gave {added:?}");
    Ok(())
}

pub async fn cancel(queue: &Queue, number: u64) -> Result<()> {
    let id = id(number);
    match queue.cancel(&id).await? {
        Cancel::Cancelled(payload) => number_of(&id, &payload).map(drop),
        _ => bail!("task {id} was not cancelled"),
    }
}

pub async fn preload(queue: &Queue, numbers: Range<u64>, day: Day) -> Result<()> {
    let added = queue.add_all(numbers.map(|n| day.task(n))).await?;
    ensure!(
        added.iter().all(|&added| added == Added::New),
        "a duplicate"
    );
    Ok(())
}

/// Claims and acknowledges one task, and returns its number.
pub async fn finish_one(queue: &Queue) -> Result<u64> {
    let lease = queue.claim().await?.context("no task was due")?;
    lease.ack().await?;
    number_of(lease.id(), lease.payload())
}
