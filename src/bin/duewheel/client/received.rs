//! A reply, or an item of one, that `--json` prints.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// It serializes as what was received, so that a script also gets the fields of a later release.
pub struct Received<T> {
    pub known: T,
    pub json: Map<String, Value>,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Received<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = Map::deserialize(from)?;
        let known = serde_json::from_value(json.clone().into()).map_err(Error::custom)?;
        Ok(Self { known, json })
    }
}

impl<T> Serialize for Received<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(to)
    }
}
