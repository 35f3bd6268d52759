//! Puts a table into a page of `docs`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

/// The first row is the header. The first column is a label and the others are figures.
pub fn render(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Builder::from_iter(rows).build();
    table.with(Style::markdown());
    table.modify(Columns::new(1..), Alignment::right());
    table.to_string()
}

/// Replaces what is between `<!-- name -->` and `<!-- /name -->`.
pub fn publish(page: &str, name: &str, table: &str) -> Result<()> {
    let path = Path::new(DOCS).join(page);
    let text = fs::read_to_string(&path).with_context(|| format!("reading docs/{page}"))?;
    let (open, close) = (format!("<!-- {name} -->"), format!("<!-- /{name} -->"));
    let missing = || format!("docs/{page} has no block {open} ... {close}");
    let (before, rest) = text.split_once(&open).with_context(missing)?;
    let (_, after) = rest.split_once(&close).with_context(missing)?;
    fs::write(path, format!("{before}{open}\n\n{table}\n\n{close}{after}"))
        .with_context(|| format!("writing docs/{page}"))
}
