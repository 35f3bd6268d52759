//! Refuses, when a store is opened, a server that would take tasks and then not run or not keep them.

use redis::{InfoDict, cmd};
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::pool::Pool;
use super::settings::Settings;
use super::shards;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::Opening;

/// Tries what every script relies on: the clock, and a C `long` that can hold a time. `INFO` would
/// tell only the second, and some hosts hide it.
const PROBE: &str = "#!lua flags=no-writes\nredis.call('TIME') return 8 * struct.size('l')";

/// A shard that is down is passed over, or it would stop the queues on all the others.
pub(super) async fn vet(
    connection: Connection,
    settings: &Settings,
    opening: Opening,
) -> Result<(), Error> {
    // A tool must be able to look at any server, and to copy the tasks off it.
    let must_keep_tasks = opening == Opening::CreateOrUpgrade && !settings.accepts_any_persistence;
    let vet_primary = |mut connection| async move {
        // This goes first, since a server that is loading its AOF reports that it has none.
        check_scripts(&mut connection, settings).await?;
        if must_keep_tasks {
            check_persistence(&mut connection, settings).await?;
        }
        Ok(())
    };
    let vetted = shards::ask_each(connection, settings, &Pool::default(), vet_primary).await?;
    for error in vetted.unreachable {
        tracing::warn!(%error, "could not check a shard's settings");
    }
    Ok(())
}

/// Waits, as any call does, for a server that is loading its data or running a long script.
async fn check_scripts(connection: &mut Connection, settings: &Settings) -> Result<(), Error> {
    let deadline = Instant::now() + settings.timeout;
    let mut refusals = 0;
    let bits: u32 = loop {
        match connection.ask(cmd("EVAL").arg((PROBE, 0))).await {
            Ok(bits) => break bits,
            Err(error) if !error.is_unavailable() => {
                let need = "duewheel needs Lua scripts that can call TIME";
                return Err(error.kind().because(need, error));
            }
            Err(error) if connection.is_broken() || Instant::now() >= deadline => {
                return Err(error);
            }
            Err(_) => refusals += 1,
        }
        sleep(Backoff::OUTAGE.after(refusals)).await;
    };
    if bits < 64 {
        return Err(Kind::Incompatible.error(format!(
            "Redis at {} has {bits}-bit integers, too small for a time: duewheel needs a 64-bit build",
            connection.address
        )));
    }
    Ok(())
}

/// It reads `INFO`, since managed servers forbid `CONFIG`. A server that does not tell is refused too.
async fn check_persistence(connection: &mut Connection, settings: &Settings) -> Result<(), Error> {
    let info = match connection.ask(&cmd("INFO")).await {
        Ok(info) => info,
        Err(error) if error.is_unavailable() => return Err(error),
        Err(_) => InfoDict::new(""),
    };
    let fact = |name| info.get::<String>(name);
    let mut risks = Vec::new();
    match fact("aof_enabled").as_deref() {
        _ if settings.replicas > 0 => {}
        Some("1") => {}
        Some(_) => risks.push("a restart would lose them (set `appendonly yes`)"),
        None => risks.push("it does not show `appendonly yes` (allow INFO)"),
    }
    match fact("maxmemory_policy") {
        _ if fact("maxmemory").is_some_and(|limit| limit == "0") => {}
        // The `volatile-*` policies evict only keys with a time to live, and ours have none.
        Some(policy) if !policy.starts_with("allkeys") => {}
        Some(_) => risks.push("it evicts them when full (set `maxmemory-policy noeviction`)"),
        None => risks.push("it does not show `maxmemory-policy noeviction` (allow INFO)"),
    }
    if risks.is_empty() {
        return Ok(());
    }
    Err(Kind::Incompatible.error(format!(
        "Redis at {} may not keep tasks: {}. Change the server, or accept the risk with `?persistence=any` in the URL",
        connection.address,
        risks.join(", and ")
    )))
}
