//! The Lua scripts, one for each transition. Each is a header, the shared files `prelude.lua`,
//! `rules.lua` and `records.lua`, and then its own.

use std::sync::LazyLock;

pub(super) struct Script {
    pub source: &'static str,
    pub hash: LazyLock<String>,
    /// Whether its answer must be on the replicas, if the URL asks for that.
    pub is_write: bool,
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// With a `#!lua` header, a replica or a full server refuses a script before it starts rather
/// than halfway through. Only `add` is refused when full, so that the queue can be drained.
macro_rules! scripts {
    ($($name:ident, $is_write:literal: $header:literal $(+ $file:literal)*;)*) => {$(
        pub(super) static $name: Script = Script {
            source: concat!(
                $header, "\n", include_str!("lua/prelude.lua"), include_str!("lua/rules.lua"),
                include_str!("lua/records.lua"),
                $(include_str!(concat!("lua/", $file, ".lua"))),*
            ),
            hash: LazyLock::new(|| redis::Script::new($name.source).get_hash().to_owned()),
            is_write: $is_write,
        };
    )*};
}

scripts! {
    ADD, true: "#!lua" + "add";
    CLAIM, true: "#!lua flags=allow-oom" + "views" + "claim";
    CANCEL, true: "#!lua flags=allow-oom" + "cancel";
    REMOVE, true: "#!lua flags=allow-oom" + "views" + "remove";
    RESCHEDULE, true: "#!lua flags=allow-oom" + "reschedule";
    POSTPONE, true: "#!lua flags=allow-oom" + "postpone";
    SET_PRIORITY, true: "#!lua flags=allow-oom" + "set_priority";
    REVIVE, true: "#!lua flags=allow-oom" + "revive";
    RENEW, true: "#!lua flags=allow-oom" + "leases" + "renew";
    ACK, true: "#!lua flags=allow-oom" + "leases" + "ack";
    RETRY, true: "#!lua flags=allow-oom" + "leases" + "retry";
    BURY, true: "#!lua flags=allow-oom" + "leases" + "bury";
    SNOOZE, true: "#!lua flags=allow-oom" + "leases" + "snooze";
    RELEASE_CLAIM, true: "#!lua flags=allow-oom" + "leases" + "release_claim";
    HOLDS, false: "#!lua flags=allow-oom" + "leases" + "holds";
    STATUS, false: "#!lua flags=allow-oom" + "views" + "status";
    COUNTS, false: "#!lua flags=allow-oom" + "views" + "counts";
    LIST, false: "#!lua flags=allow-oom" + "views" + "list";
}
