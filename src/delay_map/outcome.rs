//! The results and errors of the maps' methods.

use std::fmt;

use tokio::time::Instant;

/// The answer to a cancel. Only `Cancelled` means that the item will not fire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "only `Cancelled` means that the item will not fire"]
pub enum Cancel<V> {
    /// It was in time, and here is the value.
    Cancelled(V),
    /// The deadline has passed, and nothing was changed. The item is delivered, or has been.
    TooLate,
    /// There is no such id, perhaps because it has been delivered.
    NotFound,
}

impl<V> Cancel<V> {
    /// Whether it was in time, so that the item will not fire.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Cancelled(_))
    }

    #[inline]
    pub(crate) fn map<U>(self, convert: impl FnOnce(V) -> U) -> Cancel<U> {
        match self {
            Self::Cancelled(value) => Cancel::Cancelled(convert(value)),
            Self::TooLate => Cancel::TooLate,
            Self::NotFound => Cancel::NotFound,
        }
    }
}

/// An entry that has left a map, by falling due or being drained.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Due<K, V> {
    /// The id that it was inserted under.
    pub key: K,
    /// Its value.
    pub value: V,
    /// Its deadline exactly as given, not the time of delivery.
    pub deadline: Instant,
}

/// An insert that was refused. It hands the key and the value back.
pub struct InsertError<K, V> {
    pub(super) refusal: Refusal,
    pub(super) key: K,
    pub(super) value: V,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    Occupied,
    Full { limit: usize },
    Closed,
}

impl<K, V> InsertError<K, V> {
    /// Whether `try_insert` found the key in the map already.
    #[must_use]
    pub fn is_occupied(&self) -> bool {
        self.refusal == Refusal::Occupied
    }

    /// Whether the map was at its [limit](super::SharedDelayMap::with_limit).
    #[must_use]
    pub fn is_full(&self) -> bool {
        matches!(self.refusal, Refusal::Full { .. })
    }

    /// Whether the map was [closed](super::SharedDelayMap::close).
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.refusal == Refusal::Closed
    }

    /// The key and the value that were not inserted.
    pub fn into_inner(self) -> (K, V) {
        (self.key, self.value)
    }
}

// Leaves the key and value out, so that `unwrap` and `?` work for any of them and log neither.
impl<K, V> fmt::Debug for InsertError<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InsertError").field(&self.refusal).finish()
    }
}

impl<K, V> fmt::Display for InsertError<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.refusal {
            Refusal::Occupied => f.write_str("the key is already in the map"),
            Refusal::Full { limit } => write!(f, "the map is at its limit of {limit} entries"),
            Refusal::Closed => f.write_str("the map is closed"),
        }
    }
}

impl<K, V> std::error::Error for InsertError<K, V> {}
