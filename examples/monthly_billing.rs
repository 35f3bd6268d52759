//! Bills once a month at a local hour, and catches up on the months that it was down for.
//!
//! `cargo run --example monthly_billing --features sqlite,cron -- --day last --zone Europe/Paris`
//!
//! Start it again with other flags, and the change takes effect from the next run.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::Parser;
use duewheel::tasks::{Lease, Missed, Options, Schedule, Store};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use tokio::sync::Notify;

/// Bills once a month, until Ctrl-C or SIGTERM.
#[derive(Parser)]
struct Args {
    /// The day of the month. 31 skips the shorter months, and `last` skips none
    #[arg(long, default_value = "1")]
    day: String,
    /// The local hour
    #[arg(long, default_value_t = 9)]
    hour: u8,
    /// An IANA time zone, such as America/New_York
    #[arg(long, default_value = "UTC")]
    zone: String,
    /// Where the schedule is kept
    #[arg(long, value_name = "URL", default_value = "sqlite:billing.db")]
    store: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args {
        day,
        hour,
        zone,
        store,
    } = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let stop = Arc::new(Notify::new());
    let signal = stop.clone();
    ctrlc::set_handler(move || signal.notify_one())?;

    // "0 9 31 * *" is the 31st, which seven months have. "0 9 L * *" is the last day of all twelve.
    let day = if day.eq_ignore_ascii_case("last") {
        "L"
    } else {
        &day
    };
    let monthly = Schedule::cron(&format!("0 {hour} {day} * *"), &zone)?.missed(Missed::RunAll);
    let store = Store::open(&store).await?;
    let queue = store.queue("invoices", Options::default()).await?;
    let outcome = queue
        .schedule("monthly", monthly.clone(), zone.clone())
        .await?;

    println!("schedule: {outcome:?}");
    let first = monthly.next_after(SystemTime::now());
    for run in std::iter::successors(first, |&run| monthly.next_after(run)).take(6) {
        println!("coming run: {}", local(run, &zone)?);
    }
    queue.worker().run_until(stop.notified(), bill).await;
    Ok(store.close().await?)
}

/// The payload is the zone. A crash can repeat this, so give the payment provider the month as an
/// idempotency key.
async fn bill(run: Lease<String>) -> Result<()> {
    // From the id, since a retry has a later due time and may fall in the next month.
    let due = UNIX_EPOCH + Duration::from_millis(run.id().trim_start_matches("monthly@").parse()?);
    println!("billed {}", local(due, run.payload())?.strftime("%Y-%m"));
    Ok(())
}

fn local(time: SystemTime, zone: &str) -> Result<ZonedDateTime> {
    Ok(Timestamp::try_from(time)?.to_zoned_datetime(TimeZone::get(zone)?))
}
