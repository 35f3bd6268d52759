//! Turns the errors of SQLite and of the file system into ours.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rusqlite::ErrorCode;

use super::file::FORMAT;
use super::paths::create_temporary;
use super::sql::Stop;
use crate::error::{Error, Kind};

pub(super) const LOCKED: &str = "is locked by another connection";

pub(super) fn stopped(path: &Path, stop: Stop) -> Error {
    match stop {
        Stop::Failed(error) => failure(path, error),
        Stop::Upgraded(format) => newer_format(path, format),
        Stop::NeedsLock | Stop::Again(_) => unreachable!("{stop:?} is no failure"),
    }
}

pub(super) fn newer_format(path: &Path, format: i64) -> Error {
    Kind::Incompatible.error(format!(
        "{} is in format {format}, and this duewheel reads formats up to {FORMAT}",
        path.display()
    ))
}

pub(super) fn io_failure(path: &Path, error: io::Error) -> Error {
    describe(path, kind_of(&error), error)
}

/// SQLite reports a missing permission or a spent quota as a bare I/O error. Writing beside the file meets the
/// same obstacle, and names it. The file itself is never opened for that, since closing it would drop SQLite's locks.
pub(super) fn failure(path: &Path, error: rusqlite::Error) -> Error {
    let (kind, what) = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (Kind::Unavailable, LOCKED),
        Some(ErrorCode::NotADatabase) => (Kind::Incompatible, "is not a database"),
        // An error without an SQLite code comes from reading a row that has an unexpected value.
        Some(ErrorCode::DatabaseCorrupt) | None => (Kind::Incompatible, "is damaged"),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::Unknown) => {
            (Kind::Incompatible, "does not have the tables of its format")
        }
        Some(ErrorCode::DiskFull) => return describe(path, Kind::Full, error),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            return describe(path, Kind::Denied, error);
        }
        Some(code @ (ErrorCode::SystemIoFailure | ErrorCode::CannotOpen)) => {
            return match try_directory(path) {
                Err(cause) => io_failure(path, cause),
                Ok(()) if code == ErrorCode::CannotOpen => describe(path, Kind::Denied, error),
                Ok(()) => describe(path, Kind::Unavailable, error),
            };
        }
        Some(_) => return describe(path, Kind::Unavailable, error),
    };
    kind.because(format_args!("{} {what}", path.display()), error)
}

fn try_directory(beside: &Path) -> io::Result<()> {
    let real = beside.canonicalize();
    let (mut file, path) = create_temporary(real.as_deref().unwrap_or(beside))?;
    let written = file.write_all(&[0]).and_then(|()| file.sync_data());
    drop(file);
    written.and(fs::remove_file(path))
}

fn kind_of(error: &io::Error) -> Kind {
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Kind::Denied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Kind::Full,
        _ => Kind::Unavailable,
    }
}

fn describe(
    path: &Path,
    kind: Kind,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> Error {
    let what = match kind {
        Kind::Full => "has no room",
        Kind::Denied => "or its directory may not be written",
        _ => "could not be read or written",
    };
    kind.because(format_args!("{} {what}", path.display()), cause)
}
