//! Why a request or a command failed.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    InvalidInput,
    Denied,
    NotFound,
    /// The task is there, but its state does not allow the change.
    WrongState,
    Incompatible,
    Unavailable,
    /// Also any kind that a later release adds.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

/// The reply to any call that fails.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failed {
    pub error: Failure,
}

impl Kind {
    pub fn failure(self, message: impl Display) -> Failure {
        Failure {
            kind: self,
            message: message.to_string(),
        }
    }
}

impl Failure {
    /// Adds what to do about it.
    pub fn advise(self, advice: impl Display) -> Self {
        (self.kind).failure(format_args!("{}. {advice}", self.message))
    }

    /// Adds what else went wrong, which may be the cause.
    pub fn beside(mut self, others: &[Self]) -> Self {
        for other in others {
            self.message = format!("{}; {}", self.message, other.message);
        }
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => Kind::InvalidInput,
            ErrorKind::Unavailable | ErrorKind::Full | ErrorKind::Closed => Kind::Unavailable,
            ErrorKind::Denied => Kind::Denied,
            ErrorKind::Incompatible => Kind::Incompatible,
            _ => Kind::Other,
        };
        kind.failure(error)
    }
}
