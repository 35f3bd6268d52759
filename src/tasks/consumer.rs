//! The stream of leases.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_core::future::BoxFuture;
use futures_core::{FusedStream, Stream};
use serde::de::DeserializeOwned;

use super::Lease;
use super::claims::Claimer;
use super::handle::Handle;
use crate::error::Error;

/// The next item, and the claimer to go on with. `None` once the store is closed.
type Next<T> = Option<(Result<Lease<T>, Error>, Claimer)>;

/// Yields a [`Lease`] for each task as it falls due. It waits while there is none, and ends only
/// when the store is closed.
///
/// It claims one task at a time, and only when polled. It reports an outage as an `Err`, waits a
/// little longer each time, and carries on.
///
/// # Cancel safety
///
/// Dropping a `next()` future loses nothing: a claim in flight stays with the consumer. If that
/// lease expires before the next poll it is skipped, and the task is delivered again.
#[must_use = "streams do nothing unless polled"]
pub struct Consumer<T> {
    /// `None` once the stream has ended. The mutex is never locked: it makes the consumer `Sync`.
    next: Option<Mutex<BoxFuture<'static, Next<T>>>>,
}

impl<T: DeserializeOwned + Send + 'static> Consumer<T> {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            next: Some(Mutex::new(Box::pin(next(Claimer::new(handle))))),
        }
    }
}

async fn next<T: DeserializeOwned>(mut claimer: Claimer) -> Next<T> {
    loop {
        claimer.pause().await;
        let claimed = claimer.claim(1).await?;
        if let Some(item) = claimed.map(|mut leases| leases.pop()).transpose() {
            return Some((item, claimer));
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
        let (item, claimer) = ready!(future.as_mut().poll(cx)).unzip();
        self.next = claimer.map(|claimer| Mutex::new(Box::pin(next(claimer)) as _));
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
