//! A table that is printed in parts, so that a long one is never held whole.

use comfy_table::{ColumnConstraint, Width, presets};

use super::escape;

pub struct Table {
    rows: Vec<Vec<String>>,
    /// Of the parts so far. A column never narrows, so that later parts line up.
    widths: Vec<u16>,
}

const GAP: u16 = 2;

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![headings.iter().map(ToString::to_string).collect()],
            widths: vec![0; headings.len()],
        }
    }

    pub fn add(&mut self, cells: &[String]) {
        (self.rows).push(cells.iter().map(|cell| escape::text(cell)).collect());
    }

    /// Lays out the rows added since the last call.
    pub(super) fn take_lines(&mut self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(self.rows.drain(..));
        let needed = table.column_max_content_widths();
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.saturating_add(GAP).max(*width);
            column.set_padding((0, GAP));
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(*width)));
        }
        (table.lines())
            .map(|line| format!("{}\n", line.trim_end()))
            .collect()
    }
}
