//! `sqlite:`, in this checkout and in release 0.2.

use std::future;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use duewheel_support::bench::work;
use duewheel_support::bench::worker::Handler;
use futures_util::StreamExt;

use super::{Canceller, Job, Producer, Runner, Version};

/// The two crates have the same calls, but share no type.
macro_rules! version {
    ($name:ident, $krate:ident) => {
        pub struct $name {
            store: $krate::tasks::Store,
            pub queue: $krate::tasks::TaskQueue<String>,
        }

        impl $name {
            pub fn task(job: Job) -> $krate::tasks::Task<String> {
                $krate::tasks::Task::new(job.id, job.payload).at(job.due)
            }
        }

        impl Producer for $name {
            async fn open(file: &Path) -> Result<Self> {
                let url = format!("sqlite:{}", file.display());
                let store = $krate::tasks::Store::open(&url).await?;
                let queue = store.queue("bench", Default::default()).await?;
                Ok(Self { store, queue })
            }

            async fn add(&self, mut jobs: Vec<Job>) -> Result<()> {
                let added = match jobs.len() {
                    1 => vec![self.queue.add(Self::task(jobs.remove(0))).await?],
                    _ => self.queue.add_all(jobs.into_iter().map(Self::task)).await?,
                };
                let are_new = added.iter().all(|&it| it == $krate::tasks::Added::New);
                ensure!(are_new, "a duplicate");
                Ok(())
            }

            async fn counts(&self) -> Result<[u64; 2]> {
                let counts = self.queue.counts().await?;
                Ok([counts.waiting + counts.due + counts.leased, counts.done])
            }

            async fn close(self) -> Result<()> {
                Ok(self.store.close().await?)
            }
        }

        impl Canceller for $name {
            async fn cancel(&self, numbers: &[u64]) -> Result<()> {
                for id in numbers.iter().copied().map(work::id) {
                    match self.queue.cancel(&id).await? {
                        $krate::Cancel::Cancelled(payload) => work::number_of(&id, &payload)?,
                        _ => bail!("task {id} was not cancelled"),
                    };
                }
                Ok(())
            }
        }

        impl Runner for $name {
            async fn work_until(
                &self,
                stop: impl Future,
                handlers: Option<usize>,
                handler: Handler,
            ) -> Result<SystemTime> {
                let worker = match handlers {
                    Some(handlers) => self.queue.worker().concurrency(handlers),
                    None => self.queue.worker(),
                };
                let working = worker.run_until(stop, move |lease| {
                    handler.note(lease.id(), lease.payload());
                    future::ready(anyhow::Ok(()))
                });
                working.await;
                Ok(SystemTime::now())
            }
        }

        impl Version for $name {
            async fn claim_nothing(&self) -> Result<()> {
                ensure!(self.queue.claim().await?.is_none(), "a task was due");
                Ok(())
            }

            async fn idle(&self, length: Duration) -> Result<()> {
                let waited = tokio::time::timeout(length, self.queue.consumer().next()).await;
                ensure!(waited.is_err(), "the consumer did not stay idle");
                Ok(())
            }
        }
    };
}

version!(Current, duewheel);
version!(Release, duewheel_release);
