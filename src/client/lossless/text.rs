//! Refuses JSON that is nested too deeply to be read, or whose reader would drop one of two values.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use serde_json::ser::{CompactFormatter, Formatter};

/// serde_json refuses to read arrays and objects that are nested any deeper.
const MAX_DEPTH: u32 = 127;

/// The text is shared, so that the [`Checker`] can read the keys in it.
pub(super) struct Writer<'a>(pub &'a RefCell<Vec<u8>>);

impl io::Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Checker<'a> {
    json: &'a RefCell<Vec<u8>>,
    depth: u32,
    /// Where each key of the open objects is in the text, with the depth of its object.
    keys: Vec<(u32, Range<usize>)>,
}

impl<'a> Checker<'a> {
    pub fn new(json: &'a RefCell<Vec<u8>>) -> Self {
        Self {
            json,
            depth: 0,
            keys: Vec::new(),
        }
    }

    fn descend(&mut self) -> io::Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let message = format!("it is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(io::Error::other(message));
        }
        Ok(())
    }

    /// Forgets the keys of the innermost object, and says whether two of them were the same.
    fn has_repeated_key(&mut self) -> bool {
        let json = self.json.borrow();
        let text = |(_, place): &(u32, Range<usize>)| &json[place.clone()];
        let first = self.keys.partition_point(|(depth, _)| *depth < self.depth);
        let own = &mut self.keys[first..];
        own.sort_unstable_by_key(text);
        let is_repeated = own.windows(2).any(|pair| text(&pair[0]) == text(&pair[1]));
        self.keys.truncate(first);
        is_repeated
    }
}

impl Formatter for Checker<'_> {
    fn begin_array<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.descend()?;
        CompactFormatter.begin_array(writer)
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.depth -= 1;
        CompactFormatter.end_array(writer)
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.descend()?;
        CompactFormatter.begin_object(writer)
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        CompactFormatter.begin_object_key(writer, first)?;
        let start = self.json.borrow().len();
        self.keys.push((self.depth, start..start));
        Ok(())
    }

    fn end_object_key<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        if let Some((_, place)) = self.keys.last_mut() {
            place.end = self.json.borrow().len();
        }
        Ok(())
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        // The message leaves the key out, since it is part of the payload.
        if self.has_repeated_key() {
            let message = "an object has the same key twice, as a flattened field can cause";
            return Err(io::Error::other(message));
        }
        self.depth -= 1;
        CompactFormatter.end_object(writer)
    }
}
