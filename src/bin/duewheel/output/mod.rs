//! All that the program prints. Text from elsewhere is escaped here, and nowhere else.

mod array;
mod escape;
pub mod progress;
mod table;

use std::io::{self, ErrorKind, Write};

use duewheel::admin::wire::Failed;
use serde::Serialize;

use crate::failure::{Failure, Kind, Result};
pub use array::Array;
pub use table::Table;

pub struct Output {
    pub is_json: bool,
    is_closed: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self {
            is_json,
            is_closed: false,
        }
    }

    /// Whether the reader has gone, as `head` does. That is no failure.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Prints `value` for a script, or `sentence` for a person.
    pub fn report(&mut self, value: &impl Serialize, sentence: &str) -> Result {
        match self.is_json {
            true => self.json(value),
            false => self.line(sentence),
        }
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result {
        self.verbatim(&format!("{}\n", to_json(value)))
    }

    pub fn line(&mut self, text: &str) -> Result {
        self.verbatim(&format!("{}\n", escape::text(text)))
    }

    /// Prints the rows that were added since the table was last printed.
    pub fn table(&mut self, table: &mut Table) -> Result {
        self.verbatim(&table.take_lines())
    }

    /// Only for the program's own text, and for what [`to_json`] gives.
    pub fn verbatim(&mut self, text: &str) -> Result {
        let mut stdout = io::stdout().lock();
        match (stdout.write_all(text.as_bytes())).and_then(|()| stdout.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
            Err(error) => return Err(Kind::Other.failure(format_args!("cannot print: {error}"))),
        }
        Ok(())
    }

    pub fn failure(&self, error: Failure) {
        match self.is_json {
            true => to_stderr(&format!("{}\n", to_json(&Failed { error }))),
            false => note(&format!("error: {}", error.message)),
        }
    }
}

fn to_json(value: &impl Serialize) -> String {
    escape::json(&serde_json::to_string(value).expect("the program's own types always encode"))
}

/// A line on standard error.
pub fn note(text: &str) {
    to_stderr(&format!("{}\n", escape::text(text)));
}

/// A question on standard error, with the cursor left after it.
pub fn prompt(question: &str) {
    to_stderr(&format!("{} ", escape::text(question)));
}

fn to_stderr(text: &str) {
    // There is nowhere left to report a failure, and `eprint!` would panic.
    let _ = io::stderr().write_all(text.as_bytes());
}
