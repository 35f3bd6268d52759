//! How several consumers wait on one `Sleep`.
//!
//! A ring wakes every waiting consumer. Waking only one would be cheaper, but that one might
//! never poll again, and the rest would wait for nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake};

use pin_project_lite::pin_project;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

#[derive(Default)]
pub(super) struct Bell {
    notify: Arc<Notify>,
    several_runtimes: AtomicBool,
}

impl Bell {
    /// Called under the map's lock, which orders it before that consumer leaves.
    pub fn note_several_runtimes(&self) {
        self.several_runtimes.store(true, Ordering::Relaxed);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify.notify_waiters();
    }
}

pin_project! {
    /// One consumer's place at the bell.
    pub(super) struct Waiter {
        bell: Arc<Bell>,
        #[pin]
        ring: Option<OwnedNotified>,
    }

    impl PinnedDrop for Waiter {
        fn drop(this: Pin<&mut Self>) {
            this.leave();
        }
    }
}

impl Waiter {
    pub fn new(bell: &Arc<Bell>) -> Self {
        Self {
            bell: bell.clone(),
            ring: None,
        }
    }

    /// Catches every ring from now on.
    pub fn listen(self: Pin<&mut Self>) {
        let mut this = self.project();
        let ring = this.bell.notify.clone().notified_owned();
        this.ring.set(Some(ring));
    }

    pub fn wake_on_ring(self: Pin<&mut Self>, cx: &mut Context<'_>) {
        let ring = self.project().ring.as_pin_mut();
        if ring.is_none_or(|ring| ring.poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
    }

    #[inline]
    pub fn leave(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.ring.is_some() {
            this.ring.set(None);
            // The `Sleep` may be on this consumer's runtime, which may now stop: another takes it.
            if this.bell.several_runtimes.load(Ordering::Relaxed) {
                this.bell.wake_by_ref();
            }
        }
    }
}
