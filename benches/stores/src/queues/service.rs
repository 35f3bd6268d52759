//! A process with one `Store` and its idle workers. It answers each line of input with figures.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::lateness;
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::Queue;
use duewheel_support::bench::worker::{Handler, Worked};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::process::resident_bytes;

pub const BUSY: &str = "busy";
/// Well within a default worker's rate, so that lateness is not the wait for a free slot.
pub const ADD_GAP: Duration = Duration::from_millis(5);
const GIVE_UP: Duration = Duration::from_secs(60);

pub fn idle_name(number: u64) -> String {
    format!("idle-{number}")
}

pub async fn run(url: &str, idle: u64) -> Result<()> {
    let store = Store::open(url).await?;
    let starting = timeout(GIVE_UP, start_idle_workers(&store, idle));
    starting.await.context("the idle workers did not start")??;
    let open = async |name| store.queue(name, Options::default()).await;
    while let Some(line) = spawn_blocking(|| io::stdin().lines().next()).await? {
        let line = line?;
        let figures = match Vec::from_iter(line.split(' '))[..] {
            ["ready"] => vec![],
            ["memory"] => vec![resident_bytes()?],
            ["lateness", first, count] => {
                let (first, count): (u64, u64) = (first.parse()?, count.parse()?);
                // Not the busy queue, whose backlog would go first.
                let queue = DefaultWorker(open("timely").await?);
                let samples =
                    lateness::measure_every(ADD_GAP, &queue, first..first + count).await?;
                vec![percentile(&samples, 50), percentile(&samples, 99)]
            }
            ["drain", backlog, window_ms] => {
                let window = Duration::from_millis(window_ms.parse()?);
                drain(&open(BUSY).await?, backlog.parse()?, window).await
            }
            _ => bail!("a strange request: {line:?}"),
        };
        println!("{}", serde_json::to_string(&figures)?);
    }
    Ok(())
}

async fn start_idle_workers(store: &Store, count: u64) -> Result<()> {
    let monitors = in_flight(0..count, async |number| {
        let queue: Queue = store.queue(&idle_name(number), Options::default()).await?;
        let worker = queue.worker();
        let monitor = worker.monitor();
        tokio::spawn(worker.run(|_| ready(anyhow::Ok(()))));
        Ok(monitor)
    });
    for monitor in monitors.await? {
        while !monitor.is_healthy() {
            sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}

/// Gives the tasks that were handled and the seconds that it took: `window`, unless they ran out.
async fn drain(queue: &Queue, backlog: u64, window: Duration) -> Vec<f64> {
    let (handled, is_drained) = (Arc::new(AtomicU64::new(0)), Arc::new(Notify::new()));
    let (counter, notify) = (handled.clone(), is_drained.clone());
    let handler = move |_| {
        if counter.fetch_add(1, Relaxed) + 1 == backlog {
            notify.notify_one();
        }
        ready(anyhow::Ok(()))
    };
    let (started, mut figures) = (Instant::now(), Vec::new());
    let stop = async {
        let _ = timeout(window, is_drained.notified()).await;
        figures = vec![
            handled.load(Relaxed) as f64,
            started.elapsed().as_secs_f64(),
        ];
    };
    queue.worker().run_until(stop, handler).await;
    figures
}

/// A queue whose worker keeps its own number of slots.
struct DefaultWorker(Queue);

impl Worked for DefaultWorker {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.0.add_at(number, due).await
    }

    async fn work_until(&self, stop: impl Future, _slots: usize, handler: Handler) -> Result<()> {
        let working = self.0.worker().run_until(stop, move |lease| {
            handler.note(lease.id(), lease.payload());
            ready(anyhow::Ok(()))
        });
        working.await;
        Ok(())
    }
}
