//! Publishes a table in a page of `docs`.

use anyhow::Result;

use super::markdown;

pub type Rows = Vec<Vec<String>>;

#[derive(clap::Args)]
pub struct Report {
    /// Tries the workloads at small sizes, prints the table and writes nothing.
    #[arg(long)]
    pub quick: bool,
}

impl Report {
    /// Prints a table whose first row is its header, and puts it between `<!-- name -->` and
    /// `<!-- /name -->` in the page.
    pub fn table(&self, page: &str, name: &str, rows: Rows) -> Result<()> {
        let table = markdown::render(rows);
        println!("\n{table}\n");
        if self.quick {
            return Ok(());
        }
        markdown::publish(page, name, &table)
    }
}

/// Makes a row of a table from cells of any printable types.
#[macro_export]
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub use row;

/// A row of two figures and their ratio.
pub fn compared(label: &str, ours: f64, theirs: f64, show: fn(f64) -> String) -> Vec<String> {
    let ratio = ours / theirs;
    let decimals = if ratio < 1.0 { 2 } else { 1 };
    row![
        label,
        show(ours),
        show(theirs),
        format!("{ratio:.decimals$}x")
    ]
}

pub fn per_second(rate: f64) -> String {
    format!("{:.1}k/s", rate / 1e3)
}

pub fn milliseconds(length: f64) -> String {
    format!("{length:.1} ms")
}
