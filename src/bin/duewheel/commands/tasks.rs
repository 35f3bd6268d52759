//! `list` and `show`.

use duewheel::tasks::State;
use serde_json::{Value, json};

use super::stats::items;
use crate::arguments::{List, TaskId};
use crate::client::Client;
use crate::failure::Result;
use crate::output::{Array, Output, Table, note};
use crate::times::{show_length, show_time};

const STATES: [State; 5] = [
    State::Waiting,
    State::Due,
    State::Leased,
    State::Done,
    State::Dead,
];
/// The most that the API gives at once.
const PAGE: u64 = 250;
/// `show` has the whole of a longer error.
const ERROR_CHARACTERS: usize = 60;

/// Prints each page as it comes, so that any number of tasks takes little memory.
pub async fn list(client: &Client, list: List, output: &mut Output) -> Result {
    let mut table = Table::new(&[
        "ID",
        "STATE",
        "DUE",
        "PRIORITY",
        "VERSION",
        "ATTEMPTS",
        "LAST ERROR",
    ]);
    let mut array = Array::default();
    let (limit, mut count) = (list.limit.unwrap_or(u64::MAX), 0);
    for state in STATES
        .into_iter()
        .filter(|state| list.states.is_empty() || list.states.contains(state))
    {
        let mut cursor = Value::Null;
        while count < limit && !output.is_closed() {
            let query = [
                ("queue", json!(list.queue)),
                ("state", json!(state)),
                ("limit", json!(PAGE.min(limit - count))),
                ("brief", json!(!output.is_json)),
                ("cursor", cursor),
            ];
            let query = Vec::from_iter(query.into_iter().filter(|(_, value)| !value.is_null()));
            let mut page: Value = client.get("tasks", query).await?;
            let tasks = items(&page["tasks"]);
            count += tasks.len() as u64;
            if output.is_json {
                array.print(tasks, output)?;
            } else if !tasks.is_empty() {
                tasks.iter().for_each(|task| table.add(&row(task)));
                output.table(&mut table)?;
            }
            cursor = page["next"].take();
            if cursor.is_null() {
                break;
            }
        }
    }
    match (output.is_json, count) {
        (true, _) => array.end(output)?,
        (false, 0) => note("No tasks."),
        (false, _) => {}
    }
    Ok(())
}

fn row(task: &Value) -> Vec<String> {
    let error = text(&task["last_error"]);
    let mut short = String::from_iter(error.chars().take(ERROR_CHARACTERS));
    short.extend((short.len() < error.len()).then_some('…'));
    let [id, state, priority, version, attempts] =
        ["id", "state", "priority", "version", "attempts"].map(|name| text(&task[name]));
    vec![
        id,
        state,
        time(&task["due_ms"]),
        priority,
        version,
        attempts,
        short,
    ]
}

pub async fn show(client: &Client, id: &TaskId, output: &mut Output) -> Result {
    let task: Value = client.get("task", id).await?;
    if output.is_json {
        return output.json(&task);
    }
    describe(&task, output)?;
    if !task["successor"].is_null() {
        output.line("")?;
        output.line("When the lease ends, this successor takes over:")?;
        describe(&task["successor"], output)?;
    }
    Ok(())
}

fn describe(task: &Value, output: &mut Output) -> Result {
    let remaining = task["remaining_ms"].as_u64().filter(|&ms| ms > 0);
    let remaining = remaining
        .map(|ms| format!(", in {}", show_length(ms)))
        .unwrap_or_default();
    let mut facts = vec![
        ("Id", text(&task["id"])),
        ("State", text(&task["state"])),
        ("Due", time(&task["due_ms"]) + &remaining),
        ("Lease ends", time(&task["leased_until_ms"])),
        ("Ended", time(&task["ended_ms"])),
        ("Attempts", text(&task["attempts"])),
        ("Priority", text(&task["priority"])),
        ("Version", text(&task["version"])),
        ("Last error", text(&task["last_error"])),
    ];
    let headers = task["headers"].as_object().into_iter().flatten();
    facts.extend(headers.map(|(name, value)| ("Header", format!("{name}: {}", text(value)))));
    facts.push(("Payload", text(&task["payload"])));
    let mut facts = facts.iter().filter(|(_, fact)| !fact.is_empty());
    facts.try_for_each(|(name, fact)| output.line(&format!("{name:<12}{fact}")))
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn time(ms: &Value) -> String {
    ms.as_u64().map(show_time).unwrap_or_default()
}
