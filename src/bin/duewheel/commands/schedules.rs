//! `schedules` and `run-schedule`.

use serde_json::Value;

use super::stats::{Listing, items};
use super::tasks::text;
use crate::arguments::ScheduleName;
use crate::client::Client;
use crate::failure::{Result, report_missing};
use crate::output::{Output, Table, note};
use crate::times::{show_exact_length, show_time};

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
    let mut all = Vec::new();
    for queue in queues {
        let answer: Value = client.get("schedules", [("queue", &queue)]).await?;
        for mut schedule in items(&answer["schedules"])
            .iter()
            .filter_map(Value::as_object)
            .cloned()
        {
            schedule.insert("queue".to_owned(), queue.clone().into());
            all.push(Value::Object(schedule));
        }
    }
    if output.is_json {
        output.json(&all)?;
        return report_missing(unreachable);
    }
    if all.is_empty() {
        note("No schedules.");
        return report_missing(unreachable);
    }
    let mut table = Table::new(&[
        "QUEUE", "NAME", "WHEN", "NEXT RUN", "LAST RUN", "VERSION", "MISSED",
    ]);
    for schedule in &all {
        let when = match schedule["every_ms"].as_u64() {
            Some(period_ms) => format!("every {}", show_exact_length(period_ms)),
            None => format!("{} in {}", text(&schedule["cron"]), text(&schedule["zone"])),
        };
        let [next, last] = ["next_ms", "last_ms"]
            .map(|name| schedule[name].as_u64().map_or("-".to_owned(), show_time));
        let [queue, name, version, missed] =
            ["queue", "name", "version", "missed"].map(|name| text(&schedule[name]));
        table.add(&[queue, name, when, next, last, version, missed]);
    }
    output.table(&mut table)?;
    report_missing(unreachable)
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
