//! What a failed statement means, to the caller and to the driver.

use std::fmt;

use crate::error::{Error, Kind};
use crate::postgres::ExecutorError;

pub(super) struct Failure {
    pub error: Error,
    pub recovery: Recovery,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    /// The server refused the statement for good. The connection is fine.
    Fail,
    /// The server rolled the statement back, and may accept it later.
    Retry,
    /// The same, but on a new connection.
    ReconnectAndRetry,
    /// The statement may have committed.
    ReconnectAndFail,
}

impl Recovery {
    pub fn keeps_connection(self) -> bool {
        matches!(self, Self::Fail | Self::Retry)
    }
}

impl Failure {
    pub fn of(server: &str, cause: ExecutorError) -> Self {
        let recovery = match cause.sqlstate() {
            // A deadlock, or a lock timeout, which can also show as 57014.
            Some("40P01" | "55P03" | "57014") => Recovery::Retry,
            // Read-only after a failover, or a serialization failure, if the database's default
            // isolation has changed.
            Some("25006" | "40001") => Recovery::ReconnectAndRetry,
            // The connection failed or was ended, perhaps just after the commit.
            Some(code) if code.starts_with("08") || code.starts_with("57") => {
                Recovery::ReconnectAndFail
            }
            Some(_) => Recovery::Fail,
            None => Recovery::ReconnectAndFail,
        };
        let error = match explain(format_args!("PostgreSQL at {server}"), cause) {
            // On our own connections, a conflict is nothing that the caller could mend.
            error if error.is_conflict() => Kind::Unavailable.error(error.to_string()),
            error => error,
        };
        Self { error, recovery }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let recovery = Recovery::Fail;
        Self { error, recovery }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Chooses the error's kind by its SQLSTATE.
pub(super) fn explain(server: impl fmt::Display, cause: ExecutorError) -> Error {
    let (kind, what) = match cause.sqlstate() {
        // Raised by `duewheel.ack`.
        Some("DW001") => (Kind::LeaseLost, "refused the acknowledgement"),
        Some("DW002") => (Kind::InvalidInput, "refused the acknowledgement"),
        Some("40001" | "40P01") => (Kind::Conflict, "rolled the transaction back"),
        Some("28000" | "28P01") => (Kind::Denied, "refused the user or password"),
        Some("42501") => (Kind::Denied, "refused the user a permission"),
        Some("3D000") => (Kind::InvalidInput, "has no such database"),
        Some("3F000" | "42P01" | "42883" | "42703" | "42704") => {
            (Kind::Incompatible, "lacks duewheel's schema, or part of it")
        }
        Some("53100" | "53200") => (Kind::Full, "is out of disk or memory"),
        Some("53300") => (Kind::Full, "takes no more connections"),
        // Only the caller's own transaction can be in this state.
        Some("25P02") => (
            Kind::InvalidInput,
            "was given a transaction that has failed",
        ),
        Some(code) if is_passing(code) => (Kind::Unavailable, "refused the call"),
        // A value, or one past the server's own limits.
        Some(code) if code.starts_with("22") || code.starts_with("54") => {
            (Kind::InvalidInput, "refused the input")
        }
        // Such as by a constraint, a trigger or a publication that someone has added, or for damage.
        Some(_) => (Kind::Incompatible, "cannot run the call on this schema"),
        None => (Kind::Unavailable, "could not be reached"),
    };
    kind.because(format_args!("{server} {what}"), cause)
}

/// Whether a later try can succeed: the trouble is with the connection, a rollback, resources, a lock,
/// a shutdown, the server's own system, a standby, or a pooler, which reports its own faults as XX000.
fn is_passing(sqlstate: &str) -> bool {
    let starts = [
        "08", "25", "40", "53", "55006", "55P03", "57", "58", "72", "XX000",
    ];
    starts.iter().any(|start| sqlstate.starts_with(start))
}

/// Stands in for the driver's error, whose message could quote a payload.
pub(super) fn wrong_shape() -> Error {
    Kind::Incompatible.error("PostgreSQL gave a reply of the wrong shape")
}
