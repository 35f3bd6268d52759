//! Publishes messages with mixed delays while a consumer takes them, and times each one.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duewheel_support::bench::flight::in_flight;
use fastrand::Rng;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::contender::Contender;

/// After this long with no arrival, the rest are lost.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Traffic {
    /// Between the starts of two publishes.
    pub gap: Duration,
    pub delay_ms: Range<u64>,
}

/// Both durations count from the first publish.
pub struct Timings {
    pub all_confirmed: Duration,
    pub all_received: Duration,
    /// Negative for a message that was early.
    pub lateness_ms: Vec<f64>,
}

impl Timings {
    pub fn early(&self) -> usize {
        self.lateness_ms.iter().filter(|&&late| late < 0.0).count()
    }
}

impl Traffic {
    /// A lost or repeated message is an error. A message's number is the seed of its delay.
    pub async fn run(
        &self,
        queue: &impl Contender,
        arrivals: &mut (impl Stream<Item = Result<u64>> + Unpin),
        numbers: Range<u64>,
    ) -> Result<Timings> {
        let started = Instant::now();
        let publish = async |number| {
            if !self.gap.is_zero() {
                sleep_until(started + self.gap * (number - numbers.start) as u32).await;
            }
            let delay = Duration::from_millis(Rng::with_seed(number).u64(self.delay_ms.clone()));
            let due = started.elapsed() + delay;
            queue.send(number, delay).await?;
            Ok((number, due))
        };
        let produce = async {
            let dues = in_flight(numbers.clone(), publish).await?;
            anyhow::Ok((dues, started.elapsed()))
        };
        let consume = async {
            let mut arrived = HashMap::new();
            for missing in (1..=numbers.end - numbers.start).rev() {
                let next = timeout(SILENCE, arrivals.next()).await.ok().flatten();
                let number = next.with_context(|| format!("{missing} messages were lost"))??;
                let is_new = arrived.insert(number, started.elapsed()).is_none();
                ensure!(is_new && numbers.contains(&number), "{number} came twice");
            }
            Ok((arrived, started.elapsed()))
        };
        let ((dues, all_confirmed), (arrived, all_received)) = tokio::try_join!(produce, consume)?;
        let lateness_ms = (dues.iter())
            .map(|(number, due)| (arrived[number].as_secs_f64() - due.as_secs_f64()) * 1e3)
            .collect();
        Ok(Timings {
            all_confirmed,
            all_received,
            lateness_ms,
        })
    }
}
