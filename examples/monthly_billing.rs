//! Bills once a month at a local hour, and catches up on the months that it was down for.
//!
//! `cargo run --example monthly_billing --features sqlite -- --day 31 --zone Europe/Paris`
//!
//! One id holds the next run. Its payload is the month, and each run adds the following one as the
//! next version. A run that is already stored keeps its time if the flags change.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use clap::{Parser, value_parser};
use duewheel::tasks::{Lease, Options, Store, Task, TaskQueue};
use jiff::{Timestamp, ToSpan, ZonedDateTime, civil::Date, tz::TimeZone};
use tokio::sync::Notify;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ID: &str = "monthly-billing";

/// Bills once a month, until Ctrl-C or SIGTERM.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    schedule: Schedule,
    /// Where the next run is kept
    #[arg(long, value_name = "URL", default_value = "sqlite:billing.db")]
    store: String,
    /// When a new store's schedule begins, such as 2025-01-01T00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    start: Option<Timestamp>,
}

#[derive(Clone, clap::Args)]
struct Schedule {
    /// The day of the month; a shorter month uses its last day
    #[arg(long, default_value_t = 1, value_parser = value_parser!(i8).range(1..=31))]
    day: i8,
    /// The local hour
    #[arg(long, default_value_t = 9, value_parser = value_parser!(i8).range(0..=23))]
    hour: i8,
    /// An IANA time zone, such as America/New_York
    #[arg(long, default_value = "UTC", value_parser = TimeZone::get)]
    zone: TimeZone,
}

impl Schedule {
    /// An hour that the clocks skip runs after the jump; one that they repeat, the first time.
    fn time_in(&self, month: Date) -> Result<ZonedDateTime> {
        let day = self.day.min(month.days_in_month());
        let local = month.with().day(day).build()?.at(self.hour, 0, 0, 0);
        Ok(local.to_zoned_datetime(self.zone.clone())?)
    }

    fn first_month(&self, start: Timestamp) -> Result<Date> {
        let month = start
            .to_zoned_datetime(self.zone.clone())
            .date()
            .first_of_month();
        let missed = self.time_in(month)?.timestamp() < start;
        Ok(month.checked_add(i8::from(missed).months())?)
    }

    fn task(&self, month: Date) -> Result<Task<String>> {
        let due = self.time_in(month)?.timestamp();
        Ok(Task::new(ID, month.to_string()).at(due.try_into()?))
    }

    fn announce(&self, due: Timestamp) {
        println!("next run: {}", due.to_zoned_datetime(self.zone.clone()));
    }
}

async fn bill(run: Lease<String>, queue: TaskQueue<String>, schedule: Schedule) -> Result<()> {
    let month: Date = run.payload().parse()?;
    // A crash before the `add` below repeats this, so give the payment provider the month as an
    // idempotency key. Adding first would be worse: a crash would then skip the month.
    println!("billed {}", month.strftime("%Y-%m"));

    // Counted from this run's month and not from today, so that downtime skips nothing.
    let next = month.checked_add(1.month())?;
    let task = schedule.task(next)?.version(run.version() + 1);
    queue.add(task).await?;
    schedule.announce(schedule.time_in(next)?.timestamp());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let schedule = args.schedule;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let stop = Arc::new(Notify::new());
    let signal = stop.clone();
    ctrlc::set_handler(move || signal.notify_one())?;

    let store = Store::open(&args.store).await?;
    // A dead run would end the chain, so a failing one is retried for as long as it takes.
    let options = Options::default()
        .max_attempts(u32::MAX)
        .retry_undecodable(true);
    let queue = store.queue("billing", options).await?;

    // Version 0 never displaces a stored run, so this is safe at every start.
    let first = schedule.first_month(args.start.unwrap_or_else(Timestamp::now))?;
    queue.add(schedule.task(first)?).await?;
    if let Some(run) = queue.status(ID).await? {
        schedule.announce(run.successor.map_or(run.due, |next| next.due).try_into()?);
    }

    let worker = queue
        .worker()
        .timeout(Duration::from_secs(10 * 60))
        .shutdown_grace(Duration::from_secs(20));
    let handler = move |run| bill(run, queue.clone(), schedule.clone());
    worker.run_until(stop.notified(), handler).await;
    Ok(store.close().await?)
}
