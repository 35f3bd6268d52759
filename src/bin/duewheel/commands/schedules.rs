//! `schedules` and `run-schedule`.

use serde::Deserialize;
use serde_json::Value;

use super::stats::Listing;
use super::tasks::text;
use crate::arguments::ScheduleName;
use crate::client::Client;
use crate::failure::{Result, report_missing};
use crate::output::{Array, Output, Table, note};
use crate::times::{show_exact_length, show_time};

#[derive(Deserialize)]
struct Page {
    schedules: Vec<Value>,
    next: Option<String>,
}

/// JSON is printed as it comes, since it has the payloads. The table waits, so that it lines up.
pub async fn list(client: &Client, queue: Option<String>, output: &mut Output) -> Result {
    let Listing {
        queues,
        unreachable,
    } = match queue {
        Some(queue) => Listing {
            queues: vec![queue],
            unreachable: Vec::new(),
        },
        None => client.get("queues", ()).await?,
    };
    let mut table = Table::new(&[
        "QUEUE", "NAME", "WHEN", "NEXT RUN", "LAST RUN", "VERSION", "MISSED",
    ]);
    let (mut array, mut is_empty) = (Array::default(), true);
    let brief = (!output.is_json).to_string();
    for queue in queues {
        let mut next = Some(String::new());
        while let Some(cursor) = next.filter(|_| !output.is_closed()) {
            let query = [("queue", &queue), ("cursor", &cursor), ("brief", &brief)];
            let mut page: Page = client.get("schedules", query).await?;
            for schedule in page.schedules.iter_mut().filter_map(Value::as_object_mut) {
                schedule.insert("queue".to_owned(), queue.clone().into());
            }
            match output.is_json {
                true => array.print(&page.schedules, output)?,
                false => page
                    .schedules
                    .iter()
                    .for_each(|schedule| table.add(&row(schedule))),
            }
            is_empty &= page.schedules.is_empty();
            next = page.next;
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

fn row(schedule: &Value) -> [String; 7] {
    let when = match schedule["every_ms"].as_u64() {
        Some(period_ms) => format!("every {}", show_exact_length(period_ms)),
        None => format!("{} in {}", text(&schedule["cron"]), text(&schedule["zone"])),
    };
    let [next, last] = ["next_ms", "last_ms"]
        .map(|name| schedule[name].as_u64().map_or("-".to_owned(), show_time));
    let [queue, name, version, missed] =
        ["queue", "name", "version", "missed"].map(|name| text(&schedule[name]));
    [queue, name, when, next, last, version, missed]
}

pub async fn run(client: &Client, schedule: &ScheduleName, output: &mut Output) -> Result {
    let answer = client.post("run-schedule", schedule).await?;
    output.report(
        &answer,
        &format!(
            "Added the task {:?}, which is due now.",
            text(&answer["id"])
        ),
    )
}
