//! What the calls take: a `GET` in its query, and a `POST` as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fields::{self, Millis};
use crate::tasks::{Filter, OnDuplicate};

/// The highest `limit` of a [`TasksQuery`].
pub const LARGEST_PAGE: usize = 250;

/// For `stats` and `workers`.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_contains: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// Leaves out payloads, headers and failures.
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

/// The tasks that `count`, `purge` or `revive-all` is to reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub queue: String,
    /// `revive-all` needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_contains: Option<String>,
    /// Asks for about a second of the work. It is empty for the first call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> Filter {
        filter([&self.group, &self.id_prefix, &self.error_contains])
    }
}

impl TasksQuery {
    pub fn filter(&self) -> Filter {
        filter([&self.group, &self.id_prefix, &self.error_contains])
    }
}

fn filter([group, id_prefix, error_contains]: [&Option<String>; 3]) -> Filter {
    let filter = group.iter().fold(Filter::default(), Filter::group);
    let filter = id_prefix.iter().fold(filter, Filter::id_prefix);
    error_contains.iter().fold(filter, Filter::error_contains)
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FindQuery {
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BacklogsQuery {
    pub queue: String,
    #[serde(default, deserialize_with = "fields::flag")]
    pub cached: bool,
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
