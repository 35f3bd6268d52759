//! How long after its due time a task reaches a worker's handler.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use super::flight::in_flight;
use super::worker::{Arrivals, Worked, while_working};

const DELAY_MICROS: Range<u64> = 200_000..300_000;

/// Adds 1,000 tasks a second while a worker runs them. Returns each one's lateness in milliseconds.
pub async fn measure(queue: &impl Worked, numbers: Range<u64>) -> Result<Vec<f64>> {
    measure_every(Duration::from_millis(1), queue, numbers).await
}

/// As [`measure`], with `gap` between adds.
pub async fn measure_every(
    gap: Duration,
    queue: &impl Worked,
    numbers: Range<u64>,
) -> Result<Vec<f64>> {
    let (started, started_at) = (Instant::now(), SystemTime::now());
    let offset = |number: u64| gap * (number - numbers.start) as u32;
    let delay = |number| Duration::from_micros(Rng::with_seed(number).u64(DELAY_MICROS));
    let due = |number| started_at + offset(number) + delay(number);
    let produce = in_flight(numbers.clone(), async |number| {
        sleep_until(started + offset(number)).await;
        queue.add_at(number, due(number)).await
    });
    let watch = async |arrivals: Arrivals| tokio::try_join!(produce, arrivals.of(numbers.clone()));
    let (_, arrivals) = while_working(queue, watch).await?;
    let lateness = arrivals.into_iter().map(|(time, number)| {
        let late = time.duration_since(due(number));
        Ok(late.context("a task ran early")?.as_secs_f64() * 1e3)
    });
    lateness.collect()
}
