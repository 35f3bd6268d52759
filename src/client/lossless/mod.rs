//! Writes JSON only if it reads back as the value that was given.
//!
//! serde_json writes some values without complaint that it then reads as others, or not at all. Some show
//! in what the value says of itself, which `values` watches, and some in the `text`.

mod text;
mod values;

use std::cell::RefCell;

use serde::Serialize;

pub(super) fn to_json<T: Serialize>(value: &T) -> serde_json::Result<Vec<u8>> {
    let json = RefCell::new(Vec::with_capacity(128));
    let (writer, formatter) = (text::Writer(&json), text::Checker::new(&json));
    values::Checked::new(value).serialize(&mut serde_json::Serializer::with_formatter(
        writer, formatter,
    ))?;
    Ok(json.into_inner())
}
