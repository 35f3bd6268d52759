//! `queues`, `stats` and `backlogs`.

use duewheel::admin::wire::{Backlogs, BacklogsQuery, Listing, Overview, QueueStats, StatsQuery};
use duewheel::tasks::Backlog;

use super::STATES;
use crate::client::{Client, Received};
use crate::failure::{Result, report_missing};
use crate::output::{Output, Table, note, progress};
use crate::times::{show_length, show_time};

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
    let query = StatsQuery {
        queue,
        cached: false,
    };
    let overview: Overview<Received<QueueStats>> = client.get("stats", &query).await?;
    let (all, unreachable) = (overview.listing.queues, overview.listing.unreachable);
    drop(progress);
    match (output.is_json, query.queue) {
        (true, Some(_)) => output.json(&all.first())?,
        (true, None) => output.json(&all)?,
        (false, _) => {
            let mut table = Table::new(&[
                "QUEUE", "STATE", "WAITING", "DUE", "LEASED", "DONE", "DEAD", "WORKERS", "LAG",
                "NEXT DUE",
            ]);
            all.iter().for_each(|stats| table.add(&row(&stats.known)));
            output.table(&mut table)?;
        }
    }
    let unreadable = all.into_iter().find_map(|stats| match stats.known {
        QueueStats::Unreadable { error, .. } => Some(error),
        QueueStats::Read { .. } => None,
    });
    report_missing(unreachable.into_iter().chain(unreadable))
}

fn row(queue: &QueueStats) -> Vec<String> {
    let (name, condition, stats) = match queue {
        QueueStats::Unreadable { name, .. } => (name, "unreadable", None),
        QueueStats::Read { name, stats, .. } if stats.copying => (name, "copying", Some(stats)),
        QueueStats::Read { name, stats, .. } if stats.paused => (name, "paused", Some(stats)),
        QueueStats::Read { name, stats, .. } => (name, "active", Some(stats)),
    };
    let counts = STATES.map(|state| match queue.count(state)? {
        count if stats?.estimated && count > 10_000 => Some(format!("~{count}")),
        count => Some(count.to_string()),
    });
    let workers = match queue {
        QueueStats::Read { workers, .. } => *workers,
        QueueStats::Unreadable { .. } => None,
    };
    let rest = [
        workers.map(|count| count.to_string()),
        stats.map(|stats| show_length(stats.lag)),
        stats.and_then(|stats| stats.next_due).map(show_time),
    ];
    let figures = (counts.into_iter().chain(rest)).map(|cell| cell.unwrap_or("-".to_owned()));
    [name.clone(), condition.to_owned()]
        .into_iter()
        .chain(figures)
        .collect()
}

pub async fn backlogs(client: &Client, queue: String, output: &mut Output) -> Result {
    let query = BacklogsQuery {
        queue,
        cached: false,
    };
    let Backlogs::<Received<Backlog>> { groups, .. } = client.get("backlogs", query).await?;
    if output.is_json {
        return output.json(&groups);
    }
    if groups.is_empty() {
        note("No group has a task that is due.");
        return Ok(());
    }
    let mut table = Table::new(&["GROUP", "DUE"]);
    for Received { known: backlog, .. } in groups {
        table.add(&[backlog.group, backlog.due.to_string()]);
    }
    output.table(&mut table)
}
