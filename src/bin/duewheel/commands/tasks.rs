//! `list`, `find` and `show`.

use duewheel::admin::wire::{
    FindQuery, Found, FoundTask, LARGEST_PAGE, TaskId, TaskPage, TasksQuery,
};
use duewheel::tasks::Status;

use super::STATES;
use crate::arguments::List;
use crate::client::{Client, Received};
use crate::failure::{Kind, Result, report_missing};
use crate::output::{Array, Output, Table, note, progress};
use crate::times::{show_length, show_time};

/// `show` has the whole of a longer error.
const ERROR_CHARACTERS: usize = 60;

const HEADINGS: [&str; 8] = [
    "ID",
    "GROUP",
    "STATE",
    "DUE",
    "PRIORITY",
    "VERSION",
    "ATTEMPTS",
    "LAST ERROR",
];

/// Prints each page as it comes, so that any number of tasks takes little memory.
pub async fn list(client: &Client, list: List, output: &mut Output) -> Result {
    let (mut table, bar) = (
        Table::new(&HEADINGS),
        progress::start(progress::SCANNED, "Searching"),
    );
    let mut array = Array::default();
    let (limit, mut count) = (list.limit.unwrap_or(u64::MAX), 0);
    for state in STATES
        .into_iter()
        .filter(|state| list.states.is_empty() || list.states.contains(state))
    {
        let mut cursor = None;
        while count < limit && !output.is_closed() {
            let query = TasksQuery {
                queue: list.queue.clone(),
                state: state.to_string(),
                group: list.filter.group.clone(),
                id_prefix: list.filter.id_prefix.clone(),
                error_contains: list.filter.error_contains.clone(),
                cursor,
                limit: Some((limit - count).min(LARGEST_PAGE as u64) as usize),
                brief: !output.is_json,
            };
            let TaskPage::<Received<Status>> {
                tasks,
                next,
                scanned,
            } = client.get("tasks", query).await?;
            count += tasks.len() as u64;
            bar.inc(scanned);
            if output.is_json {
                bar.suspend(|| array.print(&tasks, output))?;
            } else if !tasks.is_empty() {
                tasks.iter().for_each(|task| table.add(&row(&task.known)));
                bar.suspend(|| output.table(&mut table))?;
            }
            cursor = next;
            if cursor.is_none() {
                break;
            }
        }
    }
    drop(bar);
    match (output.is_json, count) {
        (true, _) => array.end(output)?,
        (false, 0) => note("No tasks."),
        (false, _) => {}
    }
    Ok(())
}

fn row(task: &Status) -> [String; 8] {
    let error = task.last_error.as_deref().unwrap_or_default();
    let mut short = String::from_iter(error.chars().take(ERROR_CHARACTERS));
    short.extend((short.len() < error.len()).then_some('…'));
    [
        task.id.clone(),
        task.group.clone().unwrap_or_default(),
        task.state.to_string(),
        show_time(task.due),
        task.priority.to_string(),
        task.version.to_string(),
        task.attempts.to_string(),
        short,
    ]
}

pub async fn find(client: &Client, id: String, output: &mut Output) -> Result {
    let query = FindQuery { id };
    let Found::<Received<FoundTask>> { tasks, unreachable } = client.get("find", &query).await?;
    if tasks.is_empty() {
        report_missing(unreachable)?;
        return Err(Kind::NotFound.failure(format_args!("no queue has a task {:?}", query.id)));
    }
    if output.is_json {
        output.json(&tasks)?;
    } else {
        let mut table = Table::new(&[&["QUEUE"][..], &HEADINGS].concat());
        for Received { known: found, .. } in tasks {
            table.add(&[&[found.queue][..], &row(&found.task)].concat());
        }
        output.table(&mut table)?;
    }
    report_missing(unreachable)
}

pub async fn show(client: &Client, id: TaskId, output: &mut Output) -> Result {
    let task: Received<Status> = client.get("task", id).await?;
    if output.is_json {
        return output.json(&task);
    }
    describe(&task.known, output)?;
    if let Some(successor) = &task.known.successor {
        output.line("")?;
        output.line("When the lease ends, this successor takes over:")?;
        describe(successor, output)?;
    }
    Ok(())
}

fn describe(task: &Status, output: &mut Output) -> Result {
    let mut due = show_time(task.due);
    if !task.remaining.is_zero() {
        due += &format!(", in {}", show_length(task.remaining));
    }
    let [started, lease_ends, ended] = [task.started, task.leased_until, task.ended]
        .map(|time| time.map(show_time).unwrap_or_default());
    let mut facts = vec![
        ("Id", task.id.clone()),
        ("Group", task.group.clone().unwrap_or_default()),
        ("State", task.state.to_string()),
        ("Due", due),
        ("Held by", task.instance.clone().unwrap_or_default()),
        ("Started", started),
        ("Lease ends", lease_ends),
        ("Ended", ended),
        ("Attempts", task.attempts.to_string()),
        ("Priority", task.priority.to_string()),
        ("Version", task.version.to_string()),
        ("Last error", task.last_error.clone().unwrap_or_default()),
    ];
    facts.extend(task.failures.iter().map(|failure| {
        let (at, attempt) = (show_time(failure.at), failure.attempt);
        let place = (!failure.instance.is_empty()).then(|| format!(" on {}", failure.instance));
        (
            "Failure",
            format!(
                "{at}, attempt {attempt}{}: {}",
                place.unwrap_or_default(),
                failure.error
            ),
        )
    }));
    let headers = task.headers.iter();
    facts.extend(headers.map(|(name, value)| ("Header", format!("{name}: {value}"))));
    facts.push(("Payload", task.payload.clone().unwrap_or_default()));
    let mut facts = facts.iter().filter(|(_, fact)| !fact.is_empty());
    facts.try_for_each(|(name, fact)| output.line(&format!("{name:<12}{fact}")))
}
