//! The one error type of the task queue and the RabbitMQ queue.

use std::fmt;
use std::sync::Arc;

/// Why a call failed. The message names the cause and never shows a password.
///
/// An error means that nothing was changed, unless it [`is_unavailable`](Self::is_unavailable). The
/// calls that work in steps, such as `add_all`, say what their earlier steps leave.
///
/// The message is the whole story, so there is no `source` to print a second time.
#[derive(Debug, Clone)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
}

/// What kind of [`Error`] it is. Each is described by the predicate of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// See [`Error::is_invalid_input`].
    InvalidInput,
    /// See [`Error::is_unavailable`], which also holds for `Full`.
    Unavailable,
    /// See [`Error::is_full`].
    Full,
    /// See [`Error::is_lease_lost`].
    LeaseLost,
    /// See [`Error::is_decode`].
    Decode,
    /// See [`Error::is_closed`].
    Closed,
    /// See [`Error::is_incompatible`].
    Incompatible,
    /// See [`Error::is_denied`].
    Denied,
    /// See [`Error::is_conflict`].
    Conflict,
}

pub(crate) use ErrorKind as Kind;

impl ErrorKind {
    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error(Arc::new(Details {
            kind: self,
            message: message.into(),
        }))
    }

    /// Libraries differ on whether a message includes its source's, so each is added only if it is new.
    pub(crate) fn because(
        self,
        context: impl fmt::Display,
        cause: impl std::error::Error,
    ) -> Error {
        let mut message = format!("{context}: {cause}");
        for source in std::iter::successors(cause.source(), |source| source.source()) {
            let source = source.to_string();
            if !message.contains(&source) {
                message = format!("{message}: {source}");
            }
        }
        self.error(message)
    }
}

impl Error {
    pub(crate) fn closed() -> Self {
        Kind::Closed.error("the queue is closed")
    }

    /// Its kind, to match on.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// An argument, option or URL was refused, and nothing was changed.
    #[must_use]
    pub fn is_invalid_input(&self) -> bool {
        self.0.kind == Kind::InvalidInput
    }

    /// The store could not be reached or could not commit. The outcome is unknown: the call may
    /// have taken effect. Try again later.
    #[must_use]
    pub fn is_unavailable(&self) -> bool {
        matches!(self.0.kind, Kind::Unavailable | Kind::Full)
    }

    /// The store is out of disk or memory, or its server is at a limit on queues or connections. This
    /// is one case of [`is_unavailable`](Self::is_unavailable).
    #[must_use]
    pub fn is_full(&self) -> bool {
        self.0.kind == Kind::Full
    }

    /// The lease had already ended, and nothing was changed. Another worker may have the task.
    #[must_use]
    pub fn is_lease_lost(&self) -> bool {
        self.0.kind == Kind::LeaseLost
    }

    /// A stored payload is not the JSON of the queue's type.
    #[must_use]
    pub fn is_decode(&self) -> bool {
        self.0.kind == Kind::Decode
    }

    /// `close` has been called, or the runtime that served this handle has ended.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.0.kind == Kind::Closed
    }

    /// What is stored there is someone else's, damaged or in a newer format, or the server is too
    /// old or is a Redis that may lose tasks. It was left untouched. `Store::open_existing` also
    /// refuses an older format in this way.
    #[must_use]
    pub fn is_incompatible(&self) -> bool {
        self.0.kind == Kind::Incompatible
    }

    /// The credentials were refused, or lack a permission.
    #[must_use]
    pub fn is_denied(&self) -> bool {
        self.0.kind == Kind::Denied
    }

    /// Your transaction met a serialization failure or a deadlock, or could not get SQLite's write lock. Roll it
    /// back, and run all of it again.
    #[must_use]
    pub fn is_conflict(&self) -> bool {
        self.0.kind == Kind::Conflict
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
