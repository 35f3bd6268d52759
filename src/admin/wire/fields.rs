//! A request's values, which are read however people and their languages spell them.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::tasks::OnDuplicate;

/// Milliseconds. A fraction is rounded up, so that no task is early.
#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Millis(pub u64);

impl TryFrom<f64> for Millis {
    type Error = &'static str;

    fn try_from(ms: f64) -> Result<Self, Self::Error> {
        match ms >= 0.0 {
            // The cast saturates, and the queue refuses whatever is that far ahead.
            true => Ok(Self(ms.ceil() as u64)),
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

pub(super) fn write_rule<S: Serializer>(rule: &OnDuplicate, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(match rule {
        OnDuplicate::KeepFirst => "keep_first",
        OnDuplicate::Replace => "replace",
        OnDuplicate::KeepBest => "keep_best",
        OnDuplicate::Supersede => "supersede",
    })
}

pub(super) fn read_rule<'de, D: Deserializer<'de>>(field: D) -> Result<OnDuplicate, D::Error> {
    let text = String::deserialize(field)?;
    match plain(&text).as_str() {
        "keepfirst" => Ok(OnDuplicate::KeepFirst),
        "replace" => Ok(OnDuplicate::Replace),
        "keepbest" => Ok(OnDuplicate::KeepBest),
        "supersede" => Ok(OnDuplicate::Supersede),
        _ => Err(Error::unknown_variant(
            &text,
            &["keep_first", "replace", "keep_best", "supersede"],
        )),
    }
}

fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace([' ', '-', '_'], "")
}
