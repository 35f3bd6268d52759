//! A JSON array that is printed in parts, so that a long one is never held whole.

use serde::Serialize;

use super::{Output, to_json};
use crate::failure::Result;

#[derive(Default)]
pub struct Array {
    has_begun: bool,
}

impl Array {
    pub fn print(&mut self, items: &[impl Serialize], output: &mut Output) -> Result {
        let mut lines = String::new();
        for item in items {
            lines += if self.has_begun { ",\n" } else { "[\n" };
            lines += &to_json(item);
            self.has_begun = true;
        }
        output.verbatim(&lines)
    }

    pub fn end(self, output: &mut Output) -> Result {
        output.verbatim(if self.has_begun { "\n]\n" } else { "[]\n" })
    }
}
