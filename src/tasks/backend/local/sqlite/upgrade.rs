//! Upgrades a file from format 1, which release 0.1.0 wrote.

use super::{claim_log, listings, schedules};

/// The statements, for one transaction. They rewrite no task: a new column has a default, which
/// SQLite gives for the rows that are there. `ended_ms` counts only in a done or dead row.
pub(super) fn from_format_1(now_ms: u64) -> String {
    format!(
        "ALTER TABLE tasks ADD COLUMN keep_dead_ms INTEGER DEFAULT -1;
         ALTER TABLE tasks ADD COLUMN ended_ms INTEGER DEFAULT {now_ms};
         ALTER TABLE tasks ADD COLUMN headers TEXT;
         {}
         INSERT INTO queues (name) SELECT DISTINCT queue FROM tasks;",
        [listings::SCHEMA, schedules::SCHEMA, claim_log::SCHEMA].concat()
    )
}
