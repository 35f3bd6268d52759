//! The calls that run in the user's own PostgreSQL transaction.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TaskQueue;
use super::cancel::Cancellation;
use crate::Cancel;
use crate::error::{Error, Kind};
use crate::postgres::Executor;
use crate::tasks::backend::postgres::transaction::{self, Target};
use crate::tasks::handle::Handle;
use crate::tasks::limits::{self, check_id, out_of_range, postponement};
use crate::tasks::model::Edited;
use crate::tasks::{Added, Lease, Status, Task};

fn target(handle: &Handle) -> Result<Target<'_>, Error> {
    let elsewhere =
        || Kind::InvalidInput.error("only a postgres:// store can take part in a transaction");
    Ok(Target {
        store_id: handle.store.postgres_store_id().ok_or_else(elsewhere)?,
        queue: &handle.name,
    })
}

/// These calls take effect when your transaction commits, and leave no trace if it rolls back. Each
/// gives the same results as the call without `_in`.
///
/// A call waits for any other transaction that is changing its task, with no time limit but your own. If it
/// changes the task, or is a duplicate add, it holds the task until your transaction ends. It locks nothing else.
///
/// # Errors
///
/// - [`Error::is_invalid_input`] on a store other than `postgres://`, or for input outside the limits, which
///   leave your transaction untouched. Also if the transaction is on another database than the store.
/// - [`Error::is_conflict`] after a deadlock, or if the task has changed since your snapshot. Roll back and try again.
impl<T> TaskQueue<T> {
    /// As [`add`](Self::add), in your transaction. A delay counts from this call.
    pub async fn add_in(
        &self,
        transaction: &mut impl Executor,
        task: Task<T>,
    ) -> Result<Added, Error>
    where
        T: Serialize,
    {
        let target = target(self.handle())?;
        let task = self.prepare(task)?;
        transaction::add(transaction, &target, &task, self.handle().policy).await
    }

    /// As [`cancel`](Self::cancel), in your transaction. After `Cancelled` the task is not
    /// delivered while the transaction is open, even if its due time passes.
    pub async fn cancel_in(
        &self,
        transaction: &mut impl Executor,
        id: &str,
    ) -> Result<Cancel<T>, Error>
    where
        T: DeserializeOwned,
    {
        let target = target(self.handle())?;
        check_id(id)?;
        let mut cancellation = Cancellation::new();
        loop {
            let answer = transaction::cancel(transaction, &target, id, cancellation.decodable());
            if let Some(outcome) = cancellation.read(answer.await?)? {
                return Ok(outcome);
            }
        }
    }

    /// As [`postpone`](Self::postpone), in your transaction.
    pub async fn postpone_in(
        &self,
        transaction: &mut impl Executor,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        let target = target(self.handle())?;
        check_id(id)?;
        match transaction::postpone(transaction, &target, id, postponement(delay)?).await? {
            Edited::Changed => Ok(true),
            Edited::WrongState => Ok(false),
            Edited::TooFar => Err(out_of_range()),
        }
    }

    /// As [`reschedule`](Self::reschedule), in your transaction. The delay counts from this call.
    pub async fn reschedule_in(
        &self,
        transaction: &mut impl Executor,
        id: &str,
        delay: Duration,
    ) -> Result<bool, Error> {
        let target = target(self.handle())?;
        check_id(id).and(limits::after(delay))?;
        transaction::reschedule(transaction, &target, id, delay).await
    }

    /// As [`remove`](Self::remove), in your transaction.
    pub async fn remove_in(
        &self,
        transaction: &mut impl Executor,
        id: &str,
    ) -> Result<Option<Status>, Error> {
        let target = target(self.handle())?;
        check_id(id)?;
        transaction::remove(transaction, &target, id).await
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
    /// - [`Error::is_invalid_input`] on a store other than `postgres://`, or on another database.
    pub fn ack_in<'a, E: Executor>(
        &'a self,
        transaction: &'a mut E,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T, E> {
        // The future borrows only the state, so that it is `Send` whatever the payload.
        let state = self.state();
        async move {
            let target = target(&state.handle)?;
            // Even a lease that is known to be lost is sent, since the refusal is what keeps the
            // transaction from committing.
            let ack = transaction::ack(transaction, &target, &state.claim.lease);
            state.end_in_transaction(ack).await
        }
    }
}
