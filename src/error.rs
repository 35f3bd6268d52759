//! The one error type of the task queue and the RabbitMQ queue.

use std::fmt;
use std::sync::Arc;

type Source = Arc<dyn std::error::Error + Send + Sync>;

/// Why a call failed. The message names the cause and never shows a password.
///
/// The message includes that of its `source`, whose type may change in any release.
#[derive(Debug, Clone)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    message: String,
    source: Option<Source>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    InvalidInput,
    Unavailable,
    Full,
    LeaseLost,
    Decode,
    Closed,
    Incompatible,
    Denied,
    Conflict,
}

impl Kind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error(Arc::new(Details {
            kind: self,
            message: message.into(),
            source: None,
        }))
    }

    pub fn because(
        self,
        context: impl fmt::Display,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Error {
        Error(Arc::new(Details {
            kind: self,
            message: format!("{context}: {source}"),
            source: Some(Arc::new(source)),
        }))
    }
}

impl Error {
    pub(crate) fn closed() -> Self {
        Kind::Closed.error("the queue is closed")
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

    /// The store is out of disk or memory, or a broker is at its limit on queues or connections. This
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

    /// `close` has been called.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.0.kind == Kind::Closed
    }

    /// What is stored there is someone else's, damaged or in a newer format, or the server is too
    /// old. It was left untouched. `Store::open_existing` also refuses an older format in this way.
    #[must_use]
    pub fn is_incompatible(&self) -> bool {
        self.0.kind == Kind::Incompatible
    }

    /// The credentials were refused, or lack a permission.
    #[must_use]
    pub fn is_denied(&self) -> bool {
        self.0.kind == Kind::Denied
    }

    /// Your PostgreSQL transaction met a serialization failure or a deadlock. Roll it back, and
    /// run all of it again.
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
