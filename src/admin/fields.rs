//! Reads a request's values however people and their languages spell them.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::tasks::OnDuplicate;

/// Milliseconds. A fraction is rounded up, so that no task is early.
#[derive(Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Millis(pub Duration);

impl TryFrom<f64> for Millis {
    type Error = &'static str;

    fn try_from(ms: f64) -> Result<Self, Self::Error> {
        match ms >= 0.0 {
            // The cast saturates, and the queue refuses whatever is that far ahead.
            true => Ok(Self(Duration::from_millis(ms.ceil() as u64))),
            false => Err("milliseconds cannot be negative"),
        }
    }
}

/// A boolean in a query.
pub(super) fn flag<'de, D: Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    let text = String::deserialize(field)?;
    match plain(&text).as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::unknown_variant(&text, &["true", "false"])),
    }
}

pub(super) fn on_duplicate<'de, D: Deserializer<'de>>(field: D) -> Result<OnDuplicate, D::Error> {
    let text = String::deserialize(field)?;
    match plain(&text).as_str() {
        "keepfirst" => Ok(OnDuplicate::KeepFirst),
        "replace" => Ok(OnDuplicate::Replace),
        "keepbest" => Ok(OnDuplicate::KeepBest),
        _ => Err(Error::unknown_variant(
            &text,
            &["keep_first", "replace", "keep_best"],
        )),
    }
}

fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace([' ', '-', '_'], "")
}
