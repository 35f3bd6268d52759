//! The names of one queue's keys.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What is escaped in a prefix or a queue's name. Braces must be, or they would change the hash tag.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b':');

pub(super) struct Keys {
    /// In the order that `prelude.lua` expects. One hash tag keeps them on one Cluster node.
    pub all: [String; 7],
    pub channel: String,
}

impl Keys {
    pub fn of(prefix: &str, queue: &str) -> Self {
        let [prefix, tag] = [prefix, queue].map(|text| utf8_percent_encode(text, ESCAPED));
        let key = |part| format!("{prefix}:{{{tag}}}:{part}");
        Self {
            all: [
                "meta", "tasks", "pending", "leased", "done", "dead", "upgrade",
            ]
            .map(key),
            channel: key("wake"),
        }
    }
}
