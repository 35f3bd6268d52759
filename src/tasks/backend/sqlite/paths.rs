//! The paths of a store's files: from its URL, and beside one another.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::failure::io_failure;
use crate::client::parameters::Parameters;
use crate::error::{Error, Kind};

/// How long a call waits for another connection's write transaction.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(30);
/// The most that SQLite takes: 24 days.
const LONGEST_TIME_LIMIT: Duration = Duration::from_millis(i32::MAX as u64);

/// Gives the path and the time limit. `location` is what follows `sqlite:`.
pub(super) fn read_url(location: &str) -> Result<(PathBuf, Duration), Error> {
    let location = location.strip_prefix("//").unwrap_or(location);
    let (path, query) = location.split_once('?').unwrap_or((location, ""));
    let mut parameters = Parameters::parse("SQLite", query)?;
    // `rwc` is what we do anyway, and a URL that sqlx shares has it.
    parameters.take_if("mode", "rwc");
    let limit_ms: Option<NonZeroU32> = parameters.take_number("timeout_ms")?;
    parameters.finish("timeout_ms and mode=rwc; write a `?` in a path as %3F")?;
    let limit = limit_ms.map(|ms| Duration::from_millis(ms.get().into()));
    Ok((
        read_path(path)?,
        limit.unwrap_or(DEFAULT_TIME_LIMIT).min(LONGEST_TIME_LIMIT),
    ))
}

fn read_path(path: &str) -> Result<PathBuf, Error> {
    let refuse = |message| Err(Kind::InvalidInput.error(message));
    let path = percent_decode_str(path).decode_utf8();
    let path = path.map_err(|error| Kind::InvalidInput.because("bad path in the URL", error))?;
    match &*path {
        "" | ":memory:" => {
            refuse("sqlite: needs the path of a file; for a store in memory, open `memory:`")
        }
        path if path.starts_with("file:") => refuse(
            "sqlite: takes a path, not a `file:` URI; for a file of that name, write `./file:`",
        ),
        path if path.contains('\0') => refuse("bad path in the URL: it has a zero byte"),
        path if cfg!(windows) => absolute(Path::new(without_slash_before_drive(path))),
        path => absolute(Path::new(path)),
    }
}

/// A URL spells `C:/shop.db` as `/C:/shop.db`.
fn without_slash_before_drive(path: &str) -> &str {
    match path.as_bytes() {
        [b'/', drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic() => &path[1..],
        _ => path,
    }
}

/// This also keeps SQLite from reading a name such as `file:x` as a URI.
pub(super) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| Kind::InvalidInput.because(path.display(), error))
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.to_owned();
    path.as_mut_os_string().push(suffix);
    path
}

/// Checks that `path` could name a file.
pub(super) fn check_directory(path: &Path) -> Result<(), Error> {
    let directory = path.parent().unwrap_or(path);
    let message = match directory.metadata() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(io_failure(path, error));
        }
        _ if !directory.is_dir() => format!("the directory {} does not exist", directory.display()),
        _ if path.is_dir() => format!("{} is a directory, not a file", path.display()),
        _ => return Ok(()),
    };
    Err(Kind::InvalidInput.error(message))
}

/// Creates a file in the directory of `beside`, which only its owner can read.
pub(super) fn create_temporary(beside: &Path) -> io::Result<(File, PathBuf)> {
    let random = RandomState::new().hash_one(());
    let path = beside.with_file_name(format!("duewheel-{random:016x}.tmp"));
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    Ok((options.write(true).create_new(true).open(&path)?, path))
}

#[cfg(test)]
mod tests {
    use super::without_slash_before_drive;

    #[test]
    fn a_windows_url_names_its_drive() {
        assert_eq!(without_slash_before_drive("/C:/x.db"), "C:/x.db");
        assert_eq!(without_slash_before_drive(r"/d:\x.db"), r"d:\x.db");
        for path in ["C:/x.db", "/data/x.db", "//host/share/x.db", "/1:/x.db"] {
            assert_eq!(without_slash_before_drive(path), path);
        }
    }
}
