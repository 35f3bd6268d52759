//! The stream of leases.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::future::BoxFuture;
use futures_core::{FusedStream, Stream};
use serde::de::DeserializeOwned;

use super::{Claimant, Claimer, Found};
use crate::error::Error;
use crate::tasks::handle::Handle;
use crate::tasks::lease::{Heartbeat, Lease};

/// The next item, and the source to go on with. `None` once the store is closed.
type Next<T> = Option<(Result<Lease<T>, Error>, Source)>;

struct Source {
    claimer: Claimer,
    /// Half a lease, since a caller who gathers several leases ends none until it has the next.
    longest_turn: Duration,
    /// Gives back a claim that the consumer does not come back for.
    _heartbeat: Option<Heartbeat>,
}

/// Yields a [`Lease`] for each task as it falls due. It waits while there is none, and ends only
/// when the store is closed.
///
/// It claims one task at a time, and only when polled. It reports an outage as an `Err`, waits a
/// little longer each time, and carries on.
///
/// After repeated [crashes](crate::tasks::Worker#crashes) it yields one suspect at a time. The next waits until
/// that lease has ended or been dropped, or for half a lease. Other tasks go on meanwhile.
///
/// # Cancel safety
///
/// Dropping a `next()` future loses nothing: a claim in flight stays with the consumer. If the
/// consumer is dropped, or is not polled again within about a third of the lease, the task is given back
/// and spends no attempt.
#[must_use = "streams do nothing unless polled"]
pub struct Consumer<T> {
    /// `None` once the stream has ended. The mutex is never locked: it makes the consumer `Sync`.
    next: Option<Mutex<BoxFuture<'static, Next<T>>>>,
}

impl<T: DeserializeOwned + Send + 'static> Consumer<T> {
    pub(in crate::tasks) fn new(handle: Arc<Handle>) -> Self {
        let first = async {
            // On `memory:` a claim is read in the poll that makes it, so none is ever left unread.
            let needs_heartbeat = handle.shared.background.has_own_thread();
            let heartbeat = needs_heartbeat.then(|| Heartbeat::start(&handle));
            let claimant = heartbeat.as_ref().map(|heartbeat| Claimant {
                leases: heartbeat.list().clone(),
                completer: None,
            });
            let source = Source {
                longest_turn: handle.lease_length() / 2,
                claimer: Claimer::new(handle, claimant),
                _heartbeat: heartbeat,
            };
            next(source).await
        };
        Self {
            next: Some(Mutex::new(Box::pin(first))),
        }
    }
}

async fn next<T: DeserializeOwned>(mut source: Source) -> Next<T> {
    loop {
        source.claimer.pause().await;
        let mut claimed = source.claimer.claim(1).await?;
        if let Ok(Found::SuspectIsNext) = claimed {
            claimed = source.claimer.claim_suspect(source.longest_turn).await?;
        }
        let task = match claimed.map(Found::into_first) {
            Ok(Some(task)) => task,
            Ok(None) => continue,
            Err(error) => return Some((Err(error), source)),
        };
        if let Some(lease) = task.into_lease().await {
            return Some((Ok(lease), source));
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> Stream for Consumer<T> {
    type Item = Result<Lease<T>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(future) = &mut self.next else {
            return Poll::Ready(None);
        };
        let future = future.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (item, source) = ready!(future.as_mut().poll(cx)).unzip();
        self.next = source.map(|source| Mutex::new(Box::pin(next(source)) as _));
        Poll::Ready(item)
    }
}

impl<T: DeserializeOwned + Send + 'static> FusedStream for Consumer<T> {
    fn is_terminated(&self) -> bool {
        self.next.is_none()
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
