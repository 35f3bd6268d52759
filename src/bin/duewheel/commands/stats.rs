//! `queues` and `stats`.

use serde::Deserialize;
use serde_json::Value;

use crate::client::Client;
use crate::failure::{Failure, Result, report_missing};
use crate::output::{Output, Table, note, progress};
use crate::times::{show_length, show_time};

const STATES: [&str; 5] = ["waiting", "due", "leased", "done", "dead"];

#[derive(Deserialize)]
pub struct Listing<T> {
    pub queues: Vec<T>,
    /// The shards of a Redis Cluster that did not answer, and whose queues are missing.
    #[serde(default)]
    pub unreachable: Vec<Failure>,
}

pub async fn names(client: &Client, output: &mut Output) -> Result {
    let Listing::<String> {
        queues,
        unreachable,
    } = client.get("queues", ()).await?;
    match output.is_json {
        true => output.json(&queues)?,
        false if queues.is_empty() && unreachable.is_empty() => note("The store has no queues."),
        false => queues.iter().try_for_each(|name| output.line(name))?,
    }
    report_missing(unreachable)
}

pub async fn stats(client: &Client, queue: Option<String>, output: &mut Output) -> Result {
    let progress = progress::start(progress::WAITING, "Counting");
    let Listing::<Value> {
        queues: all,
        unreachable,
    } = client.get("stats", [("queue", &queue)]).await?;
    drop(progress);
    match (output.is_json, queue) {
        (true, Some(_)) => output.json(&all.first())?,
        (true, None) => output.json(&all)?,
        (false, _) => {
            let mut table = Table::new(&[
                "QUEUE", "STATE", "WAITING", "DUE", "LEASED", "DONE", "DEAD", "LAG", "NEXT DUE",
            ]);
            all.iter().for_each(|stats| table.add(&row(stats)));
            output.table(&mut table)?;
        }
    }
    let mut failures = all
        .iter()
        .filter_map(|stats| serde_json::from_value::<Failure>(stats["error"].clone()).ok());
    report_missing(unreachable.into_iter().chain(failures.next()))
}

fn row(stats: &Value) -> Vec<String> {
    let condition = match stats {
        _ if !stats["error"].is_null() => "unreadable",
        _ if stats["copying"] == true => "copying",
        _ if stats["paused"] == true => "paused",
        _ => "active",
    };
    let count = |state: &str| {
        let count = stats["counts"][state].as_u64()?;
        Some(format!(
            "{}{count}",
            if stats["estimated"] == true && count > 10_000 {
                "~"
            } else {
                ""
            }
        ))
    };
    let names = [stats["name"].as_str(), Some(condition)].map(|text| text.map(str::to_owned));
    let times = [
        stats["lag_ms"].as_u64().map(show_length),
        stats["next_due_ms"].as_u64().map(show_time),
    ];
    let cells = names.into_iter().chain(STATES.map(count)).chain(times);
    cells
        .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
        .collect()
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
