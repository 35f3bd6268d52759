//! Measures duewheel's stores beside the usual designs. Each table's page describes its method.

mod flight;
mod lateness;
#[path = "../../markdown.rs"]
mod markdown;
mod page;
mod process;
mod sqlite;
mod stats;
mod work;

use anyhow::Result;
use clap::Parser;

use crate::page::Report;

/// Measures duewheel's stores beside the usual designs.
#[derive(Parser)]
enum Action {
    /// Compares `sqlite:` with an indexed table, and writes the table in docs/tasks.md.
    Sqlite(Report),
    /// Takes one sample of `sqlite:` in this process, and prints its figures.
    #[command(subcommand)]
    SqliteSample(sqlite::Sample),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Action::parse() {
        Action::Sqlite(report) => sqlite::report(&report).await,
        Action::SqliteSample(sample) => sample.run().await,
    }
}
