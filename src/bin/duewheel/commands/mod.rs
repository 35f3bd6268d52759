//! The commands that work alike on a store and on an admin.

mod backup;
mod changes;
mod schedules;
mod stats;
mod tasks;

use serde_json::json;

use crate::arguments::Call;
use crate::client::Client;
use crate::failure::{Kind, Result};
use crate::output::Output;
use crate::times::{parse_delay, show_length};
use changes::Changes;

/// With `may_create`, adding to a queue or pausing it may start a new one.
pub async fn run(call: Call, client: &Client, may_create: bool, output: &mut Output) -> Result {
    let mut changes = Changes { client, output };
    match call {
        Call::Queues => stats::names(client, output).await,
        Call::Stats { queue } => stats::stats(client, queue, output).await,
        Call::List(list) => tasks::list(client, list, output).await,
        Call::Show(task) => tasks::show(client, &task, output).await,
        Call::Schedules { queue } => schedules::list(client, queue, output).await,
        Call::RunSchedule(schedule) => schedules::run(client, &schedule, output).await,
        Call::Unschedule(schedule) => {
            let sentence = format!(
                "Removed {:?}. An instance that schedules it at start-up will bring it back.",
                schedule.name
            );
            changes.make("unschedule", &schedule, sentence).await
        }
        Call::Backup { file } => backup::run(client, &file, output).await,
        Call::Add(add) => changes.add(add, may_create).await,
        Call::Cancel(task) => {
            changes
                .make("cancel", &task, format!("Cancelled {:?}.", task.id))
                .await
        }
        Call::Remove(task) => {
            changes
                .make("remove", &task, format!("Removed {:?}.", task.id))
                .await
        }
        Call::Postpone { task, delay } => {
            let by_ms =
                parse_delay(&delay.join(" ")).map_err(|why| Kind::InvalidInput.failure(why))?;
            let request = json!({ "queue": task.queue, "id": task.id, "by_ms": by_ms });
            changes
                .make(
                    "postpone",
                    &request,
                    format!("Postponed {:?} by {}.", task.id, show_length(by_ms)),
                )
                .await
        }
        Call::Revive {
            queue,
            id: Some(id),
            ..
        } => {
            changes
                .make(
                    "revive",
                    &json!({ "queue": queue, "id": id }),
                    format!("Revived {id:?}."),
                )
                .await
        }
        Call::Revive {
            queue, id: None, ..
        } => {
            changes
                .make_many("revive-all", &json!({ "queue": queue }), "Revived")
                .await
        }
        Call::Purge { queue, state, yes } => changes.purge(&queue, state, yes).await,
        Call::DeleteQueue { queue, yes } => changes.delete_queue(&queue, yes).await,
        Call::Pause { queue } => {
            let request = json!({ "queue": queue, "create": may_create });
            changes
                .make(
                    "pause",
                    &request,
                    format!("Paused {queue:?}. Running tasks go on, and no more start."),
                )
                .await
        }
        Call::Resume { queue } => {
            changes
                .make(
                    "resume",
                    &json!({ "queue": queue }),
                    format!("Resumed {queue:?}."),
                )
                .await
        }
    }
}
