//! Reads the text that the SQL functions answer with.

use std::sync::Arc;

use super::failure::wrong_shape;
use crate::Cancel;
use crate::error::Error;
use crate::tasks::backend::Event;
use crate::tasks::model::time::system_time;
use crate::tasks::model::{Edited, Transition};
use crate::tasks::{Added, State, Status};

/// The row is locked by another transaction, and nothing was done.
pub(super) const BUSY: &str = "busy";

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

pub(super) fn read_cancel(answer: &str) -> Result<Cancel<Arc<str>>, Error> {
    Ok(match (answer, answer.strip_prefix("cancelled ")) {
        (_, Some(payload)) => Cancel::Cancelled(payload.into()),
        ("too_late", _) => Cancel::TooLate,
        ("not_found", _) => Cancel::NotFound,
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

/// `transitions` are separated by spaces.
pub(super) fn read_events(id: &Arc<str>, transitions: &str) -> Result<Vec<Event>, Error> {
    let event = |name| {
        let transition = Transition::from_name(name).ok_or_else(wrong_shape)?;
        let id = id.clone();
        Ok(Event { id, transition })
    };
    transitions.split_whitespace().map(event).collect()
}

/// State, version, priority, due time, attempts, payload, and the error in hex.
type Description = (String, u64, u8, u64, u32, Option<String>, Option<String>);

/// Reads the JSON of `duewheel.status`.
pub(super) fn read_status(id: &str, answer: &str) -> Result<Option<Status>, Error> {
    let parts: Option<(Description, Option<u64>, Option<Description>)> =
        serde_json::from_str(answer).map_err(|_| wrong_shape())?;
    let Some((task, leased_until, successor)) = parts else {
        return Ok(None);
    };
    let successor = successor.map(|successor| read_description(id, successor));
    Ok(Some(Status {
        leased_until: leased_until.map(system_time),
        successor: successor.transpose()?.map(Box::new),
        ..read_description(id, task)?
    }))
}

fn read_description(id: &str, description: Description) -> Result<Status, Error> {
    let (state, version, priority, due_ms, attempts, payload, error) = description;
    let error = error.map(|error| read_text(hex::decode(error).map_err(|_| wrong_shape())?));
    Ok(Status {
        headers: Default::default(), // SEAM
        remaining: Default::default(),
        ended: None,
        id: id.to_owned(),
        state: State::from_name(&state).ok_or_else(wrong_shape)?,
        version,
        priority,
        due: system_time(due_ms),
        attempts,
        payload,
        last_error: error.transpose()?,
        leased_until: None,
        successor: None,
    })
}

/// For an id or an error, which is stored as `bytea`.
pub(super) fn read_text(bytes: Vec<u8>) -> Result<String, Error> {
    String::from_utf8(bytes).map_err(|_| wrong_shape())
}
