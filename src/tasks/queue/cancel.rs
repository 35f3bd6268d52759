//! Cancelling a task only if its payload decodes, so that an error leaves the task where it was.
//!
//! A server cannot decode. It first answers with the payload, and is then asked to cancel the task if it
//! still has that one.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::Cancel;
use crate::client::payload;
use crate::error::Error;
use crate::tasks::backend::Decodable;
use crate::tasks::model::Cancelling;

/// One call of `cancel`, between its requests to the store.
pub(super) struct Cancellation<T> {
    decodable: Decodable,
    payload: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Cancellation<T> {
    pub fn new() -> Self {
        let check = |json: &str| payload::decode::<T>(json.as_bytes()).is_ok();
        // The payload `()` can be guessed, which saves a round trip.
        let known = (size_of::<T>() == 0 && check("null")).then(|| "null".into());
        Self {
            decodable: Decodable { check, known },
            payload: PhantomData,
        }
    }

    pub fn decodable(&self) -> Decodable {
        self.decodable.clone()
    }

    /// `None` if the store is to be asked again.
    pub fn read(&mut self, answer: Cancelling) -> Result<Option<Cancel<T>>, Error> {
        Ok(Some(match answer {
            Cancelling::Kept(json) => {
                payload::decode::<T>(json.as_bytes())?;
                self.decodable.known = Some(json);
                return Ok(None);
            }
            Cancelling::Answered(Cancel::Cancelled(json)) => {
                Cancel::Cancelled(payload::decode(json.as_bytes())?)
            }
            Cancelling::Answered(Cancel::TooLate) => Cancel::TooLate,
            Cancelling::Answered(Cancel::NotFound) => Cancel::NotFound,
        }))
    }
}
