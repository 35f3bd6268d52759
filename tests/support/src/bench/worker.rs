//! A queue with a worker of its own, whose handler only says when it was called.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::flight::IN_FLIGHT;
use super::work::{self, Queue};

const GIVE_UP: Duration = Duration::from_secs(60);

#[expect(
    async_fn_in_trait,
    reason = "no caller sends these futures to another thread"
)]
pub trait Worked {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()>;
    /// Runs `slots` tasks at a time.
    async fn work_until(&self, stop: impl Future, slots: usize, handler: Handler) -> Result<()>;
}

#[derive(Clone)]
pub struct Handler(mpsc::UnboundedSender<(SystemTime, Result<u64>)>);
pub struct Arrivals(mpsc::UnboundedReceiver<(SystemTime, Result<u64>)>);

impl Handler {
    pub fn note(&self, id: &str, payload: &str) {
        // Nobody listens once the run has failed.
        let _ = (self.0).send((SystemTime::now(), work::number_of(id, payload)));
    }
}

impl Arrivals {
    /// When each of these tasks reached the handler, in order of time. Each must come once.
    pub async fn of(mut self, numbers: Range<u64>) -> Result<Vec<(SystemTime, u64)>> {
        let mut arrivals = Vec::new();
        for _ in numbers.clone() {
            let arrival = timeout(GIVE_UP, self.0.recv()).await?;
            let (time, number) = arrival.context("the worker ended")?;
            arrivals.push((time, number?));
        }
        work::check_each_once(arrivals.iter().map(|arrival| arrival.1).collect(), numbers)?;
        Ok(arrivals)
    }
}

/// Runs the queue's worker for as long as `watch` takes.
pub async fn while_working<T>(
    queue: &impl Worked,
    watch: impl AsyncFnOnce(Arrivals) -> Result<T>,
) -> Result<T> {
    let (handler, arrivals) = mpsc::unbounded_channel();
    let (stop, stopped) = oneshot::channel::<()>();
    let watching = async {
        let _stop_when_done = stop;
        watch(Arrivals(arrivals)).await
    };
    let working = queue.work_until(stopped, IN_FLIGHT, Handler(handler));
    Ok(tokio::try_join!(watching, working)?.0)
}

impl Worked for Queue {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        work::add(self, work::task(number).at(due)).await
    }

    async fn work_until(&self, stop: impl Future, slots: usize, handler: Handler) -> Result<()> {
        let worker = self.worker().concurrency(slots);
        let working = worker.run_until(stop, move |lease| {
            handler.note(lease.id(), lease.payload());
            std::future::ready(anyhow::Ok(()))
        });
        working.await;
        Ok(())
    }
}
