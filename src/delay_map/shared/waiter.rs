//! How several consumers wait on one `Sleep`.
//!
//! The queue holds one waker, so it is given a `Notifier`, which wakes every waiting consumer.
//! Waking only one would be cheaper, but that one might never poll again, and the others would then
//! miss a due entry.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake};

use pin_project_lite::pin_project;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, Sleep};

/// A waker that wakes every registered `Waiter`.
#[derive(Clone, Default)]
pub(super) struct Notifier(Arc<Notify>);

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.notify_waiters();
    }
}

pin_project! {
    /// One consumer's registration with the `Notifier`.
    #[derive(Default)]
    pub(super) struct Waiter {
        #[pin]
        notified: Option<OwnedNotified>,
        #[pin]
        fallback: Option<Sleep>,
    }
}

impl Waiter {
    /// Registers with `notifier`. No notification after this is missed, even before `wait`.
    pub fn register(self: Pin<&mut Self>, notifier: &Notifier) {
        let notified = notifier.0.clone().notified_owned();
        self.project().notified.set(Some(notified));
    }

    /// Arranges for the task to be woken by the next notification, or at `fallback` by a `Sleep` of
    /// its own. The shared `Sleep` may belong to a runtime that has stopped, and so never fire.
    pub fn wait(self: Pin<&mut Self>, fallback: Option<Instant>, cx: &mut Context<'_>) {
        let mut this = self.project();
        this.fallback.set(fallback.map(tokio::time::sleep_until));
        let (notified, fallback) = (this.notified.as_pin_mut(), this.fallback.as_pin_mut());
        if notified.is_none_or(|notified| notified.poll(cx).is_ready())
            || fallback.is_some_and(|fallback| fallback.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }

    #[inline]
    pub fn deregister(mut self: Pin<&mut Self>) {
        if self.notified.is_some() {
            self.set(Self::default());
        }
    }
}
