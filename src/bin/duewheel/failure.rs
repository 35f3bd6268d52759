//! Why a command failed, and the exit code that says so.

use std::fmt::Display;

use duewheel::tasks::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

/// Scripts rely on the names and the exit codes, which `docs/command-line.md` lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    InvalidInput = 2,
    NotFound = 3,
    /// The task is there, but its state does not allow the change.
    WrongState = 4,
    Unavailable = 5,
    Denied = 6,
    Incompatible = 7,
    #[serde(other)]
    Other = 1,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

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
}

/// For a command that has printed what it could read: its exit code must show that some was missing.
pub fn report_missing(failures: impl IntoIterator<Item = Failure>) -> Result {
    let joined = failures
        .into_iter()
        .reduce(|all, next| all.advise(next.message));
    joined.map_or(Ok(()), Err)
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
