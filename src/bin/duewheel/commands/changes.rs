//! The commands that change a task or a queue. With `--json` each prints the API's answer.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read};

use duewheel::tasks::State;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::arguments::{Add, OnDuplicate};
use crate::client::Client;
use crate::failure::{Kind, Result};
use crate::output::{Output, progress, prompt};

/// Reading stops here, well beyond what `add` takes.
const MOST_PAYLOAD_BYTES: u64 = 4 << 20;

pub struct Changes<'a> {
    pub client: &'a Client,
    pub output: &'a mut Output,
}

#[derive(Serialize)]
struct AddRequest<'a> {
    queue: &'a str,
    id: &'a str,
    payload: &'a RawValue,
    after_ms: Option<u64>,
    at_ms: Option<u64>,
    priority: u8,
    version: u64,
    on_duplicate: OnDuplicate,
    headers: BTreeMap<String, String>,
    create: bool,
}

impl Changes<'_> {
    pub async fn make(&mut self, call: &str, request: &impl Serialize, sentence: String) -> Result {
        self.output
            .report(&self.client.post(call, request).await?, &sentence)
    }

    pub async fn make_many(&mut self, call: &str, request: &Value, verb: &str) -> Result {
        let progress = progress::start(progress::WAITING, "Working");
        let answer = self.client.post(call, request).await?;
        drop(progress);
        self.output.report(
            &answer,
            &format!("{verb} {}.", count_tasks(&answer["count"], "")),
        )
    }

    pub async fn add(&mut self, add: Add, create: bool) -> Result {
        let payload = match add.payload.as_str() {
            "-" => block_in_place(read_standard_input)?,
            _ => add.payload,
        };
        let request = AddRequest {
            queue: &add.task.queue,
            id: &add.task.id,
            payload: parse_payload(&payload)?,
            after_ms: add.after,
            at_ms: add.at,
            priority: add.priority,
            version: add.version,
            on_duplicate: add.on_duplicate,
            headers: BTreeMap::from_iter(add.task_headers),
            create,
        };
        let answer =
            self.client
                .post("add", &request)
                .await
                .map_err(|failure| match failure.kind {
                    Kind::NotFound => failure.advise("To start a new queue, add --create"),
                    _ => failure,
                })?;
        let id = &add.task.id;
        let sentence = match answer["outcome"].as_str().unwrap_or_default() {
            "new" => format!("Added {id:?}."),
            "replaced" => format!("Replaced {id:?}."),
            "duplicate" => format!("Not added: {id:?} is already waiting or due."),
            "already_running" => format!("Not added: {id:?} is already running."),
            "already_done" => format!("Not added: {id:?} is already done or dead."),
            other => other.to_owned(),
        };
        self.output.report(&answer, &sentence)
    }

    pub async fn delete_queue(&mut self, queue: &str, is_confirmed: bool) -> Result {
        if !is_confirmed {
            let _: Value = self.client.get("stats", [("queue", queue)]).await?;
            block_in_place(|| {
                confirm(&format!("remove {queue:?} and all that it holds for good"))
            })?;
        }
        let progress = progress::start(progress::WAITING, "Deleting");
        let answer = self
            .client
            .post("delete-queue", &json!({ "queue": queue }))
            .await?;
        drop(progress);
        self.output.report(&answer, &format!("Deleted {queue:?}."))
    }

    pub async fn purge(&mut self, queue: &str, state: State, is_confirmed: bool) -> Result {
        if !is_confirmed {
            let stats: Value = self.client.get("stats", [("queue", queue)]).await?;
            let tasks = count_tasks(
                &stats["queues"][0]["counts"][state.to_string()],
                &format!("{state} "),
            );
            block_in_place(|| confirm(&format!("remove {tasks} of {queue:?} for good")))?;
        }
        self.make_many(
            "purge",
            &json!({ "queue": queue, "state": state }),
            "Purged",
        )
        .await
    }
}

fn count_tasks(count: &Value, kind: &str) -> String {
    format!(
        "{count} {kind}{}",
        if count == 1 { "task" } else { "tasks" }
    )
}

fn confirm(action: &str) -> Result {
    if !io::stdin().is_terminal() {
        return Err(
            Kind::InvalidInput.failure(format_args!("this would {action}: to confirm, add --yes"))
        );
    }
    prompt(&format!("This will {action}. Go on? [y/N]"));
    let answer = io::stdin()
        .lines()
        .next()
        .and_then(io::Result::ok)
        .unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Kind::Other.failure("nothing was removed")),
    }
}

fn read_standard_input() -> Result<String> {
    let refuse = |why: &dyn std::fmt::Display| {
        Kind::InvalidInput.failure(format_args!("cannot read the payload: {why}"))
    };
    let mut bytes = Vec::new();
    (io::stdin().take(MOST_PAYLOAD_BYTES).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() as u64 == MOST_PAYLOAD_BYTES {
        return Err(refuse(&"it is over the limit of 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| refuse(&"it is not UTF-8"))
}

fn parse_payload(text: &str) -> Result<&RawValue> {
    // Some editors start a file with a byte order mark.
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Kind::InvalidInput.failure(format_args!(
            "the payload is not JSON ({error}): text needs double quotes, as in '\"hello\"'"
        ))
    })
}
