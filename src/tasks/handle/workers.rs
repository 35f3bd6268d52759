//! Lets `Store::close` stop the store's workers first, so that their last results can be stored.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::client::closing::Closing;
use crate::tasks::background::Background;

/// A worker returns within its grace and this.
const AFTER_GRACE: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// Set while a handler runs. One that closes the store must not wait for itself.
    pub static IN_HANDLER: ();
}

/// All the workers of one store.
#[derive(Default)]
pub struct Workers {
    stopping: Closing,
    longest_grace: Mutex<Duration>,
}

impl Workers {
    /// The result becomes true when the worker is to stop, and is kept until it has.
    pub fn register(&self, grace: Option<Duration>) -> watch::Receiver<bool> {
        let mut longest = (self.longest_grace.lock()).unwrap_or_else(PoisonError::into_inner);
        *longest = grace.unwrap_or(Duration::MAX).max(*longest);
        self.stopping.watch()
    }

    /// The wait has a limit, since a worker that nobody polls never ends.
    pub async fn stop(&self, background: &Background) {
        let limit = match IN_HANDLER.try_with(|()| ()) {
            Ok(()) => Duration::ZERO,
            Err(_) => (self.longest_grace.lock())
                .unwrap_or_else(PoisonError::into_inner)
                .saturating_add(AFTER_GRACE),
        };
        tokio::select! {
            biased;
            () = self.stopping.close() => {}
            () = background.sleep(limit) => {}
        }
    }
}
