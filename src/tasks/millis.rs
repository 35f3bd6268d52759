//! Serializes times and durations as whole milliseconds, which any language can read.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};

use super::model::time::floor_millis;

pub(super) fn duration<S: Serializer>(length: &Duration, to: S) -> Result<S::Ok, S::Error> {
    floor_millis(*length).serialize(to)
}

pub(super) fn time<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    since_1970(*time).serialize(to)
}

pub(super) fn optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(since_1970).serialize(to)
}

fn since_1970(time: SystemTime) -> u64 {
    floor_millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn optional_duration<S: Serializer>(
    length: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    length.map(floor_millis).serialize(to)
}
