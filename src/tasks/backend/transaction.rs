//! What the `_in` calls need of a user's connection, whichever its database and driver.

use super::QueueStore;

pub const ELSEWHERE: &str = "the transaction is on another database than the store";

/// The queue that a call is for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub store: &'a dyn QueueStore,
    pub queue: &'a str,
}

#[cfg(any(feature = "postgres", feature = "with-sqlx-sqlite-0_9"))]
pub(crate) use calls::Calls;

#[cfg(any(feature = "postgres", feature = "with-sqlx-sqlite-0_9"))]
mod calls {
    use super::super::{Decodable, LeaseId};
    use super::Target;
    use crate::error::Error;
    use crate::tasks::model::{Cancelling, Edit, Edited, NewTask, Policy};
    use crate::tasks::{Added, Status};

    /// As the calls of [`QueueStore`](super::QueueStore). On a store of another kind, each fails with
    /// [`ELSEWHERE`](super::ELSEWHERE).
    pub(crate) trait Calls: Send {
        fn add(
            &mut self,
            target: Target<'_>,
            task: &NewTask,
            policy: Policy,
        ) -> impl Future<Output = Result<Added, Error>> + Send;

        fn cancel(
            &mut self,
            target: Target<'_>,
            id: &str,
            decodable: Decodable,
        ) -> impl Future<Output = Result<Cancelling, Error>> + Send;

        /// It postpones, or reschedules by a delay.
        fn edit(
            &mut self,
            target: Target<'_>,
            id: &str,
            edit: Edit,
        ) -> impl Future<Output = Result<Edited, Error>> + Send;

        fn remove(
            &mut self,
            target: Target<'_>,
            id: &str,
        ) -> impl Future<Output = Result<Option<Status>, Error>> + Send;

        fn remove_group(
            &mut self,
            target: Target<'_>,
            group: &str,
        ) -> impl Future<Output = Result<u64, Error>> + Send;

        /// If the lease is not in force, it fails and keeps the transaction from committing.
        fn ack(
            &mut self,
            target: Target<'_>,
            lease: &LeaseId,
        ) -> impl Future<Output = Result<(), Error>> + Send;
    }
}
