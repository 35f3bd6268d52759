//! A schedule and its payload, as the JSON that a store keeps.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schedule::{Missed, Rule, Schedule};
use crate::error::{Error, Kind};
use crate::tasks::model::time::ceil_millis;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Definition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The zone's offset at the next occurrence, by the rules that gave its time. It shows whether
    /// those rules have changed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utc_offset_s: Option<i32>,
    pub version: u64,
    pub missed: Missed,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overlap: bool,
    /// JSON.
    pub payload: String,
    /// The times of the [runs](super::runs) that may be open. If there are none, the last occurrence may be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<u64>,
    /// During a pause, the next occurrence. The store has the end of time in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_next_ms: Option<u64>,
    /// What a later release has added, which pausing or running its schedule must not lose.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Definition {
    pub fn new(schedule: &Schedule, payload: String) -> Self {
        let (every_ms, cron, zone) = match &schedule.rule {
            Rule::Every(period) => (Some(ceil_millis(*period)), None, None),
            #[cfg(feature = "cron")]
            Rule::Cron(cron) => (
                None,
                Some(cron.expression.clone()),
                Some(cron.zone_name.clone()),
            ),
        };
        Self {
            every_ms,
            cron,
            zone,
            utc_offset_s: None,
            version: schedule.version,
            missed: schedule.missed,
            overlap: schedule.overlap,
            payload,
            runs: Vec::new(),
            paused_next_ms: None,
            unknown: Map::new(),
        }
    }

    /// The message leaves out serde's, which could quote the payload.
    pub fn decode(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|_| {
            Kind::Incompatible.error("a schedule is damaged, or was stored by a later release")
        })
    }

    pub fn encode(&self) -> Arc<str> {
        serde_json::to_string(self)
            .expect("a definition always encodes")
            .into()
    }

    /// Fails if this build cannot work out its occurrences.
    pub fn rule(&self) -> Result<Rule, Error> {
        let schedule = match (self.every_ms, &self.cron, &self.zone) {
            (Some(period_ms), ..) => Schedule::every(Duration::from_millis(period_ms)),
            #[cfg(feature = "cron")]
            (_, Some(expression), Some(zone)) => Schedule::new(Rule::Cron(
                super::cron::Cron::stored(expression, zone)?.into(),
            )),
            #[cfg(not(feature = "cron"))]
            (_, Some(_), _) => {
                return Err(
                    Kind::Incompatible.error("it needs duewheel's `cron` feature, which is off")
                );
            }
            _ => return Err(Kind::Incompatible.error("it was stored by a later release")),
        };
        schedule.check()?;
        Ok(schedule.rule)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.every_ms, &self.cron, &self.zone) == (other.every_ms, &other.cron, &other.zone)
            && (self.version, self.missed) == (other.version, other.missed)
            && self.overlap == other.overlap
            && is_same_json(&self.payload, &other.payload)
    }
}

/// A `HashMap` writes its keys in another order in each process. The bytes are compared too, since
/// parsing rounds a very long number.
fn is_same_json(left: &str, right: &str) -> bool {
    let read = |json: &str| {
        let mut bytes = json.as_bytes().to_vec();
        bytes.sort_unstable();
        Some((bytes, serde_json::from_str::<Value>(json).ok()?))
    };
    left == right || read(left).is_some_and(|left| Some(left) == read(right))
}
