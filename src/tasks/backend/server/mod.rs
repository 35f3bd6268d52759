//! The client of one server, which has the same shape on Redis and on PostgreSQL.
//!
//! All the queues of a store share a few [`Lane`]s. Each is a mailbox and a `driver` with one connection, on the
//! store's background thread. So the number of connections does not grow with the queues, and no call waits
//! for the user's runtime. What differs between the servers is behind [`Session`] and [`Watched`].
//!
//! Idle consumers make no claims. They wait for their queue's `alarm`, which is set by a `claim` that finds
//! nothing, by the server's announcements, and by the `lookout`, which looks at all the queues together.

mod alarm;
mod claim;
mod driver;
mod failures;
mod lookout;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::client::batcher::ServerCall;
use crate::client::closing::Closing;
use crate::client::mailbox::{self, Mailbox};
use crate::error::Error;
pub(crate) use alarm::Alarm;
pub(crate) use claim::{Pace, Receipt, claim};
use driver::Driver;
pub(crate) use driver::{Call, Outcome, Session};
pub(crate) use failures::{pack_failures, unpack_failures};
pub(crate) use lookout::{Lookout, Watched};
pub(crate) use registry::Registry;

/// Calls in one lane never wait for those in another, unless the server allows too few connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Claims, calls on leases, and schedules. Since they share a connection, a worker that can claim can
    /// also acknowledge.
    Work,
    /// The other calls on ids, such as adds.
    Calls,
    /// What may take long: calls on a whole queue, and claims of large payloads.
    Slow,
    /// What would crowd the lane for work: a look at many queues, and on PostgreSQL a flood of acks.
    Spare,
}

pub(crate) struct Client<S: Session, Q: Watched> {
    /// In the order of [`Lane`].
    mailboxes: [Mailbox<Call<S>>; 4],
    pub lookout: Arc<Lookout<Q>>,
    /// For each call.
    pub time_limit: Duration,
}

impl<S: Session, Q: Watched> Client<S, Q> {
    /// It connects only once it has calls.
    pub fn start(
        session: impl Fn(Lane) -> S,
        time_limit: Duration,
        closing: &Closing,
        runtime: &Handle,
    ) -> Self {
        let connections = Arc::default();
        let start = |lane| {
            let (mailbox, inbox) = mailbox::open(closing, Some(time_limit));
            runtime.spawn(Driver::new(lane, session(lane), inbox, Arc::clone(&connections)).run());
            mailbox
        };
        Self {
            mailboxes: [Lane::Work, Lane::Calls, Lane::Slow, Lane::Spare].map(start),
            lookout: Lookout::start(closing, runtime),
            time_limit,
        }
    }

    pub async fn call(&self, lane: Lane, request: S::Request) -> Result<S::Answer, Error> {
        let call = |responder| ServerCall { request, responder };
        self.mailboxes[lane as usize].call(call).await
    }
}
