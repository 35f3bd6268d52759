//! Whether a handle's calls are reaching the store, for a worker's monitor.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::client::backoff::retry_unavailable;
use crate::error::Error;

/// The error of the latest call that a worker or a consumer made, if it failed.
#[derive(Default)]
pub struct Health(Mutex<Option<Error>>);

impl Health {
    pub fn record<T>(&self, result: &Result<T, Error>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = result.as_ref().err().cloned();
    }

    pub fn last_error(&self) -> Option<Error> {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    /// As [`retry_unavailable`], and keeps the result of each try.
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
                self.record(&result);
                result
            }
        };
        retry_unavailable(patience, recorded).await
    }
}
