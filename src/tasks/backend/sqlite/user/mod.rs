//! The calls that run on the user's own connection, through either driver.

mod with_rusqlite;
#[cfg(feature = "with-sqlx-sqlite-0_9")]
mod with_sqlx_0_9;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::ffi;
use rusqlite::types::Value;
use rusqlite::types::ValueRef::{self, Integer};

use super::Database;
use super::change::{Change, NEXT_PART, new_parts};
use super::failure::newer_format;
use super::file::FORMAT;
use super::queue::Payload;
use super::queue_row::{CREATE_QUEUE, QUEUE_COLUMNS, QueueRow, SAVE_QUEUE, queue_columns};
use super::rows::{READ_PARTS, Stored, decide, task_columns};
use super::sql::text;
use crate::error::{Error, Kind};
use crate::tasks::backend::transaction::{ELSEWHERE, Target};
use crate::tasks::backend::{Decodable, LeaseId, copy_is_unfinished, system_now};
use crate::tasks::model::{Cancelling, Edit, Edited, Ending, Entry, NewTask, Policy, Record};
use crate::tasks::{Added, Status};
pub(crate) use with_rusqlite::run_blocking;

/// Takes the write lock, and changes nothing.
const TAKE_LOCK: &str = "DELETE FROM duewheel_lost_leases WHERE 0";
const LOAD: &str = concat!(
    "SELECT version, (SELECT file FROM pragma_database_list WHERE name = 'main'), ",
    queue_columns!(),
    ", ",
    task_columns!(),
    " FROM duewheel_format LEFT JOIN duewheel_queues q ON name = ?1
    LEFT JOIN duewheel_tasks t INDEXED BY duewheel_tasks_by_id ON queue = number AND id = ?2"
);
/// Makes the commit fail. Where foreign keys are off, it rolls the transaction back at once instead.
const FORBID_COMMIT: &str = "INSERT OR ROLLBACK INTO duewheel_lost_leases (missing) SELECT CASE WHEN foreign_keys THEN 0 END FROM pragma_foreign_keys";

pub(crate) trait Driver {
    /// Text comes as a blob, since damage can have left it no UTF-8.
    async fn query(
        &mut self,
        sql: &'static str,
        values: &[ValueRef<'_>],
    ) -> Result<Vec<Vec<Value>>, Error>;

    async fn number(&mut self, sql: &'static str, values: &[ValueRef<'_>]) -> Result<i64, Error> {
        match self.query(sql, values).await?.concat()[..] {
            [Value::Integer(number)] => Ok(number),
            _ => Err(damaged()),
        }
    }
}

/// What an `_in` call does.
pub(crate) trait Work: Sized {
    type Output;

    /// The driver must be in a transaction.
    async fn run(self, driver: &mut impl Driver, target: Target<'_>)
    -> Result<Self::Output, Error>;
}

/// It is also given the arrival of a task that it adds.
type Rule<'a, R> = Box<dyn FnOnce(&mut Entry, u64) -> R + Send + 'a>;

/// One rule for one id.
pub struct Call<'a, R> {
    id: &'a str,
    payload: Payload,
    /// It must change the task, and an unfinished copy does not refuse it.
    is_ack: bool,
    rule: Rule<'a, R>,
}

fn call<'a, R>(
    id: &'a str,
    payload: Payload,
    rule: impl FnOnce(&mut Entry, u64) -> R + Send + 'a,
) -> Call<'a, R> {
    Call {
        id,
        payload,
        is_ack: false,
        rule: Box::new(rule),
    }
}

pub fn add(task: &NewTask, policy: Policy) -> Call<'_, Added> {
    call(&task.id, Payload::Unused, move |entry, arrival| {
        entry.add(task, arrival, policy)
    })
}

pub fn cancel(id: &str, decodable: Decodable) -> Call<'_, Cancelling> {
    call(id, Payload::Needed, move |entry, _| {
        entry.cancel(|json| decodable.accepts(json))
    })
}

pub fn edit(id: &str, edit: Edit) -> Call<'_, Edited> {
    call(id, Payload::Unused, move |entry, _| entry.edit(edit))
}

pub fn remove(id: &str) -> Call<'_, Option<Status>> {
    call(id, Payload::Needed, move |entry, _| entry.remove(id))
}

pub fn ack(lease: &LeaseId) -> Call<'_, ()> {
    let rule = |entry: &mut Entry, _| _ = entry.end_lease(lease.token, Ending::Ack);
    Call {
        is_ack: true,
        ..call(&lease.task, Payload::Unused, rule)
    }
}

