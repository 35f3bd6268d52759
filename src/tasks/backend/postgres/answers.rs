//! Reads the text that the SQL functions answer with.

use std::sync::Arc;

use super::failure::wrong_shape;
use crate::Cancel;
use crate::error::Error;
use crate::tasks::Added;
use crate::tasks::backend::{Event, copy_is_unfinished};
use crate::tasks::model::{Cancelling, Edited, Transition};

/// The row is locked by another transaction, and nothing was done.
pub(super) const BUSY: &str = "busy";

pub(super) fn refuse_if_copying(answer: &str) -> Result<(), Error> {
    match answer {
        "copying" => Err(copy_is_unfinished()),
        _ => Ok(()),
    }
}

pub(super) fn read_added(answer: &str) -> Result<Added, Error> {
    Ok(match answer {
        "new" => Added::New,
        "replaced" => Added::Replaced,
        "duplicate" => Added::Duplicate,
        "already_running" => Added::AlreadyRunning,
        "already_done" => Added::AlreadyDone,
        _ => return Err(wrong_shape()),
    })
}

/// `payload` is the one that the task had to have.
pub(super) fn read_cancel(answer: &str, payload: Arc<str>) -> Result<Cancelling, Error> {
    Ok(match (answer, answer.strip_prefix("kept ")) {
        (_, Some(other)) => Cancelling::Kept(other.into()),
        ("cancelled", _) => Cancelling::Answered(Cancel::Cancelled(payload)),
        ("too_late", _) => Cancelling::Answered(Cancel::TooLate),
        ("not_found", _) => Cancelling::Answered(Cancel::NotFound),
        _ => return Err(wrong_shape()),
    })
}

pub(super) fn read_edited(answer: &str) -> Result<Edited, Error> {
    Ok(match answer {
        "yes" => Edited::Changed,
        "no" => Edited::WrongState,
        "too_far" => Edited::TooFar,
        _ => return Err(wrong_shape()),
    })
}

pub(super) fn read_accepted(answer: &str) -> Result<bool, Error> {
    Ok(read_edited(answer)? == Edited::Changed)
}

pub(super) fn read_count(answer: &str) -> Result<u64, Error> {
    answer.parse().map_err(|_| wrong_shape())
}

/// `transitions` are separated by spaces.
pub(super) fn read_events(id: &Arc<str>, transitions: &str) -> Result<Vec<Event>, Error> {
    let event = |name| {
        let transition = Transition::from_name(name).ok_or_else(wrong_shape)?;
        let id = id.clone();
        Ok(Event { id, transition })
    };
    transitions.split_whitespace().map(event).collect()
}

/// For an id, a group or an error, which is stored as `bytea`.
pub(super) fn read_text(bytes: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(bytes).map_err(|_| wrong_shape())
}
