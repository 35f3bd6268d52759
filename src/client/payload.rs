//! Payloads as JSON, and the text that explains a failure.

use serde::Serialize;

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
    let json = serde_json::to_string(payload)
        .map_err(|error| Kind::InvalidInput.because("the payload cannot be JSON", error))?;
    if json.len() > max_bytes {
        return Err(Kind::InvalidInput.error(format!(
            "the payload is {} bytes of JSON, over the limit of {max_bytes} bytes (max_payload)",
            json.len()
        )));
    }
    Ok(json)
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json)
        .map_err(|error| Kind::Decode.because("the payload does not decode", error))
}

/// A long reason is cut rather than refused, since refusing would leave the work unsettled.
pub(crate) fn shorten(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}
