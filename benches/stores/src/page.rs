//! Publishes a table in a page of `docs`.

use anyhow::Result;

use crate::markdown;

#[derive(clap::Args)]
pub struct Report {
    /// Tries the workloads at small sizes, prints the table and writes nothing.
    #[arg(long)]
    pub quick: bool,
}

impl Report {
    /// Prints a table whose first row is its header, and puts it between `<!-- name -->` and
    /// `<!-- /name -->` in the page.
    pub fn table(&self, page: &str, name: &str, rows: Vec<Vec<String>>) -> Result<()> {
        let table = markdown::render(rows);
        println!("\n{table}\n");
        if self.quick {
            return Ok(());
        }
        markdown::publish(page, name, &table)
    }
}

/// Makes a row of a table from cells of any printable types.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
