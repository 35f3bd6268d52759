//! One queue of one store, without its payload type. It checks input against the limits.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::backend::QueueStore;
use super::model::Policy;
use super::model::time::{MAX_DELAY, When};
use super::task::Time;
use crate::error::{Error, Kind};

const MAX_ID_BYTES: usize = 512;

pub(super) struct Handle {
    pub name: String,
    pub store: Arc<dyn QueueStore>,
    pub policy: Policy,
    pub max_payload: usize,
}

impl Handle {
    pub fn lease_length(&self) -> Duration {
        Duration::from_millis(self.policy.lease_ms)
    }

    pub fn when(&self, time: Time) -> Result<When, Error> {
        let when = match time {
            Time::After(delay) => (delay <= MAX_DELAY).then_some(When::After(delay)),
            Time::At(time) => (time.duration_since(UNIX_EPOCH).ok())
                .filter(|&time| time <= self.store.now() + MAX_DELAY)
                .map(When::At),
        };
        when.ok_or_else(|| {
            Kind::InvalidInput.error("a due time must be from 1970 to 100 years ahead")
        })
    }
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
