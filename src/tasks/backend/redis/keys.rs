//! The names of one queue's keys, and of the store's own.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::scripts::{
    CHANGE, CHANGE_SCHEDULES, CLAIM, LOOK, READ_SCHEDULES, STATS, STATS_READ_ONLY, Script,
    WRITE_SCHEDULES,
};

/// What is escaped in a prefix or a queue's name. Braces must be, or they would change the hash tag.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b':');

pub(super) struct Keys {
    /// In the order that `prelude.lua` expects. One hash tag keeps them on one Cluster node.
    pub all: Vec<String>,
    pub channel: String,
}

impl Keys {
    /// The last seven are sent only to the scripts that use them, which spares every add and ack.
    pub fn for_script(&self, script: &Script) -> &[String] {
        if *script == LOOK {
            return &self.all[..12];
        }
        let with_all = [
            &CLAIM,
            &CHANGE,
            &READ_SCHEDULES,
            &STATS,
            &STATS_READ_ONLY,
            &WRITE_SCHEDULES,
            &CHANGE_SCHEDULES,
        ];
        match with_all.contains(&script) {
            true => &self.all,
            false => &self.all[..self.all.len().min(9)],
        }
    }

    /// Their hash tag is no queue's, since a name's `*` is escaped.
    pub fn of_workers(prefix: &str) -> Self {
        let key = |part| format!("{}:{{*}}:{part}", utf8_percent_encode(prefix, ESCAPED));
        Self {
            all: vec![key("workers"), key("workers-seen")],
            channel: key("wake"),
        }
    }

    pub fn of(prefix: &str, queue: &str) -> Self {
        let [prefix, tag] = [prefix, queue].map(|text| utf8_percent_encode(text, ESCAPED));
        let key = |part| format!("{prefix}:{{{tag}}}:{part}");
        Self {
            all: [
                "meta",
                "tasks",
                "pending",
                "leased",
                "done",
                "dead",
                "upgrade",
                "group-members",
                "group-alarms",
                "group-turns",
                "group-reopenings",
                "schedule-times",
                "schedules",
                "schedule-names",
                "claim-log",
                "groups",
            ]
            .map(key)
            .into(),
            channel: key("wake"),
        }
    }
}

/// A pattern for `SCAN` that matches the keys of every queue. Escaping leaves no wildcard in the prefix.
pub(super) fn pattern(prefix: &str) -> String {
    format!("{}:{{*}}:*", utf8_percent_encode(prefix, ESCAPED))
}

/// The ACL rules that cover every key and channel.
pub(super) fn acl_rules(prefix: &str) -> String {
    format!("~{0}:* &{0}:*", utf8_percent_encode(prefix, ESCAPED))
}

/// The queue's name and the part, from a key that matches [`pattern`].
pub(super) fn split(key: &str) -> Option<(String, &str)> {
    let (tag, part) = key.split_once('{')?.1.split_once("}:")?;
    let name = percent_decode_str(tag).decode_utf8().ok()?;
    let is_ours = utf8_percent_encode(&name, ESCAPED).to_string() == tag;
    is_ours.then(|| (name.into_owned(), part))
}
