//! The commands that work alike on a store and on an admin.

mod backup;
mod bulk;
mod changes;
mod schedules;
mod stats;
mod tasks;
mod workers;

use duewheel::admin::wire::TaskId;
use duewheel::tasks::State;

use crate::arguments::{Call, Revive};
use crate::client::Client;
use crate::failure::Result;
use crate::output::Output;
use changes::Changes;

const STATES: [State; 5] = [
    State::Waiting,
    State::Due,
    State::Leased,
    State::Done,
    State::Dead,
];

/// With `may_create`, adding to a queue or pausing it may start a new one.
pub async fn run(call: Call, client: &Client, may_create: bool, output: &mut Output) -> Result {
    let mut changes = Changes { client, output };
    match call {
        Call::Queues => stats::names(client, output).await,
        Call::Stats { queue } => stats::stats(client, queue, output).await,
        Call::Workers { queue } => workers::list(client, queue, output).await,
        Call::Backlogs { queue } => stats::backlogs(client, queue, output).await,
        Call::Find { id } => tasks::find(client, id, output).await,
        Call::List(list) => tasks::list(client, list, output).await,
        Call::Show(task) => tasks::show(client, task.into(), output).await,
        Call::Schedules { queue } => schedules::list(client, queue, output).await,
        Call::RunSchedule(schedule) => schedules::run(client, schedule.into(), output).await,
        Call::PauseSchedule(schedule) => changes.pause_schedule(schedule.into()).await,
        Call::ResumeSchedule(schedule) => changes.resume_schedule(schedule.into()).await,
        Call::Unschedule(schedule) => changes.unschedule(schedule.into()).await,
        Call::Backup { file } => backup::run(client, &file, output).await,
        Call::Add(add) => changes.add(add, may_create).await,
        Call::Cancel(task) => changes.one_task("cancel", task.into(), "Cancelled").await,
        Call::Remove(task) => changes.one_task("remove", task.into(), "Removed").await,
        Call::Postpone { task, delay } => changes.postpone(task.into(), &delay.join(" ")).await,
        Call::RunNow(task) => changes.run_now(task.into()).await,
        Call::Revive(Revive {
            queue,
            id: Some(id),
            ..
        }) => {
            changes
                .one_task("revive", TaskId { queue, id }, "Revived")
                .await
        }
        Call::Revive(revive) => bulk::revive(client, revive, output).await,
        Call::Purge(purge) => bulk::purge(client, purge, output).await,
        Call::DeleteQueue { queue, yes } => changes.delete_queue(queue, yes).await,
        Call::Pause { queue } => changes.pause(queue, may_create).await,
        Call::Resume { queue } => changes.resume(queue).await,
    }
}
