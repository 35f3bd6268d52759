//! How long after its due time a task reaches a worker's handler.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::flight::{IN_FLIGHT, in_flight};
use crate::work::{self, Queue};

const GAP: Duration = Duration::from_millis(1);
const DELAY_MICROS: Range<u64> = 200_000..300_000;
const GIVE_UP: Duration = Duration::from_secs(10);

/// Adds 1,000 tasks a second while a worker runs them. Returns each one's lateness in milliseconds.
pub async fn measure(queue: &Queue, numbers: Range<u64>) -> Result<Vec<f64>> {
    let (started, started_at) = (Instant::now(), SystemTime::now());
    let offset = |number: u64| GAP * (number - numbers.start) as u32;
    let delay = |number| Duration::from_micros(Rng::with_seed(number).u64(DELAY_MICROS));
    let due = |number| started_at + offset(number) + delay(number);
    let produce = in_flight(numbers.clone(), async |number| {
        sleep_until(started + offset(number)).await;
        work::add(queue, work::task(number).at(due(number))).await
    });

    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let (mut seen, mut lateness) = (Vec::new(), Vec::new());
    let collect = async {
        for _ in numbers.clone() {
            let arrival = timeout(GIVE_UP, arrivals.recv()).await?;
            let (time, number): (SystemTime, Result<u64>) = arrival.context("the worker ended")?;
            let number = number?;
            let late = time
                .duration_since(due(number))
                .context("a task ran early")?;
            lateness.push(late.as_secs_f64() * 1e3);
            seen.push(number);
        }
        Ok(())
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let drive = async {
        let _stop_when_done = stop;
        tokio::try_join!(produce, collect)
    };
    let worker = queue.worker().concurrency(IN_FLIGHT);
    let working = worker.run_until(stopped, move |lease| {
        let time = SystemTime::now();
        std::future::ready(arrived.send((time, work::number_of(lease.id(), lease.payload()))))
    });
    tokio::join!(drive, working).0?;
    work::check_each_once(seen, numbers)?;
    Ok(lateness)
}
