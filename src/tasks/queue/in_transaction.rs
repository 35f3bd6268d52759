//! The calls that run in the user's own transaction, through an async driver.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cancel::Cancellation;
use super::{TaskQueue, is_changed};
use crate::Cancel;
use crate::error::Error;
use crate::tasks::backend::transaction::Calls;
use crate::tasks::limits::{self, check_id, postponement};
use crate::tasks::model::Edit;
use crate::tasks::{Added, Lease, Status, Task};

/// A transaction of yours, or a connection, for [`TaskQueue::add_in`] and its kin.
///
/// On PostgreSQL it is any `postgres::Executor`. On SQLite it is sqlx's `Transaction` or `SqliteConnection`, with the
/// feature `with-sqlx-sqlite-0_9`. The trait is sealed.
#[expect(private_bounds, reason = "that seals it")]
pub trait Transaction: Calls {}

impl<C: Calls> Transaction for C {}

/// These calls take effect when your transaction commits, and leave no trace if it rolls back. Each
/// gives the same results as the call without `_in`.
///
/// On PostgreSQL, a call waits for any other transaction that is changing its task, with no time limit but your own. If it
/// changes the task, or is a duplicate add, it holds the task until your transaction ends. It locks nothing else.
/// On SQLite it takes the database's write lock, as any write does.
///
/// # Errors
///
/// - [`Error::is_invalid_input`] for input outside the limits, which leaves your transaction untouched. Also if the
///   transaction is on another database than the store.
/// - [`Error::is_conflict`] after a deadlock, if the task has changed since your snapshot, or if SQLite's lock could not
///   be had. Roll back and try again.
impl<T> TaskQueue<T> {
    /// As [`add`](Self::add), in your transaction. A delay counts from this call.
    pub async fn add_in(
        &self,
        transaction: &mut impl Transaction,
        task: Task<T>,
    ) -> Result<Added, Error>
    where
        T: Serialize,
    {
        let task = self.prepare(task)?;
        transaction
            .add(self.handle.target(), &task, self.handle.policy)
            .await
    }

    /// As [`cancel`](Self::cancel), in your transaction. After `Cancelled` the task is not
    /// delivered while the transaction is open, even if its due time passes.
    pub async fn cancel_in(
        &self,
        transaction: &mut impl Transaction,
        id: &str,
    ) -> Result<Cancel<T>, Error>
    where
        T: DeserializeOwned,
    {
        check_id(id)?;
        let mut cancellation = Cancellation::new();
        loop {
            let answer = transaction.cancel(self.handle.target(), id, cancellation.decodable());
            if let Some(outcome) = cancellation.read(answer.await?)? {
                return Ok(outcome);
            }
        }
    }

    /// As [`postpone`](Self::postpone), in your transaction.
    pub async fn postpone_in(
        &self,
        transaction: &mut impl Transaction,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        check_id(id)?;
        let by_ms = postponement(delay)?;
        is_changed((transaction.edit(self.handle.target(), id, Edit::Postpone { by_ms })).await?)
    }

    /// As [`reschedule`](Self::reschedule), in your transaction. The delay counts from this call.
    pub async fn reschedule_in(
        &self,
        transaction: &mut impl Transaction,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        check_id(id)?;
        let edit = Edit::Reschedule(limits::after(delay)?);
        is_changed(transaction.edit(self.handle.target(), id, edit).await?)
    }

    /// As [`remove`](Self::remove), in your transaction.
    pub async fn remove_in(
        &self,
        transaction: &mut impl Transaction,
        id: &str,
    ) -> Result<Option<Status>, Error> {
        check_id(id)?;
        transaction.remove(self.handle.target(), id).await
    }

    /// As [`remove_group`](Self::remove_group), in your transaction.
    pub async fn remove_group_in(
        &self,
        transaction: &mut impl Transaction,
        name: &str,
    ) -> Result<u64, Error> {
        limits::check_group(name)?;
        transaction.remove_group(self.handle.target(), name).await
    }
}

impl<T> Lease<T> {
    /// As [`ack`](Self::ack), in your transaction. The work and the acknowledgement then commit
    /// together, so work in the same database happens exactly once.
    ///
    /// While the transaction is open it holds the task, even past the lease. If it rolls back, the
    /// lease is as it was. In a [`Worker`](crate::tasks::Worker), commit before the handler returns:
    /// otherwise the attempt fails, even if the handler returns `Ok`.
    ///
    /// # Errors
    ///
    /// - [`Error::is_lease_lost`] if the lease has expired or ended, even by an earlier `ack_in`.
    ///   Your transaction can then only roll back.
    /// - [`Error::is_conflict`] after a serialization failure or a deadlock.
    /// - [`Error::is_invalid_input`] on another database than the store.
    pub fn ack_in<'a, E: Transaction>(
        &'a self,
        transaction: &'a mut E,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T, E> {
        // The future borrows only the state, so that it is `Send` whatever the payload.
        let state = self.state();
        async move {
            // Even a lease that is known to be lost is sent, since the refusal is what keeps the
            // transaction from committing.
            let ack = transaction.ack(state.handle.target(), &state.claim.lease);
            state.end_in_transaction(ack).await
        }
    }
}
