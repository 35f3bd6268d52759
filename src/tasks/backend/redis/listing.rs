//! Finds a store's queues by scanning its keys.
//!
//! A key that listed them could not change together with a queue, since a Cluster keeps it on another
//! node. It would also lack the queues that are still in format 1.

use std::collections::BTreeSet;

use redis::{Pipeline, Value, cmd};

use super::connection::Connection;
use super::keys;
use super::pool::Pool;
use super::replies::parse;
use super::settings::Settings;
use super::shards;
use crate::error::Error;
use crate::tasks::backend::{MAX_NAME_BYTES, QueueNames};

/// About a millisecond of the server's time.
const KEYS_PER_STEP: usize = 2_000;

pub(super) async fn queues(
    connection: Connection,
    settings: &Settings,
    pool: &Pool,
) -> Result<QueueNames, Error> {
    let scan = |connection| scan(connection, &settings.prefix);
    let found = shards::ask_each(connection, settings, pool, scan).await?;
    // A queue whose slot is moving can be on two shards.
    let names = BTreeSet::from_iter(found.answers.into_iter().flatten());
    Ok(QueueNames {
        names: Vec::from_iter(names),
        unreachable: found.unreachable,
    })
}

async fn scan(mut connection: Connection, prefix: &str) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    let (pattern, mut cursor) = (keys::pattern(prefix), 0_u64);
    loop {
        let mut step = cmd("SCAN");
        step.arg((
            cursor,
            "MATCH",
            &pattern,
            "COUNT",
            KEYS_PER_STEP,
            "TYPE",
            "hash",
        ));
        let found: Vec<Vec<u8>>;
        (cursor, found) = connection.ask(&step).await?;
        let (mut with_meta, mut reads) = (Vec::new(), Pipeline::new());
        for key in found.iter().filter_map(|key| str::from_utf8(key).ok()) {
            match keys::split(key).filter(|(name, _)| (1..=MAX_NAME_BYTES).contains(&name.len())) {
                Some((name, "tasks" | "schedules")) => _ = names.insert(name),
                Some((name, "meta")) => {
                    reads.cmd("HGET").arg((key, "listed"));
                    with_meta.push(name);
                }
                _ => {}
            }
        }
        if !with_meta.is_empty() {
            // Format 1 has no such field, and a queue that has just moved gives an error. Both are listed.
            let is_listed = |flag: Value| !parse::<String>(flag).is_ok_and(|flag| flag == "0");
            let flags = connection.send(&reads).await?.into_iter().map(is_listed);
            names.extend(
                with_meta
                    .into_iter()
                    .zip(flags)
                    .filter_map(|(name, is)| is.then_some(name)),
            );
        }
        if cursor == 0 {
            return Ok(names);
        }
    }
}
