//! Times and durations as whole milliseconds, which any language can read. Each module is for
//! `#[serde(with)]`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::model::time::floor_millis;

pub(super) mod duration {
    use super::*;

    pub fn serialize<S: Serializer>(length: &Duration, to: S) -> Result<S::Ok, S::Error> {
        floor_millis(*length).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_millis)
    }
}

pub(super) mod optional_duration {
    use super::*;

    pub fn serialize<S: Serializer>(length: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        length.map(floor_millis).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(Duration::from_millis))
    }
}

pub(super) mod time {
    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        since_1970(*time).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        after_1970(u64::deserialize(from)?)
    }
}

pub(super) mod optional_time {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        time.map(since_1970).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        Option::deserialize(from)?.map(after_1970).transpose()
    }
}

fn since_1970(time: SystemTime) -> u64 {
    floor_millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn after_1970<E: Error>(ms: u64) -> Result<SystemTime, E> {
    (UNIX_EPOCH.checked_add(Duration::from_millis(ms)))
        .ok_or_else(|| E::custom("the time is too far ahead"))
}
