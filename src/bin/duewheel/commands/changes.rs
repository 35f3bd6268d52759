//! The commands that change a task or a queue. With `--json` each prints the API's answer.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use duewheel::admin::wire::{
    Add, AddOutcome, Changed, Millis, Overview, Pause, Postpone, QueueName, ScheduleName,
    StatsQuery, TaskId,
};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::task::block_in_place;

use crate::arguments;
use crate::client::Client;
use crate::failure::{Kind, Result};
use crate::output::{Output, progress, prompt};
use crate::times::{parse_delay, show_length};

/// Reading stops here, well beyond what `add` takes.
const MOST_PAYLOAD_BYTES: u64 = 4 << 20;

pub struct Changes<'a> {
    pub client: &'a Client,
    pub output: &'a mut Output,
}

impl Changes<'_> {
    pub async fn add(&mut self, add: arguments::Add, create: bool) -> Result {
        let payload = match add.payload.as_str() {
            "-" => block_in_place(read_standard_input)?,
            _ => add.payload,
        };
        let request = Add {
            queue: add.task.queue,
            id: add.task.id,
            payload: parse_payload(&payload)?,
            after_ms: add.after.map(Millis),
            at_ms: add.at.map(Millis),
            group: add.group,
            priority: add.priority,
            version: add.version,
            on_duplicate: add.on_duplicate.into(),
            headers: BTreeMap::from_iter(add.task_headers),
            create,
        };
        let answer = self.client.post::<Changed<AddOutcome>>("add", &request);
        let answer = answer.await.map_err(|failure| match failure.kind {
            Kind::NotFound => failure.advise("To start a new queue, add --create"),
            _ => failure,
        })?;
        let id = request.id;
        let sentence = match &answer.known.outcome {
            AddOutcome::New => format!("Added {id:?}."),
            AddOutcome::Replaced => format!("Replaced {id:?}."),
            AddOutcome::Duplicate => format!("Not added: {id:?} is already waiting or due."),
            AddOutcome::AlreadyRunning => format!("Not added: {id:?} is already running."),
            AddOutcome::AlreadyDone => format!("Not added: {id:?} is already done or dead."),
            AddOutcome::Unknown(name) => name.clone(),
        };
        self.output.report(&answer, &sentence)
    }

    pub async fn one_task(&mut self, call: &str, task: TaskId, verb: &str) -> Result {
        let sentence = format!("{verb} {:?}.", task.id);
        self.make(call, task, sentence).await
    }

    pub async fn postpone(&mut self, TaskId { queue, id }: TaskId, delay: &str) -> Result {
        let ms = parse_delay(delay).map_err(|why| Kind::InvalidInput.failure(why))?;
        let (by_ms, length) = (Millis(ms), show_length(Duration::from_millis(ms)));
        let sentence = format!("Postponed {id:?} by {length}.");
        self.make("postpone", Postpone { queue, id, by_ms }, sentence)
            .await
    }

    pub async fn run_now(&mut self, task: TaskId) -> Result {
        let sentence = format!("{:?} is due.", task.id);
        self.make("run-now", task, sentence).await
    }

    pub async fn pause_schedule(&mut self, schedule: ScheduleName) -> Result {
        let sentence = format!(
            "Paused {:?}. It stays paused through restarts.",
            schedule.name
        );
        self.make("pause-schedule", schedule, sentence).await
    }

    pub async fn resume_schedule(&mut self, schedule: ScheduleName) -> Result {
        let sentence = format!("Resumed {:?}.", schedule.name);
        self.make("resume-schedule", schedule, sentence).await
    }

    pub async fn unschedule(&mut self, schedule: ScheduleName) -> Result {
        let sentence = format!(
            "Removed {:?}. An instance that schedules it at start-up will bring it back, unlike after pause-schedule.",
            schedule.name
        );
        self.make("unschedule", schedule, sentence).await
    }

    pub async fn pause(&mut self, queue: String, create: bool) -> Result {
        let sentence = format!("Paused {queue:?}. Running tasks go on, and no more start.");
        self.make("pause", Pause { queue, create }, sentence).await
    }

    pub async fn resume(&mut self, queue: String) -> Result {
        let sentence = format!("Resumed {queue:?}.");
        self.make("resume", QueueName { queue }, sentence).await
    }

    pub async fn delete_queue(&mut self, queue: String, is_confirmed: bool) -> Result {
        if !is_confirmed {
            self.look_up(&queue).await?;
            block_in_place(|| {
                confirm(&format!("remove {queue:?} and all that it holds for good"))
            })?;
        }
        let (sentence, request) = (format!("Deleted {queue:?}."), QueueName { queue });
        let progress = progress::start(progress::WAITING, "Deleting");
        let answer = self
            .client
            .post::<Changed>("delete-queue", &request)
            .await?;
        drop(progress);
        self.output.report(&answer, &sentence)
    }

    async fn look_up(&self, queue: &str) -> Result<Overview> {
        let query = StatsQuery {
            queue: Some(queue.to_owned()),
            cached: false,
        };
        self.client.get("stats", query).await
    }

    /// Requires only an outcome. The change has been made, and the answer may hold the last copy of a task.
    async fn make(&mut self, call: &str, request: impl Serialize, sentence: String) -> Result {
        let answer = self.client.post::<Changed>(call, &request).await?;
        self.output.report(&answer, &sentence)
    }
}

pub fn confirm(action: &str) -> Result {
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

fn parse_payload(text: &str) -> Result<Box<RawValue>> {
    // Some editors start a file with a byte order mark.
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Kind::InvalidInput.failure(format_args!(
            "the payload is not JSON ({error}): text needs double quotes, as in '\"hello\"'"
        ))
    })
}
