//! Turns the errors of SQLite and of the file system into ours.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rusqlite::ErrorCode;

use super::paths::{create_temporary, with_suffix};
use crate::error::{Error, Kind};

pub(super) const IN_USE: &str = "is in use by another process or another open store";

pub(super) fn failure(path: &Path, error: rusqlite::Error) -> Error {
    explain(path, error, || try_directory(path))
}

/// As [`failure`], but it may open the file to find the cause. An open store must not, since
/// closing the descriptor would drop SQLite's lock.
pub(super) fn opening_failure(path: &Path, error: rusqlite::Error) -> Error {
    let try_file = |path: &Path| match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    };
    explain(path, error, || {
        try_directory(path)?;
        try_file(&with_suffix(path, "-wal"))?;
        try_file(path)
    })
}

pub(super) fn io_failure(path: &Path, error: io::Error) -> Error {
    describe(path, kind_of(&error), error)
}

/// SQLite reports a missing permission or a spent quota as a bare I/O error. `retry` meets the
/// same obstacle through `std::fs`, which names it.
fn explain(path: &Path, error: rusqlite::Error, retry: impl FnOnce() -> io::Result<()>) -> Error {
    let (kind, what) = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (Kind::Unavailable, IN_USE),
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
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
            return match retry() {
                Err(cause) => io_failure(path, cause),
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
