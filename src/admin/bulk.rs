//! Counting, purging and reviving many tasks: all in one call, or a second's worth in each, so that the caller can show progress.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Kind, Result};
use super::queues::{Queue, Queues};
use super::wire::{Progress, Selection};
use crate::tasks::{Bulk, BulkStep, State};

/// Of a call that has a cursor.
const WORKING_TIME: Duration = Duration::from_secs(1);

pub(super) async fn count(queues: &Queues, selection: Selection) -> Result<Progress> {
    let (state, filter) = (state_of(&selection)?, selection.filter());
    let queue = queues.find(&selection.queue).await?;
    let is_whole_state =
        filter.chooses_all() && selection.cursor.as_deref().is_none_or(str::is_empty);
    let bulk = Bulk::Count(state, filter);
    let mut known = None;
    if is_whole_state {
        // The stats are quicker. They are read second, so they count every task that `restart` can still reach.
        let restart = queue.bulk_step(&bulk, None).await?.restart;
        known = (queue.stats().await?.exact_count(state)).map(|count| BulkStep {
            count,
            scanned: count,
            next: None,
            restart,
        });
    }
    let step = match known {
        Some(step) => step,
        None => take_steps(&queue, &bulk, selection.cursor).await?,
    };
    Ok(Progress {
        as_counted: Some(step.restart.clone()),
        ..progress("counted", step)
    })
}

pub(super) async fn purge(queues: &Queues, selection: Selection) -> Result<Progress> {
    let (state, queue) = (state_of(&selection)?, queues.find(&selection.queue).await?);
    let step = take_steps(
        &queue,
        &Bulk::Purge(state, selection.filter()),
        selection.cursor,
    )
    .await?;
    tracing::debug!(queue = queue.name(), %state, count = step.count, "tasks purged");
    Ok(progress("purged", step))
}

pub(super) async fn revive(queues: &Queues, selection: Selection) -> Result<Progress> {
    if selection.state.is_some() && state_of(&selection)? != State::Dead {
        return Err(Kind::InvalidInput.failure("only dead tasks can be revived"));
    }
    let queue = queues.find(&selection.queue).await?;
    let step = take_steps(&queue, &Bulk::Revive(selection.filter()), selection.cursor).await?;
    tracing::debug!(
        queue = queue.name(),
        count = step.count,
        "dead tasks revived"
    );
    Ok(progress("revived", step))
}

fn state_of(selection: &Selection) -> Result<State> {
    match &selection.state {
        Some(state) => Ok(state.parse()?),
        None => Err(Kind::InvalidInput.failure("bad request: missing field `state`")),
    }
}

/// Gives the steps' sum.
async fn take_steps(queue: &Queue, bulk: &Bulk, cursor: Option<String>) -> Result<BulkStep> {
    let deadline = cursor.is_some().then(|| Instant::now() + WORKING_TIME);
    let mut sum = queue
        .bulk_step(bulk, cursor.filter(|cursor| !cursor.is_empty()))
        .await?;
    while sum.next.is_some() && deadline.is_none_or(|time| Instant::now() < time) {
        tokio::task::yield_now().await;
        let step = queue.bulk_step(bulk, sum.next).await?;
        sum = BulkStep {
            count: sum.count + step.count,
            scanned: sum.scanned + step.scanned,
            ..step
        };
    }
    Ok(sum)
}

fn progress(outcome: &str, step: BulkStep) -> Progress {
    Progress {
        outcome: outcome.into(),
        count: step.count,
        scanned: step.scanned,
        next: step.next,
        as_counted: None,
    }
}
