//! Upgrades a file from an older format.

use super::{claim_log, listings, schedules};

/// The statements, for one transaction. They rewrite no task: a new column has a default, which
/// SQLite gives for the rows that are there. `ended_ms` counts only in a done or dead row.
pub(super) fn from_format(format: i32, now_ms: u64) -> String {
    let older = match format {
        1 => format!(
            "ALTER TABLE tasks ADD COLUMN keep_dead_ms INTEGER DEFAULT -1;
             ALTER TABLE tasks ADD COLUMN ended_ms INTEGER DEFAULT {now_ms};
             ALTER TABLE tasks ADD COLUMN headers TEXT;
             {}
             INSERT INTO queues (name) SELECT DISTINCT queue FROM tasks;",
            [listings::SCHEMA, schedules::SCHEMA, claim_log::SCHEMA].concat()
        ),
        _ => "ALTER TABLE queues DROP COLUMN reserved_arrival;
              ALTER TABLE queues ADD COLUMN scheduled_ms INTEGER NOT NULL DEFAULT 0;"
            .to_owned(),
    };
    format!(
        "{older}
         ALTER TABLE tasks ADD COLUMN expiries INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE tasks ADD COLUMN leased_ms INTEGER DEFAULT 0;"
    )
}
