//! Publishes a table in a page of `docs`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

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
        let mut table = Builder::from(rows).build();
        table.with(Style::markdown());
        table.modify(Columns::new(1..), Alignment::right());
        println!("\n{table}\n");
        if self.quick {
            return Ok(());
        }
        let path = Path::new(DOCS).join(page);
        let text = fs::read_to_string(&path).with_context(|| format!("reading docs/{page}"))?;
        let (open, close) = (format!("<!-- {name} -->"), format!("<!-- /{name} -->"));
        let missing = || format!("docs/{page} has no block {open} ... {close}");
        let (before, rest) = text.split_once(&open).with_context(missing)?;
        let (_, after) = rest.split_once(&close).with_context(missing)?;
        fs::write(path, format!("{before}{open}\n\n{table}\n\n{close}{after}"))
            .with_context(|| format!("writing docs/{page}"))
    }
}

/// Makes a row of a table from cells of any printable types.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
