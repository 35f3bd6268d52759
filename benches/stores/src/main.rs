//! Measures duewheel's stores beside the usual designs. `docs/reference/benchmarks.md` has the
//! method.

mod all_stores;
mod choosing;
mod commit;
mod fill;
mod groups;
mod on_call;
#[cfg(feature = "operating")]
mod operating;
mod process;
mod queues;
mod rabbitmq;
mod redis;
mod schedules;

use anyhow::Result;
use clap::Parser;
use duewheel_support::bench::page::Report;

/// Measures duewheel's stores beside the usual designs.
///
/// The sections `postgres` and `sqlite` are programs of their own, each with its own `--help`.
#[derive(Parser)]
enum Action {
    /// Compares the ways to time out an order, and writes the table in docs/choosing.md.
    Choosing(Report),
    /// Plays the service for `choosing`, in a fresh process.
    #[command(hide = true)]
    ChoosingService(choosing::Service),
    /// Compares a worker's rate with an earlier commit's. Run it as `scripts/compare-stores commit REVISION`.
    Commit(commit::Programs),
    /// Measures what groups cost and how they share a worker, and writes the table in docs/groups.md.
    Groups(groups::Arguments),
    /// Measures filters on large queues, and writes their table in docs/operating.md.
    OnCall(Report),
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
}

fn main() -> Result<()> {
    match Action::parse() {
        Action::Choosing(report) => choosing::report(&report),
        Action::ChoosingService(service) => block_on(service.run()),
        Action::Commit(programs) => block_on(commit::report(&programs)),
        Action::Groups(arguments) => block_on(groups::report(&arguments)),
        Action::OnCall(report) => block_on(on_call::report(&report)),
        #[cfg(feature = "operating")]
        Action::Operating(report) => block_on(operating::report(&report)),
        #[cfg(feature = "operating")]
        Action::OperatingCopy { from, to } => block_on(operating::copy(&from, &to)),
        Action::Queues(arguments) => block_on(queues::report(&arguments)),
        Action::QueuesService { url, idle } => block_on(queues::service::run(&url, idle)),
        Action::Rabbitmq(report) => block_on(rabbitmq::report(&report)),
        Action::Redis(report) => block_on(redis::report(&report)),
        Action::Schedules(report) => block_on(schedules::report(&report)),
        Action::SchedulesInstance { url } => block_on(schedules::kills::instance(&url)),
    }
}

fn block_on(action: impl Future<Output = Result<()>>) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(action)
}
