//! The Lua scripts, one for each call. Each but `LOOK` and those for workers is a header, the five shared files that `source!` names,
//! and then its own.

use std::sync::LazyLock;

pub(super) struct Script {
    pub source: &'static str,
    pub hash: LazyLock<String>,
    /// For a script that only looks: the same, for a server that takes no writes. It cannot end
    /// expired leases or free done ids as it goes.
    pub read_only: Option<&'static Script>,
    /// Whether its answer must be on the replicas, if the URL asks for that.
    pub is_write: bool,
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// With a `#!lua` header, a replica or a full server refuses a script before it starts rather
/// than halfway through. Only adding is refused when full, so that the queue can be drained.
macro_rules! header {
    (add) => {
        "#!lua\nlocal IS_UPGRADE, IS_READ_ONLY\n"
    };
    (change) => {
        "#!lua flags=allow-oom\nlocal IS_UPGRADE, IS_READ_ONLY\n"
    };
    (upgrade) => {
        "#!lua flags=allow-oom\nlocal IS_UPGRADE, IS_READ_ONLY = true\n"
    };
    (read_only) => {
        "#!lua flags=no-writes\nlocal IS_UPGRADE, IS_READ_ONLY = false, true\n"
    };
}

macro_rules! source {
    ($header:ident, $($file:literal),+) => {
        source!(@join $header, "prelude", "layout", "storage", "rules", "records", $($file),+)
    };
    (@join $header:ident, $($file:literal),+) => {
        concat!(header!($header), $(include_str!(concat!("lua/", $file, ".lua"))),+)
    };
}

macro_rules! script {
    ($name:ident, $is_write:literal, $read_only:expr, $source:expr) => {
        pub(super) static $name: Script = Script {
            source: $source,
            hash: LazyLock::new(|| redis::Script::new($name.source).get_hash().to_owned()),
            read_only: $read_only,
            is_write: $is_write,
        };
    };
}

macro_rules! writing_scripts {
    ($($name:ident, $header:ident: $($file:literal),+;)+) => {
        $(script!($name, true, None, source!($header, $($file),+));)+
    };
}

macro_rules! looking_scripts {
    ($($name:ident, $twin:ident: $($file:literal),+;)+) => {$(
        script!($name, false, Some(&$twin), source!(change, $($file),+));
        script!($twin, false, None, source!(read_only, $($file),+));
    )+};
}

writing_scripts! {
    ADD, add: "adding", "add";
    CANCEL, change: "cancel";
    REMOVE, change: "views", "remove";
    REMOVE_GROUP, change: "views", "members", "remove_group";
    WITHDRAW, change: "withdraw";
    RESCHEDULE, change: "reschedule";
    POSTPONE, change: "postpone";
    SET_PRIORITY, change: "set_priority";
    REVIVE, change: "revive";
    RENEW, change: "leases", "renew";
    ACK, change: "leases", "ack";
    RETRY, change: "leases", "retry";
    BURY, change: "leases", "bury";
    SNOOZE, change: "leases", "snooze";
    UPGRADE, upgrade: "upgrade";
    CHANGE, change: "change";
    BULK, change: "views", "pages", "bulk";
    CLEAR, change: "clear";
    IMPORT, add: "import";
    WRITE_SCHEDULES, add: "adding", "write_schedules";
    CHANGE_SCHEDULES, change: "adding", "write_schedules";
}

// Lua makes each function anew in each run, so those for groups are inside one that most claims never call.
script!(
    CLAIM,
    true,
    None,
    concat!(
        source!(change, "views", "rate"),
        "local function load_turns()\n",
        include_str!("lua/members.lua"),
        include_str!("lua/groups.lua"),
        include_str!("lua/turns.lua"),
        "end\n",
        include_str!("lua/claim.lua")
    )
);

// It does not wait for replicas, since a claim that they did not confirm is a reason to run it.
script!(
    RELEASE_CLAIM,
    false,
    None,
    source!(change, "leases", "views", "pages", "release_claim")
);

script!(
    READ_SCHEDULES,
    false,
    None,
    source!(read_only, "read_schedules")
);
// It only reads, but its header has it refused wherever a claim would be.
script!(
    LOOK,
    false,
    None,
    concat!(header!(change), include_str!("lua/look.lua"))
);
// Neither waits for replicas, since the next report replaces one that was lost.
script!(
    REPORT_WORKERS,
    false,
    None,
    concat!(header!(change), include_str!("lua/report_workers.lua"))
);
script!(
    WORKER_REPORTS,
    false,
    None,
    concat!(header!(read_only), include_str!("lua/worker_reports.lua"))
);
script!(INFO, false, None, source!(read_only, "info"));
script!(
    EXPORT,
    false,
    None,
    source!(read_only, "views", "pages", "export")
);

looking_scripts! {
    HOLDS, HOLDS_READ_ONLY: "leases", "holds";
    STATUS, STATUS_READ_ONLY: "views", "status";
    STATS, STATS_READ_ONLY: "views", "stats";
    BACKLOGS, BACKLOGS_READ_ONLY: "views", "members", "backlogs";
    COUNT, COUNT_READ_ONLY: "views", "pages", "bulk";
    LIST, LIST_READ_ONLY: "views", "pages", "list";
}
