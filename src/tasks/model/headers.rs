//! A task's headers, and their limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Kind};

const MAX_COUNT: usize = 32;
/// Of all the names and values together.
const MAX_BYTES: usize = 8 << 10;

/// One pointer wide, since most tasks have none. The map is never empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headers(Option<Arc<BTreeMap<String, String>>>);

impl Headers {
    pub fn new(map: BTreeMap<String, String>) -> Self {
        Self((!map.is_empty()).then(|| Arc::new(map)))
    }

    /// The message quotes no header, since one may hold a secret.
    pub fn check(&self) -> Result<(), Error> {
        let Some(map) = &self.0 else {
            return Ok(());
        };
        let (count, bytes) = (map.len(), self.bytes());
        let message = if map.contains_key("") {
            "a header's name must not be empty".to_owned()
        } else if count > MAX_COUNT {
            format!("a task can have {MAX_COUNT} headers, and this one has {count}")
        } else if bytes > MAX_BYTES {
            format!("a task's headers can be {MAX_BYTES} bytes in all, and these are {bytes}")
        } else {
            return Ok(());
        };
        Err(Kind::InvalidInput.error(message))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(name).map(String::as_str)
    }

    /// Of all the names and values together.
    pub fn bytes(&self) -> usize {
        let pairs = self.0.iter().flat_map(|map| map.iter());
        pairs.map(|(name, value)| name.len() + value.len()).sum()
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.0.as_deref().cloned().unwrap_or_default()
    }
}

/// The durable stores keep headers as the text of a JSON object, or as nothing.
#[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
impl Headers {
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn to_json(&self) -> Option<String> {
        let encode = |map| serde_json::to_string(map).expect("text always encodes");
        self.0.as_deref().map(encode)
    }

    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(Self::new)
    }
}
