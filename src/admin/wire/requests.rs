//! What the calls take: a `GET` in its query, and a `POST` as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::{self, Millis};
use crate::tasks::OnDuplicate;

/// The highest `limit` of a [`TasksQuery`].
pub const LARGEST_PAGE: usize = 250;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatsQuery {
    pub queue: Option<String>,
    #[serde(default, deserialize_with = "fields::flag")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TasksQuery {
    pub queue: String,
    pub state: String,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// Leaves out payloads and headers.
    #[serde(default, deserialize_with = "fields::flag")]
    pub brief: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskId {
    pub queue: String,
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SchedulesQuery {
    pub queue: String,
    /// Asks for one page. It is empty for the first.
    pub cursor: Option<String>,
    /// Leaves out payloads.
    #[serde(default, deserialize_with = "fields::flag")]
    pub brief: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Add {
    pub queue: String,
    pub id: String,
    pub payload: Box<RawValue>,
    pub after_ms: Option<Millis>,
    pub at_ms: Option<Millis>,
    /// Left out if there is none, since an older admin refuses the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default)]
    pub priority: u8,
    #[serde(default)]
    pub version: u64,
    #[serde(
        default,
        serialize_with = "fields::write_rule",
        deserialize_with = "fields::read_rule"
    )]
    pub on_duplicate: OnDuplicate,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub create: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Postpone {
    pub queue: String,
    pub id: String,
    pub by_ms: Millis,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Purge {
    pub queue: String,
    pub state: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    pub queue: String,
    #[serde(default)]
    pub create: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueName {
    pub queue: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleName {
    pub queue: String,
    pub name: String,
}
