//! Measures duewheel's stores beside the usual designs. `docs/reference/benchmarks.md` has the
//! method.

mod all_stores;
mod choosing;
mod commit;
#[cfg(feature = "operating")]
mod operating;
mod process;
mod queues;
mod rabbitmq;
mod redis;
mod schedules;
mod sqlite;

use anyhow::Result;
use clap::Parser;
use duewheel_support::bench::page::Report;

/// Measures duewheel's stores beside the usual designs.
///
/// The section `postgres` is a program of its own: see `scripts/compare-stores postgres --help`.
#[derive(Parser)]
enum Action {
    /// Compares the ways to time out an order, and writes the table in docs/choosing.md.
    Choosing(Report),
    /// Plays the service for `choosing`, in a fresh process.
    #[command(hide = true)]
    ChoosingService(choosing::Service),
    /// Compares a worker's rate with an earlier commit's. Run it as `scripts/compare-stores commit REVISION`.
    Commit(commit::Programs),
    /// Measures metrics, the dashboard and copying, and writes the table in docs/operating.md.
    #[cfg(feature = "operating")]
    Operating(Report),
    /// Makes one copy for `operating`, in a fresh process.
    #[cfg(feature = "operating")]
    #[command(hide = true)]
    OperatingCopy { from: String, to: String },
    /// Measures a busy queue beside 5,000 idle ones, and writes the table in docs/many-queues.md.
    Queues(queues::Arguments),
    /// Plays the service for `queues`, in a fresh process.
    #[command(hide = true)]
    QueuesService { url: String, idle: u64 },
    /// Compares `RabbitQueue` with a TTL on each message, and writes the table in docs/rabbitmq.md.
    Rabbitmq(Report),
    /// Compares `redis://` with BullMQ, and writes the table in docs/redis.md.
    Redis(Report),
    /// Measures schedules and rate limits, and writes the table in docs/schedules.md.
    Schedules(Report),
    /// Plays one instance for `schedules`, until it is killed.
    #[command(hide = true)]
    SchedulesInstance { url: String },
    /// Compares `sqlite:` with an indexed table, and writes the table in docs/sqlite.md.
    Sqlite(Report),
    /// Takes one sample of `sqlite:` in this process, and prints its figures.
    #[command(subcommand)]
    SqliteSample(sqlite::Sample),
}

fn main() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // Only the servers get the I/O driver, whose wake-ups would count as bytes that SQLite wrote.
    runtime.enable_time();
    match Action::parse() {
        Action::Choosing(report) => choosing::report(&report),
        Action::ChoosingService(service) => runtime.enable_io().build()?.block_on(service.run()),
        Action::Commit(programs) => runtime.build()?.block_on(commit::report(&programs)),
        #[cfg(feature = "operating")]
        Action::Operating(report) => {
            (runtime.enable_io().build()?).block_on(operating::report(&report))
        }
        #[cfg(feature = "operating")]
        Action::OperatingCopy { from, to } => {
            (runtime.enable_io().build()?).block_on(operating::copy(&from, &to))
        }
        Action::Queues(arguments) => {
            (runtime.enable_io().build()?).block_on(queues::report(&arguments))
        }
        Action::QueuesService { url, idle } => {
            (runtime.enable_io().build()?).block_on(queues::service::run(&url, idle))
        }
        Action::Rabbitmq(report) => {
            (runtime.enable_io().build()?).block_on(rabbitmq::report(&report))
        }
        Action::Redis(report) => (runtime.enable_io().build()?).block_on(redis::report(&report)),
        Action::Schedules(report) => {
            (runtime.enable_io().build()?).block_on(schedules::report(&report))
        }
        Action::SchedulesInstance { url } => {
            (runtime.enable_io().build()?).block_on(schedules::kills::instance(&url))
        }
        Action::Sqlite(report) => runtime.build()?.block_on(sqlite::report(&report)),
        Action::SqliteSample(sample) => runtime.build()?.block_on(sample.run()),
    }
}
