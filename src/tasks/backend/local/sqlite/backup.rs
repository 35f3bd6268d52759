//! Copies a store in steps, between its commits.
//!
//! Ids are copied in the order of their numbers, and each commit is repeated on the copy for the
//! ids that no later step will reach. The last step also copies the list of queues. So the finished
//! copy is the store as of that step.
//! SQLite's own online backup would start again after every failed commit, and so might never end
//! on a full disk, where it is the way out.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::failure::{failure, io_failure};
use super::file::{ALLOW_SHRINKING, Database, create_sql};
use super::group::{Changes, of_tasks};
use super::paths::{check_directory, create_temporary, with_suffix};
use super::rows::Statements;
use crate::client::mailbox::Responder;
use crate::error::{Error, Kind};

/// One step copies about this much, which takes a few milliseconds.
const STEP_BYTES: usize = 256 << 10;

/// The backups that were asked for. One is copied at a time.
#[derive(Default)]
pub(super) struct Backups {
    waiting: VecDeque<(PathBuf, Responder<()>)>,
    copying: Option<(Backup, Responder<()>)>,
    /// Syncing a large file is slow and cannot be done in steps, so it has a thread.
    syncing: Vec<JoinHandle<()>>,
}

impl Backups {
    pub fn push(&mut self, to: PathBuf, responder: Responder<()>) {
        self.waiting
            .retain(|(_, responder)| !responder.is_abandoned());
        self.waiting.push_back((to, responder));
    }

    pub fn need_steps(&self) -> bool {
        self.copying.is_some() || !self.waiting.is_empty()
    }

    /// No id has a number above `last_number`.
    pub fn step(&mut self, database: &Database, last_number: u64) {
        if let Some((backup, _)) = &mut self.copying {
            let copied = backup.copy_some(&database.connection);
            if copied.is_err() || backup.uncopied.is_empty() {
                self.end(copied);
            }
        } else if let Some((to, responder)) = self.waiting.pop_front() {
            match Backup::start(to, database.lock.metadata(), last_number) {
                Ok(backup) => self.copying = Some((backup, responder)),
                Err(error) => responder.answer(Err(error)),
            }
        }
    }

    /// Must be told of every commit.
    pub fn repeat(&mut self, committed: &Changes) {
        if let Some((backup, _)) = &self.copying
            && let Err(error) = backup.repeat(committed)
        {
            self.end(Err(error));
        }
    }

    fn end(&mut self, copied: rusqlite::Result<()>) {
        let Some((backup, responder)) = self.copying.take() else {
            return;
        };
        self.syncing.retain(|thread| !thread.is_finished());
        let thread = thread::Builder::new().name("duewheel-backup".to_owned());
        match thread.spawn(move || responder.answer(backup.finish(copied))) {
            Ok(thread) => self.syncing.push(thread),
            // Dropping the responder has failed the call.
            Err(error) => tracing::warn!(%error, "could not start a thread for a backup"),
        }
    }

    /// Finishes them all.
    pub fn close(&mut self, database: &Database, last_number: u64) {
        while self.need_steps() {
            self.step(database, last_number);
        }
        for thread in self.syncing.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Backup {
    connection: Connection,
    partial: PartialFile,
    to: PathBuf,
    /// Of the store's file.
    metadata: Metadata,
    /// The numbers of the ids that later steps will copy.
    uncopied: Range<u64>,
}

impl Backup {
    fn start(to: PathBuf, metadata: Metadata, last_number: u64) -> Result<Self, Error> {
        check_directory(&to)?;
        // SQLite would apply a leftover log to the copy.
        let taken = ["", "-wal", "-journal"].map(|suffix| with_suffix(&to, suffix));
        if let Some(taken) = taken.iter().find(|path| path.symlink_metadata().is_ok()) {
            return Err(already_exists(taken));
        }
        let (file, path) = create_temporary(&to).map_err(|error| io_failure(&to, error))?;
        let partial = PartialFile { file, path };
        let fail = |error| failure(&to, error);
        let connection = Connection::open(&partial.path).map_err(fail)?;
        // The copy needs no journal, since it gets its name only once it is whole.
        let begin = format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {ALLOW_SHRINKING} BEGIN; {}",
            create_sql()
        );
        connection.execute_batch(&begin).map_err(fail)?;
        Ok(Self {
            connection,
            partial,
            to,
            metadata,
            uncopied: 0..last_number + 1,
        })
    }

    fn copy_some(&mut self, source: &Connection) -> rusqlite::Result<()> {
        let mut statements = Statements::new(&self.connection)?;
        self.uncopied.start = statements.copy(source, self.uncopied.clone(), STEP_BYTES)?;
        if self.uncopied.is_empty() {
            // Whole and in the last step, so that no change to them need be repeated.
            for table in ["queues", "schedules", "claim_log"] {
                self.copy_table(source, table)?;
            }
        }
        Ok(())
    }

    fn copy_table(&self, source: &Connection, table: &str) -> rusqlite::Result<()> {
        let mut select = source.prepare(&format!("SELECT * FROM {table}"))?;
        let columns = select.column_count();
        let marks = vec!["?"; columns].join(", ");
        let mut insert = self
            .connection
            .prepare(&format!("REPLACE INTO {table} VALUES ({marks})"))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let values: rusqlite::Result<Vec<Value>> =
                (0..columns).map(|column| row.get(column)).collect();
            insert.execute(params_from_iter(values?))?;
        }
        Ok(())
    }

    fn repeat(&self, committed: &Changes) -> rusqlite::Result<()> {
        let mut statements = Statements::new(&self.connection)?;
        of_tasks(committed)
            .filter(|(_, change)| !self.uncopied.contains(&change.number))
            .try_for_each(|(queue, change)| statements.write(queue, change))
    }

    fn finish(self, copied: rusqlite::Result<()>) -> Result<(), Error> {
        let committed = copied.and_then(|()| self.connection.execute_batch("COMMIT"));
        drop(self.connection);
        committed.map_err(|error| failure(&self.to, error))?;
        let published = self.partial.publish(&self.to, &self.metadata);
        published.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => already_exists(&self.to),
            _ => io_failure(&self.to, error),
        })
    }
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