impl<R> Work for Call<'_, R> {
    type Output = R;

    async fn run(self, driver: &mut impl Driver, target: Target<'_>) -> Result<R, Error> {
        let database = open_database(target)?;
        // First, so that the answer does not come from a snapshot which another connection has since overtaken.
        driver.query(TAKE_LOCK, &[]).await?;
        let loaded = driver
            .query(LOAD, &[text(target.queue), text(self.id)])
            .await?;
        let columns = Vec::from_iter(
            loaded
                .first()
                .ok_or_else(damaged)?
                .iter()
                .map(ValueRef::from),
        );
        check_identity(database, columns[0], columns[1])?;
        let (now, (queue, task)) = (system_now(), columns[2..].split_at(QUEUE_COLUMNS));
        let mut queue = QueueRow::read(queue, now);
        if queue.listing.copy_marker.is_some() && !self.is_ack {
            return Err(copy_is_unfinished());
        }
        let mut stored = (task[0] != ValueRef::Null).then(|| Stored::read(queue.number, task, now));
        if let Some(stored) = stored.as_mut().filter(|_| self.payload == Payload::Needed)
            && let Some(parts) = stored.parts
        {
            let parts = driver
                .query(READ_PARTS, &[Integer(parts.first), Integer(parts.last)])
                .await?;
            let bytes = parts
                .iter()
                .flat_map(|part| ValueRef::from(&part[0]).as_bytes().unwrap_or_default());
            stored.join_parts(&Vec::from_iter(bytes.copied()), now);
        }

        // This very transaction may be holding up another process's renewal, so only an acknowledgement takes a lease for expired.
        let held_up_ms = if self.is_ack {
            database.held_up_ms.load(Relaxed)
        } else {
            0
        };
        let arrival = queue.next_arrival();
        let (result, changed) = decide(stored.as_ref(), now, held_up_ms, |entry| {
            (self.rule)(entry, arrival)
        });
        if let Some(Entry { record, .. }) = changed {
            if !queue.is_listed() {
                queue.number = driver.number(CREATE_QUEUE, &[text(target.queue)]).await?;
            }
            save(driver, queue, self.id, stored.as_ref(), record.as_ref()).await?;
        } else if self.is_ack {
            // It fails if it has rolled the transaction back.
            let _ = driver.query(FORBID_COMMIT, &[]).await;
            return Err(Kind::LeaseLost.error(format!(
                "the lease on task {:?} has expired or ended",
                self.id
            )));
        }
        Ok(result)
    }
}

pub struct RemoveGroup<'a>(pub &'a str);

impl Work for RemoveGroup<'_> {
    type Output = u64;

    async fn run(self, driver: &mut impl Driver, target: Target<'_>) -> Result<u64, Error> {
        const MEMBERS: &str =
            "SELECT id FROM duewheel_queues JOIN duewheel_tasks INDEXED BY duewheel_tasks_by_group
            ON queue = number WHERE name = ?1 AND group_name = ?2";
        // No id is empty, so this only takes the lock and makes the checks, which an empty group needs too.
        remove("").run(driver, target).await?;
        let mut count = 0;
        for row in driver
            .query(MEMBERS, &[text(target.queue), text(self.0)])
            .await?
        {
            let id =
                String::from_utf8_lossy(ValueRef::from(&row[0]).as_bytes().unwrap_or_default());
            let removal = call(&id, Payload::Unused, |entry, _| entry.remove_if_in(self.0));
            count += u64::from(removal.run(driver, target).await?);
        }
        Ok(count)
    }
}

async fn save(
    driver: &mut impl Driver,
    mut queue: QueueRow,
    id: &str,
    before: Option<&Stored>,
    after: Option<&Record>,
) -> Result<(), Error> {
    let next_part = match new_parts(before, after) {
        Some(_) => driver.number(NEXT_PART, &[]).await?,
        None => 0,
    };
    let change = Change::new(&mut queue, id, before, after, next_part);
    driver.query(SAVE_QUEUE, &queue.values()).await?;
    for (sql, values) in change.statements() {
        driver.query(sql, &values).await?;
    }
    Ok(())
}

fn open_database(target: Target<'_>) -> Result<&Database, Error> {
    let database = target.store.sqlite_database();
    let database = database.ok_or_else(|| Kind::InvalidInput.error(ELSEWHERE))?;
    if database.closing.is_set() {
        return Err(Error::closed());
    }
    database.presence.check_file_and_log().map(|()| database)
}

/// The file is known by its path, since a backup of it holds all the same.
fn check_identity(
    database: &Database,
    format: ValueRef<'_>,
    file: ValueRef<'_>,
) -> Result<(), Error> {
    let file = String::from_utf8_lossy(file.as_bytes().unwrap_or_default());
    match format.as_i64().unwrap_or_default() {
        _ if !database.presence.is_named(Path::new(&*file)) => {
            Err(Kind::InvalidInput.error(ELSEWHERE))
        }
        FORMAT => Ok(()),
        format => Err(newer_format(&database.path, format)),
    }
}

fn damaged() -> Error {
    Kind::Incompatible.error("duewheel's tables are damaged")
}

/// Chooses the error's kind by SQLite's result code.
fn explain(code: Option<i32>, cause: impl std::error::Error) -> Error {
    let (kind, what) = match code.map(|extended| extended & 0xff) {
        Some(ffi::SQLITE_BUSY | ffi::SQLITE_LOCKED) => (
            Kind::Conflict,
            "another connection was writing; roll back, and begin with BEGIN IMMEDIATE",
        ),
        // It lacks our tables.
        Some(ffi::SQLITE_ERROR) => (Kind::InvalidInput, ELSEWHERE),
        Some(ffi::SQLITE_FULL) => (Kind::Full, "the database has no room"),
        Some(ffi::SQLITE_READONLY | ffi::SQLITE_PERM | ffi::SQLITE_AUTH) => {
            (Kind::Denied, "the connection may not write")
        }
        Some(ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB | ffi::SQLITE_CONSTRAINT) => {
            (Kind::Incompatible, "the database is damaged")
        }
        _ => (
            Kind::Unavailable,
            "the database could not be read or written",
        ),
    };
    kind.because(what, cause)
}
