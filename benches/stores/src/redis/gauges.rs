//! What the server says of itself.

use anyhow::{Context, Result};
use duewheel_support::redis_server::Redis;
use redis::{InfoDict, Value};

pub fn version(server: &Redis) -> Result<String> {
    let info: InfoDict = server.ask("INFO server");
    let named = |name, field| Some(format!("{name} {}", info.get::<String>(field)?));
    let version = named("Valkey", "valkey_version").or_else(|| named("Redis", "redis_version"));
    version.context("INFO has no version")
}

pub fn used_bytes(server: &Redis) -> Result<f64> {
    let info: InfoDict = server.ask("INFO memory");
    info.get("used_memory").context("INFO has no used_memory")
}

pub fn cpu_seconds(server: &Redis) -> Result<f64> {
    let info: InfoDict = server.ask("INFO cpu");
    let parts = ["used_cpu_user", "used_cpu_sys"].map(|name| info.get::<f64>(name));
    parts
        .into_iter()
        .sum::<Option<f64>>()
        .context("INFO has no CPU times")
}

/// Runs `workload`, and gives the milliseconds of the longest command in that time.
pub async fn with_longest_script<T>(
    server: &Redis,
    workload: impl Future<Output = Result<T>>,
) -> Result<(T, f64)> {
    // Reset while the log is off, or it records the time that freeing its old entries takes.
    server.ask::<()>("SLOWLOG RESET");
    server.ask::<()>("CONFIG SET slowlog-log-slower-than 500 slowlog-max-len 1000000");
    let outcome = workload.await?;
    let entries: Vec<Vec<Value>> = server.ask("SLOWLOG GET -1");
    server.ask::<()>("CONFIG SET slowlog-log-slower-than -1");
    let lengths = entries.iter().filter_map(|entry| match entry[..] {
        [_, _, Value::Int(micros), ..] => Some(micros),
        _ => None,
    });
    let longest = lengths.max().context("no script reached the slow log")?;
    Ok((outcome, longest as f64 / 1e3))
}
