//! `schedules` and `run-schedule`.

use duewheel::admin::wire::{Listing, ScheduleName, SchedulePage, ScheduleRun, SchedulesQuery};
use duewheel::tasks::ScheduleStatus;
use serde_json::json;

use crate::client::{Client, Received};
use crate::failure::{Result, report_missing};
use crate::output::{Array, Output, Table, note};
use crate::times::{show_exact_length, show_time};

/// JSON is printed as it comes, since it has the payloads. The table waits, so that it lines up.
pub async fn list(client: &Client, queue: Option<String>, output: &mut Output) -> Result {
    let Listing {
        queues,
        unreachable,
    } = match queue {
        Some(queue) => Listing::of_one(queue),
        None => client.get("queues", ()).await?,
    };
    let mut table = Table::new(&[
        "QUEUE", "NAME", "WHEN", "NEXT RUN", "LAST RUN", "VERSION", "MISSED",
    ]);
    let (mut array, mut is_empty) = (Array::default(), true);
    for queue in queues {
        let mut cursor = Some(String::new());
        while cursor.is_some() && !output.is_closed() {
            let query = SchedulesQuery {
                queue: queue.clone(),
                cursor,
                brief: !output.is_json,
            };
            let mut page: SchedulePage<Received<ScheduleStatus>> =
                client.get("schedules", query).await?;
            if output.is_json {
                for schedule in &mut page.schedules {
                    schedule.json.insert("queue".to_owned(), json!(queue));
                }
                array.print(&page.schedules, output)?;
            } else {
                for schedule in &page.schedules {
                    table.add(&row(&queue, &schedule.known));
                }
            }
            is_empty &= page.schedules.is_empty();
            cursor = page.next;
        }
    }
    match (output.is_json, is_empty) {
        (true, _) => array.end(output)?,
        (false, false) => output.table(&mut table)?,
        (false, true) if unreachable.is_empty() => note("No schedules."),
        (false, true) => {}
    }
    report_missing(unreachable)
}

fn row(queue: &str, schedule: &ScheduleStatus) -> [String; 7] {
    let [cron, zone] =
        [&schedule.cron, &schedule.zone].map(|text| text.as_deref().unwrap_or_default());
    let when = match schedule.every {
        Some(period) => format!("every {}", show_exact_length(period)),
        None => format!("{cron} in {zone}"),
    };
    let [next, last] =
        [schedule.next, schedule.last].map(|time| time.map_or("-".to_owned(), show_time));
    let next = if schedule.paused {
        "paused".to_owned()
    } else {
        next
    };
    let (name, version) = (schedule.name.clone(), schedule.version.to_string());
    // As the API spells it.
    let missed = json!(schedule.missed).as_str().unwrap_or("-").to_owned();
    [queue.to_owned(), name, when, next, last, version, missed]
}

pub async fn run(client: &Client, name: ScheduleName, output: &mut Output) -> Result {
    let answer = client.post::<ScheduleRun>("run-schedule", &name).await?;
    let sentence = format!("Added the task {:?}, which is due now.", answer.known.id);
    output.report(&answer, &sentence)
}
