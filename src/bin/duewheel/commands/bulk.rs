//! `revive` and `purge` on many tasks.

use duewheel::admin::wire::{Progress, Selection};
use duewheel::tasks::{Filter, State};
use tokio::task::block_in_place;

use super::changes::confirm;
use crate::arguments::{self, Purge, Revive};
use crate::client::Client;
use crate::failure::Result;
use crate::output::{Output, progress};

pub async fn revive(client: &Client, revive: Revive, output: &mut Output) -> Result {
    let selection = select(revive.queue, revive.filter);
    if revive.dry_run {
        let counted = count(client, &selection, State::Dead).await?;
        return output.report(
            &counted,
            &format!("Would revive {}.", tasks(&counted, "dead ")),
        );
    }
    let revived = work(client, "revive-all", selection, "Reviving").await?;
    output.report(&revived, &format!("Revived {}.", tasks(&revived, "")))
}

pub async fn purge(client: &Client, purge: Purge, output: &mut Output) -> Result {
    let mut selection = select(purge.queue, purge.filter);
    selection.state = Some(purge.state.to_string());
    if purge.dry_run || !purge.yes {
        let counted = count(client, &selection, purge.state).await?;
        let tasks = tasks(&counted, &format!("{} ", purge.state));
        if purge.dry_run {
            return output.report(&counted, &format!("Would remove {tasks}."));
        }
        block_in_place(|| confirm(&format!("remove {tasks} of {:?} for good", selection.queue)))?;
        selection.cursor = counted.as_counted;
    }
    let purged = work(client, "purge", selection, "Purging").await?;
    output.report(&purged, &format!("Purged {}.", tasks(&purged, "")))
}

fn select(queue: String, filter: arguments::Filter) -> Selection {
    let mut selection = Selection {
        queue,
        state: None,
        group: filter.group,
        id_prefix: filter.id_prefix,
        error_contains: filter.error_contains,
        cursor: None,
    };
    // An admin from before filters refuses a cursor too.
    selection.cursor = (selection.filter() != Filter::default()).then(String::new);
    selection
}

async fn count(client: &Client, selection: &Selection, state: State) -> Result<Progress> {
    let selection = Selection {
        state: Some(state.to_string()),
        cursor: Some(String::new()),
        ..selection.clone()
    };
    work(client, "count", selection, "Counting").await
}

/// Makes the call until it has no more to do, and gives the sum of its answers.
async fn work(
    client: &Client,
    call: &str,
    mut selection: Selection,
    what: &'static str,
) -> Result<Progress> {
    let template = match selection.cursor {
        Some(_) => progress::SCANNED,
        None => progress::WAITING,
    };
    let (bar, mut count) = (progress::start(template, what), 0);
    loop {
        let answer = match call {
            "count" => client.get(call, &selection).await,
            _ => client
                .post(call, &selection)
                .await
                .map(|answer| answer.known),
        };
        let mut step: Progress = answer.map_err(|failure| match count {
            1.. if call != "count" => {
                failure.advise(format_args!("It had changed {count} by then"))
            }
            _ => failure,
        })?;
        bar.inc(step.scanned);
        (count, selection.cursor) = (count + step.count, step.next.take());
        if selection.cursor.is_none() {
            return Ok(Progress {
                count,
                scanned: bar.position(),
                ..step
            });
        }
    }
}

fn tasks(progress: &Progress, kind: &str) -> String {
    let noun = if progress.count == 1 { "task" } else { "tasks" };
    format!("{} {kind}{noun}", progress.count)
}
