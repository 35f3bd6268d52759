//! One queue of one store, without its payload type.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::{Instant, sleep};

use super::backend::QueueStore;
use super::background::Background;
use super::metrics::{Metrics, Samplers};
use super::model::time::{MAX_DELAY, When, ceil_millis};
use super::model::{Policy, RateLimit};
use super::schedules::Progress;
use super::suspects::Turns;
use super::task::Time;
use super::worker::Workers;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};

const MAX_ID_BYTES: usize = 512;

pub(super) struct Handle {
    pub name: String,
    pub store: Arc<dyn QueueStore>,
    pub policy: Policy,
    pub rate_limit: Option<RateLimit>,
    pub schedules: Progress,
    pub max_payload: usize,
    pub retry_undecodable: bool,
    pub shared: Arc<Shared>,
    pub health: Arc<Health>,
    pub metrics: Metrics,
}

/// What all the queues of one store share, above the seam.
pub(super) struct Shared {
    pub background: Arc<Background>,
    pub suspects: Turns,
    pub workers: Workers,
    pub samplers: Samplers,
}

/// The error of the latest call that a worker or a consumer made, if it failed.
#[derive(Default)]
pub(super) struct Health(Mutex<Option<Error>>);

impl Health {
    pub fn record<T>(&self, result: &Result<T, Error>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = result.as_ref().err().cloned();
    }

    pub fn last_error(&self) -> Option<Error> {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }
}

impl Handle {
    pub fn lease_length(&self) -> Duration {
        Duration::from_millis(self.policy.lease_ms)
    }

    /// As [`retry_unavailable`], and keeps the result of each try for the worker's monitor.
    pub async fn through_outage<T, Fut>(
        &self,
        patience: Duration,
        call: impl Fn() -> Fut,
    ) -> Result<T, Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        let recorded = || {
            let call = call();
            async {
                let result = call.await;
                self.health.record(&result);
                result
            }
        };
        retry_unavailable(patience, recorded).await
    }

    pub fn when(&self, time: Time) -> Result<When, Error> {
        let when = match time {
            Time::After(delay) => (delay <= MAX_DELAY).then_some(When::After(delay)),
            Time::At(time) => (time.duration_since(UNIX_EPOCH).ok())
                .filter(|&time| time <= self.store.now() + MAX_DELAY)
                .map(When::At),
        };
        when.ok_or_else(out_of_range)
    }
}

/// Repeats a call while the store is unavailable, for up to `patience` after its first failure. That
/// failure may be only a time limit that ran out while handlers were blocking the runtime.
pub(super) async fn retry_unavailable<T, Fut>(
    patience: Duration,
    call: impl Fn() -> Fut,
) -> Result<T, Error>
where
    Fut: Future<Output = Result<T, Error>>,
{
    let (mut first_failure, mut failures) = (None, 0);
    loop {
        match call().await {
            Err(error)
                if error.is_unavailable()
                    && first_failure.get_or_insert_with(Instant::now).elapsed() < patience => {}
            result => return result,
        }
        failures += 1;
        sleep(Backoff::OUTAGE.after(failures)).await;
    }
}

/// In milliseconds.
pub(super) fn postponement(delay: Duration) -> Result<u64, Error> {
    match delay <= MAX_DELAY {
        true => Ok(ceil_millis(delay)),
        false => Err(out_of_range()),
    }
}

pub(super) fn out_of_range() -> Error {
    Kind::InvalidInput.error("a due time must be from 1970 to 100 years ahead")
}

pub(super) fn check_id(id: &str) -> Result<(), Error> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(Kind::InvalidInput.error(format!(
        "an id must be 1 to {MAX_ID_BYTES} bytes, and this one is {}",
        id.len()
    )))
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
