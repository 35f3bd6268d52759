//! BullMQ, through its own Rust crate.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::{Job, Queue, QueueOptions, Worker, WorkerOptions};
use duewheel_support::bench::work;
use duewheel_support::bench::worker::{Handler, Worked};
use duewheel_support::redis_server::Redis;

use super::rates::{Contender, MOST_KEPT, Tally};

const NAME: &str = "bench";
/// An idle worker waits this long to close.
const CLOSE_MS: u64 = 200;

pub struct BullMq {
    connection: RedisConnectionOptions,
    queue: Queue,
    retention: RemoveOnFinish,
}

impl BullMq {
    pub async fn open(server: &Redis) -> Result<Self> {
        let connection = RedisConnectionOptions::new().url(server.url());
        let options = QueueOptions::new().connection(connection.clone());
        let queue = Queue::with_options(NAME, options).await?;
        Ok(Self {
            connection,
            queue,
            retention: RemoveOnFinish::Bool(false),
        })
    }

    pub fn forgetful(self) -> Self {
        Self {
            retention: RemoveOnFinish::Count(MOST_KEPT as usize),
            ..self
        }
    }
}

impl Worked for BullMq {
    /// A job that is already due gets no delay, which spares BullMQ promoting it.
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        // Rounded up, as duewheel does, so that it is never early.
        let due_ms = due
            .duration_since(UNIX_EPOCH)?
            .as_nanos()
            .div_ceil(1_000_000) as u64;
        let mut job = self.queue.add("", work::payload(number));
        if let Some(delay_ms) = due_ms.checked_sub(work::now_ms()?) {
            job = job.delay(Duration::from_millis(delay_ms));
        }
        job.job_id(work::id(number)).await?;
        Ok(())
    }

    async fn work_until(&self, stop: impl Future, slots: usize, handler: Handler) -> Result<()> {
        let process = move |job: Job, _| {
            handler.note(job.id(), job.data().as_str().unwrap_or_default());
            std::future::ready(Ok(serde_json::Value::Null))
        };
        let options = WorkerOptions::new()
            .connection(self.connection.clone())
            .remove_on_complete(self.retention.clone())
            .concurrency(slots);
        let worker = Worker::with_options(NAME, process, options).await?;
        stop.await;
        worker.close(CLOSE_MS).await?;
        Ok(())
    }
}

impl Contender for BullMq {
    async fn cancel(&self, number: u64) -> Result<()> {
        let id = work::id(number);
        let is_removed = self.queue.remove_without_children(&id).await?;
        ensure!(is_removed, "job {id} was not removed");
        Ok(())
    }

    async fn tally(&self) -> Result<Tally> {
        let counts = self.queue.get_job_counts().await?;
        Ok(Tally {
            unfinished: counts.delayed + counts.waiting + counts.active + counts.failed,
            done: counts.completed,
        })
    }
}
