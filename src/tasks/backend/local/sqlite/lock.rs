//! Keeps other stores away from an open file, and notices when the file is taken away.
//!
//! SQLite's own lock is not enough. It is a POSIX lock, which a process loses when it closes any
//! descriptor of the file, as `std::fs::copy` does. A `flock` belongs to one descriptor, and stays.

use std::cell::Cell;
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::failure::{IN_USE, io_failure};
use super::paths::with_suffix;
use crate::error::{Error, Kind};

/// Long enough for a store that was just dropped to let go of the file.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(5);
/// Once a file's metadata has been read, Linux gives its next write a fresh timestamp, which makes
/// the sync after it slower. So between these checks the log only has to exist.
const LOG_IDENTITY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Lock {
    /// As the user gave it, for messages.
    path: PathBuf,
    file: Watched,
    log: Option<Watched>,
    log_identified: Cell<Instant>,
    /// As it was at opening.
    metadata: Metadata,
    locked: File,
    /// Declared last, so that it is held until `locked` has closed.
    _reservation: Reservation,
}

impl Lock {
    /// The file must exist.
    pub fn take(path: &Path) -> Result<Self, Error> {
        let fail = |error| io_failure(path, error);
        let in_use = || Kind::Unavailable.error(format!("{} {IN_USE}", path.display()));
        let real = path.canonicalize().map_err(fail)?;
        let metadata = real.metadata().map_err(fail)?;
        let file = Watched::new(real).map_err(fail)?;
        let reservation = wait_for(|| Reservation::take(&file.id)).ok_or_else(in_use)?;
        let locked = open_for_locking(&file.path).map_err(fail)?;
        let outcome = wait_for(|| outcome_of(locked.try_lock()));
        outcome.ok_or_else(in_use)?.map_err(fail)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            log: None,
            log_identified: Cell::new(Instant::now()),
            metadata,
            locked,
            _reservation: reservation,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's, even if it has been deleted.
    pub fn metadata(&self) -> Metadata {
        (self.file.path.metadata()).unwrap_or_else(|_| self.metadata.clone())
    }

    /// From now on the write-ahead log must stay in place too.
    pub fn watch_log(&mut self) -> Result<(), Error> {
        let log = Watched::new(with_suffix(&self.file.path, "-wal"));
        self.log = Some(log.map_err(|error| io_failure(&self.path, error))?);
        Ok(())
    }

    pub fn check_file(&self) -> Result<(), Error> {
        self.file.check()
    }

    /// Fails if the next opening would not find what is committed now.
    pub fn check_file_and_log(&self) -> Result<(), Error> {
        self.file.check()?;
        if let Some(log) = &self.log
            && (self.log_identified.get().elapsed() >= LOG_IDENTITY_INTERVAL || log.is_missing())
        {
            log.check()?;
            self.log_identified.set(Instant::now());
        }
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has been forked shares the descriptor.
        let _ = self.locked.unlock();
    }
}

/// On Linux the database itself is locked, which holds under every name that it has. Elsewhere that
/// lock would shut out SQLite's own, so a file beside it stands in.
fn open_for_locking(database: &Path) -> io::Result<File> {
    if cfg!(any(target_os = "linux", target_os = "android")) {
        return File::open(database);
    }
    let path = with_suffix(database, "-lock");
    (File::options().write(true).create(true).truncate(false)).open(path)
}

/// `None` while someone else holds the lock.
fn outcome_of(locking: Result<(), TryLockError>) -> Option<io::Result<()>> {
    match locking {
        Ok(()) => Some(Ok(())),
        Err(TryLockError::WouldBlock) => None,
        // As on Android, where the standard library has no `flock`.
        Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => {
            tracing::warn!(%error, "no flock, so only SQLite's own lock guards the file");
            Some(Ok(()))
        }
        Err(TryLockError::Error(error)) => Some(Err(error)),
    }
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match attempt() {
            None if Instant::now() < deadline => std::thread::sleep(LOCK_RETRY),
            outcome => return outcome,
        }
    }
}

/// A path that must go on naming the same file.
struct Watched {
    path: PathBuf,
    id: FileId,
}

impl Watched {
    fn new(path: PathBuf) -> io::Result<Self> {
        let id = file_id(&path)?;
        Ok(Self { path, id })
    }

    /// Finds out without reading the file's metadata.
    fn is_missing(&self) -> bool {
        (self.path.read_link()).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    fn check(&self) -> Result<(), Error> {
        match file_id(&self.path) {
            Ok(id) if id == self.id => Ok(()),
            // A process that has given up its privileges can no longer look.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            _ => Err(Kind::Unavailable.error(format!(
                "{} was deleted, moved or replaced while open; `backup` can still save its tasks",
                self.path.display()
            ))),
        }
    }
}

/// The device and the inode.
#[cfg(unix)]
type FileId = (u64, u64);

#[cfg(unix)]
fn file_id(path: &Path) -> io::Result<FileId> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody delete or move a file that SQLite has open, so its path identifies it.
#[cfg(not(unix))]
type FileId = PathBuf;

#[cfg(not(unix))]
fn file_id(path: &Path) -> io::Result<FileId> {
    Ok(path.to_owned())
}

/// The sole right within this process to open a file. Without it, a store that lost the race for
/// the `flock` would close its descriptor, and so drop the POSIX lock of the store that won.
struct Reservation(FileId);

fn reserved() -> MutexGuard<'static, Vec<FileId>> {
    static RESERVED: Mutex<Vec<FileId>> = Mutex::new(Vec::new());
    RESERVED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reservation {
    fn take(id: &FileId) -> Option<Self> {
        let mut reserved = reserved();
        (!reserved.contains(id)).then(|| {
            reserved.push(id.to_owned());
            Self(id.to_owned())
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        reserved().retain(|id| *id != self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_without_flock_opens_but_a_flock_that_fails_does_not() {
        let failing = |kind: ErrorKind| outcome_of(Err(TryLockError::Error(kind.into())));
        assert!(matches!(failing(ErrorKind::Unsupported), Some(Ok(()))));
        assert!(matches!(failing(ErrorKind::OutOfMemory), Some(Err(_))));
    }
}
