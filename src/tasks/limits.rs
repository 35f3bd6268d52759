//! Checks the ids, names and times that users give, so that no store has to.

use std::time::{Duration, UNIX_EPOCH};

use super::Filter;
use super::backend::{MAX_NAME_BYTES, QueueStore};
use super::model::SCHEDULE_GROUP;
use super::model::time::{MAX_DELAY, When, ceil_millis};
use super::task::Time;
use crate::error::{Error, Kind};

const MAX_ID_BYTES: usize = 512;

pub(super) fn when(time: Time, store: &dyn QueueStore) -> Result<When, Error> {
    match time {
        Time::After(delay) => after(delay),
        Time::At(time) => (time.duration_since(UNIX_EPOCH).ok())
            .filter(|&time| time <= store.now() + MAX_DELAY)
            .map(When::At)
            .ok_or_else(out_of_range),
    }
}

pub(super) fn after(delay: Duration) -> Result<When, Error> {
    let when = (delay <= MAX_DELAY).then_some(When::After(delay));
    when.ok_or_else(out_of_range)
}

/// In milliseconds.
pub(super) fn postponement(delay: Duration) -> Result<u64, Error> {
    after(delay).map(|_| ceil_millis(delay))
}

pub(super) fn out_of_range() -> Error {
    Kind::InvalidInput.error("a due time must be from 1970 to 100 years ahead")
}

pub(super) fn check_id(id: &str) -> Result<(), Error> {
    check_length("an id", id)
}

pub(super) fn check_group(name: &str) -> Result<(), Error> {
    if name.starts_with(SCHEDULE_GROUP) {
        return Err(Kind::InvalidInput.error(format!(
            "a group's name must not start with {SCHEDULE_GROUP:?}"
        )));
    }
    check_length("a group's name", name)
}

pub(super) fn check_filter(filter: &Filter) -> Result<(), Error> {
    filter.group.as_deref().map_or(Ok(()), check_group)?;
    let check = |what, text: Option<&str>| text.map_or(Ok(()), |text| check_length(what, text));
    check("an id's prefix", filter.id_prefix.as_deref())?;
    check(
        "the text to find in an error",
        filter.error_contains.as_deref(),
    )
}

fn check_length(what: &str, text: &str) -> Result<(), Error> {
    if (1..=MAX_ID_BYTES).contains(&text.len()) {
        return Ok(());
    }
    Err(Kind::InvalidInput.error(format!(
        "{what} must be 1 to {MAX_ID_BYTES} bytes, and this one is {}",
        text.len()
    )))
}

pub(super) fn check_queue_name(name: &str) -> Result<(), Error> {
    check_name("a queue's", name)
}

pub(super) fn check_instance_name(name: &str) -> Result<(), Error> {
    match name.contains(char::is_control) {
        true => Err(Kind::InvalidInput.error("an instance's name must have no control character")),
        false => check_name("an instance's", name),
    }
}

fn check_name(whose: &str, name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("{whose} name must be 1 to {MAX_NAME_BYTES} bytes");
    Err(Kind::InvalidInput.error(message))
}
