//! Payloads as JSON, and the text that explains a failure.

use std::any::Any;
use std::io;
use std::panic::catch_unwind;

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

use crate::error::{Error, Kind};

pub(crate) const DEFAULT_MAX_BYTES: usize = 1 << 20;
/// Half of the longest string that Redis accepts, and a quarter of SQLite's.
const LARGEST_LIMIT: usize = 256 << 20;
/// serde_json refuses to read arrays and objects that are nested any deeper.
const MAX_DEPTH: u32 = 127;
const MAX_REASON_BYTES: usize = 4096;

pub(crate) fn check_limit(max_bytes: usize) -> Result<(), Error> {
    if !(1..=LARGEST_LIMIT).contains(&max_bytes) {
        return Err(Kind::InvalidInput.error("max_payload must be from 1 byte to 256 MiB"));
    }
    Ok(())
}

pub(crate) fn encode<T: Serialize>(payload: &T, max_bytes: usize) -> Result<String, Error> {
    let invalid = "the payload cannot be JSON";
    let mut json = Vec::with_capacity(128);
    (payload.serialize(&mut Serializer::with_formatter(&mut json, DepthLimit(0))))
        .map_err(|error| Kind::InvalidInput.because(invalid, error))?;
    if json.len() > max_bytes {
        return Err(Kind::InvalidInput.error(format!(
            "the payload is {} bytes of JSON, over the limit of {max_bytes} bytes (max_payload)",
            json.len()
        )));
    }
    String::from_utf8(json).map_err(|error| Kind::InvalidInput.because(invalid, error.utf8_error()))
}

/// Writes compact JSON, and fails where it could not be read back. It holds the present depth.
struct DepthLimit(u32);

impl DepthLimit {
    fn descend(&mut self) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH {
            let message = format!("it is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(io::Error::other(message));
        }
        Ok(())
    }
}

impl Formatter for DepthLimit {
    fn begin_array<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.descend()?;
        CompactFormatter.begin_array(writer)
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 -= 1;
        CompactFormatter.end_array(writer)
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.descend()?;
        CompactFormatter.begin_object(writer)
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 -= 1;
        CompactFormatter.end_object(writer)
    }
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
