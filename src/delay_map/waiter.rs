//! How several consumers wait on one `Sleep`.
//!
//! A ring wakes every waiting consumer. Waking only one would be cheaper, but that one might
//! never poll again, and the rest would wait for nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake};

use pin_project_lite::pin_project;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, Sleep};

#[derive(Clone, Default)]
pub(super) struct Bell(Arc<Notify>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.notify_waiters();
    }
}

pin_project! {
    /// One consumer's place at the bell.
    #[derive(Default)]
    pub(super) struct Waiter {
        #[pin]
        ring: Option<OwnedNotified>,
        #[pin]
        backup: Option<Sleep>,
    }
}

impl Waiter {
    /// Catches every ring from now on.
    pub fn listen(self: Pin<&mut Self>, bell: &Bell) {
        let ring = bell.0.clone().notified_owned();
        self.project().ring.set(Some(ring));
    }

    /// Has the task woken by a ring, or at `backup` by its own runtime: the shared `Sleep` may be
    /// on one that nobody drives any more.
    pub fn wait(self: Pin<&mut Self>, backup: Option<Instant>, cx: &mut Context<'_>) {
        let mut this = self.project();
        this.backup.set(backup.map(tokio::time::sleep_until));
        let (ring, backup) = (this.ring.as_pin_mut(), this.backup.as_pin_mut());
        if ring.is_none_or(|ring| ring.poll(cx).is_ready())
            || backup.is_some_and(|backup| backup.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }

    #[inline]
    pub fn leave(mut self: Pin<&mut Self>) {
        if self.ring.is_some() {
            self.set(Self::default());
        }
    }
}
