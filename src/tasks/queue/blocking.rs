//! The calls that run in the user's own rusqlite transaction.

use std::task::Poll;
use std::time::Duration;

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cancel::Cancellation;
use super::{TaskQueue, is_changed};
use crate::Cancel;
use crate::error::Error;
use crate::tasks::backend::sqlite::poll_once;
use crate::tasks::backend::sqlite::user::{self, run_blocking};
use crate::tasks::limits::{self, check_id, postponement};
use crate::tasks::model::Edit;
use crate::tasks::{Added, Lease, Status, Task};

/// These calls run on your own rusqlite connection to a `sqlite:` store's file, and a `&Transaction` serves as one.
/// They take effect when your transaction commits, and leave no trace if it rolls back. Outside a transaction, each
/// commits by itself. Each gives the same results as the plain call of its name.
///
/// They block, as rusqlite's own calls do, and take the database's write lock.
///
/// # Errors
///
/// - [`Error::is_invalid_input`] for input outside the limits, or if the connection is to another database than the store.
/// - [`Error::is_conflict`] if the lock could not be had. Roll back and try again. A transaction that begins with
///   `BEGIN IMMEDIATE` already has it.
impl<T> TaskQueue<T> {
    /// As [`add`](Self::add), in your transaction. A delay counts from this call.
    pub fn blocking_add_in(&self, transaction: &Connection, task: Task<T>) -> Result<Added, Error>
    where
        T: Serialize,
    {
        let task = self.prepare(task)?;
        run_blocking(
            user::add(&task, self.handle.policy),
            transaction,
            self.handle.target(),
        )
    }

    /// As [`cancel`](Self::cancel), in your transaction. After `Cancelled` the task is not
    /// delivered while the transaction is open, even if its due time passes.
    pub fn blocking_cancel_in(&self, transaction: &Connection, id: &str) -> Result<Cancel<T>, Error>
    where
        T: DeserializeOwned,
    {
        check_id(id)?;
        let mut cancellation = Cancellation::new();
        loop {
            let call = user::cancel(id, cancellation.decodable());
            if let Some(outcome) =
                cancellation.read(run_blocking(call, transaction, self.handle.target())?)?
            {
                return Ok(outcome);
            }
        }
    }

    /// As [`postpone`](Self::postpone), in your transaction.
    pub fn blocking_postpone_in(
        &self,
        transaction: &Connection,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        let by_ms = postponement(delay)?;
        self.blocking_edit_in(transaction, id, Edit::Postpone { by_ms })
    }

    /// As [`reschedule`](Self::reschedule), in your transaction. The delay counts from this call.
    pub fn blocking_reschedule_in(
        &self,
        transaction: &Connection,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        self.blocking_edit_in(transaction, id, Edit::Reschedule(limits::after(delay)?))
    }

    /// As [`remove`](Self::remove), in your transaction.
    pub fn blocking_remove_in(
        &self,
        transaction: &Connection,
        id: &str,
    ) -> Result<Option<Status>, Error> {
        check_id(id)?;
        run_blocking(user::remove(id), transaction, self.handle.target())
    }

    /// As [`remove_group`](Self::remove_group), in your transaction.
    pub fn blocking_remove_group_in(
        &self,
        transaction: &Connection,
        name: &str,
    ) -> Result<u64, Error> {
        limits::check_group(name)?;
        run_blocking(user::RemoveGroup(name), transaction, self.handle.target())
    }

    fn blocking_edit_in(
        &self,
        transaction: &Connection,
        id: &str,
        edit: Edit,
    ) -> Result<bool, Error> {
        check_id(id)?;
        is_changed(run_blocking(
            user::edit(id, edit),
            transaction,
            self.handle.target(),
        )?)
    }
}

impl<T> Lease<T> {
    /// As [`ack`](Self::ack), in your rusqlite transaction. The work and the acknowledgement then commit
    /// together, so work in the same database happens exactly once. It blocks.
    ///
    /// If the transaction rolls back, the lease is as it was. In a [`Worker`](crate::tasks::Worker), commit before the
    /// handler returns: otherwise the attempt fails, even if the handler returns `Ok`.
    ///
    /// # Errors
    ///
    /// Those of [`TaskQueue::blocking_add_in`]. Also [`Error::is_lease_lost`] if the lease has expired or ended, and
    /// your transaction can then only roll back.
    pub fn blocking_ack_in(&self, transaction: &Connection) -> Result<(), Error> {
        let state = self.state();
        let ack = async {
            run_blocking(
                user::ack(&state.claim.lease),
                transaction,
                state.handle.target(),
            )
        };
        match poll_once(state.end_in_transaction(ack)) {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("it awaits only the acknowledgement"),
        }
    }
}
