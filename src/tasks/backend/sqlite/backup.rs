//! Copies the whole database with SQLite's online backup, from one snapshot, on a thread of its own.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use tokio::sync::oneshot;

use super::failure::{LOCKED, failure, io_failure};
use super::paths::{check_directory, create_temporary, with_suffix};
use super::{Database, spawn};
use crate::error::{Error, Kind};
use crate::tasks::backend::BackupScope;

/// The connection that backups and checkpoints take turns on. It is opened with the store, so that it can still read a file that has
/// been deleted.
pub(super) type Reader = Mutex<Connection>;

pub(super) async fn back_up(
    database: Arc<Database>,
    reader: Arc<Reader>,
    to: PathBuf,
    scope: BackupScope,
) -> Result<(), Error> {
    let (report, outcome) = oneshot::channel();
    let holds_close_up = database.closing.watch();
    spawn("duewheel-backup", move || {
        let source = reader.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = report.send(copy(&database, &source, &to, scope));
        drop(source);
        drop((reader, holds_close_up));
    })?;
    let panicked = |_| Kind::Unavailable.error("the backup's thread panicked");
    outcome.await.map_err(panicked)?
}

fn copy(
    database: &Database,
    source: &Connection,
    to: &Path,
    scope: BackupScope,
) -> Result<(), Error> {
    check_directory(to)?;
    // SQLite would apply a leftover log to the copy.
    let taken = ["", "-wal", "-journal"].map(|suffix| with_suffix(to, suffix));
    if let Some(taken) = taken.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(already_exists(taken));
    }
    let has_other_tables =
        || has_other_tables(source).map_err(|error| failure(&database.path, error));
    if scope == BackupScope::OnlyTasks && has_other_tables()? {
        return Err(Kind::InvalidInput.error(
            "the file also holds the application's own tables, which the admin does not hand out: \
             run `duewheel backup` on its machine, with the file's URL",
        ));
    }
    let (file, path) = create_temporary(to).map_err(|error| io_failure(to, error))?;
    let partial = PartialFile { file, path };
    if copy_pages(source, &partial.path).map_err(|error| failure(to, error))? != StepResult::Done {
        return Err(Kind::Unavailable.error(format!("{} {LOCKED}", database.path.display())));
    }
    let published = partial.publish(to, &database.presence.metadata());
    published.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => already_exists(to),
        _ => io_failure(to, error),
    })
}

fn has_other_tables(source: &Connection) -> rusqlite::Result<bool> {
    let sql = "SELECT count(*) > 0 FROM sqlite_schema WHERE tbl_name NOT GLOB 'duewheel_*' AND tbl_name NOT GLOB 'sqlite_*'";
    source.query_row(sql, [], |row| row.get(0))
}

/// In one step, since each commit between steps would make it start again.
fn copy_pages(source: &Connection, to: &Path) -> rusqlite::Result<StepResult> {
    let mut target = Connection::open(to)?;
    // The copy needs no journal, since it gets its name only once it is whole.
    target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    Backup::new(source, &mut target)?.step(-1)
}

fn already_exists(path: &Path) -> Error {
    Kind::InvalidInput.error(format!("{} already exists", path.display()))
}

/// A file under a temporary name, which is removed on drop.
struct PartialFile {
    file: File,
    path: PathBuf,
}

impl PartialFile {
    /// Gives it the permissions of `like` and then, durably, the name `to`.
    fn publish(self, to: &Path, like: &Metadata) -> io::Result<()> {
        copy_permissions(like, &self.file)?;
        self.file.sync_all()?;
        // Unlike a rename, a link never replaces a file. But not every file system has links.
        if fs::hard_link(&self.path, to).is_err() {
            if to.symlink_metadata().is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            fs::rename(&self.path, to)?;
        }
        drop(self);
        // Windows cannot open a directory, nor can a user who may only write to it.
        match to.parent().map(File::open) {
            Some(Ok(directory)) => directory.sync_all(),
            _ => Ok(()),
        }
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(unix)]
fn copy_permissions(from: &Metadata, to: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    // What the store's group may do is not for another group.
    let mask = match fchown(to, None, Some(from.gid())) {
        Ok(()) => 0o777,
        Err(_) => 0o707,
    };
    // A file system without permissions refuses, and the copy then stays as it was created.
    let _ = to.set_permissions(fs::Permissions::from_mode(from.mode() & mask));
    Ok(())
}

#[cfg(not(unix))]
fn copy_permissions(from: &Metadata, to: &File) -> io::Result<()> {
    to.set_permissions(from.permissions())
}
