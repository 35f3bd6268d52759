//! Payloads as JSON, and the text that explains a failure.

use std::any::Any;
use std::panic::catch_unwind;

use serde::Serialize;

use super::lossless;
use crate::error::{Error, Kind};

pub(crate) const DEFAULT_MAX_BYTES: usize = 1 << 20;
/// Half of the longest string that Redis accepts, and a quarter of SQLite's.
const LARGEST_LIMIT: usize = 256 << 20;
const MAX_REASON_BYTES: usize = 4096;

pub(crate) fn check_limit(max_bytes: usize) -> Result<(), Error> {
    if !(1..=LARGEST_LIMIT).contains(&max_bytes) {
        return Err(Kind::InvalidInput.error("max_payload must be from 1 byte to 256 MiB"));
    }
    Ok(())
}

pub(crate) fn encode<T: Serialize>(payload: &T, max_bytes: usize) -> Result<String, Error> {
    let invalid = "the payload cannot be JSON";
    let json =
        lossless::to_json(payload).map_err(|error| Kind::InvalidInput.because(invalid, error))?;
    if json.len() > max_bytes {
        return Err(Kind::InvalidInput.error(format!(
            "the payload is {} bytes of JSON, over the limit of {max_bytes} bytes (max_payload)",
            json.len()
        )));
    }
    String::from_utf8(json).map_err(|error| Kind::InvalidInput.because(invalid, error.utf8_error()))
}

/// A panic in the type's `Deserialize` is the fault of this one payload, so it is an error too.
pub(crate) fn decode<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    let context = "the payload does not decode";
    match catch_unwind(|| serde_json::from_slice(json)) {
        Ok(decoded) => decoded.map_err(|error| Kind::Decode.because(context, error)),
        Err(panic) => {
            let message = panic_message(&*panic);
            Err(Kind::Decode.error(format!("{context}: its Deserialize panicked: {message}")))
        }
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    (formatted.or_else(|| panic.downcast_ref().copied())).unwrap_or("no message")
}

/// A long reason is cut rather than refused, since refusing would leave the work unsettled.
pub(crate) fn shorten(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}
