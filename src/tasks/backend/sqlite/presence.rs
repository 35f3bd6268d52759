//! Notices when the file is taken away. SQLite would go on committing to it, and nobody would find those tasks again.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::paths::with_suffix;
use crate::error::{Error, Kind};

/// Once a file's metadata has been read, Linux gives its next write a fresh timestamp, which makes
/// the sync after it slower. So between these checks the log only has to exist.
const LOG_IDENTITY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Presence {
    file: Watched,
    log: Watched,
    log_identified: Mutex<Instant>,
    /// As it was at opening.
    metadata: Metadata,
}

impl Presence {
    /// The file must be open, in WAL mode.
    pub fn watch(path: &Path) -> io::Result<Self> {
        // SQLite keeps its log beside the file itself, not beside a link to it.
        let real = path.canonicalize()?;
        Ok(Self {
            metadata: real.metadata()?,
            log: Watched::new(with_suffix(&real, "-wal"))?,
            file: Watched::new(real)?,
            log_identified: Mutex::new(Instant::now()),
        })
    }

    /// The file's, even if it has been deleted.
    pub fn metadata(&self) -> Metadata {
        (self.file.path.metadata()).unwrap_or_else(|_| self.metadata.clone())
    }

    /// With no link in it.
    pub fn real_path(&self) -> &Path {
        &self.file.path
    }

    pub fn is_named(&self, path: &Path) -> bool {
        path == self.file.path || path.canonicalize().is_ok_and(|real| real == self.file.path)
    }

    pub fn check_file(&self) -> Result<(), Error> {
        self.file.check()
    }

    /// Fails if the next opening would not find what is committed now.
    pub fn check_file_and_log(&self) -> Result<(), Error> {
        self.file.check()?;
        let mut identified = (self.log_identified.lock()).unwrap_or_else(PoisonError::into_inner);
        if identified.elapsed() >= LOG_IDENTITY_INTERVAL || self.log.is_missing() {
            self.log.check()?;
            *identified = Instant::now();
        }
        Ok(())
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
