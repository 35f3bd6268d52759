//! The signal that a store or a queue is closing.

use tokio::sync::watch;

/// A flag that is set once. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Closing(watch::Sender<bool>);

impl Closing {
    pub fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    /// Sets the flag, then waits until every receiver from [`watch`](Self::watch) is dropped.
    pub async fn close(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }

    /// Ends once the flag is set.
    #[cfg(feature = "rabbitmq")]
    pub async fn wait(&self) {
        let _ = self.watch().wait_for(|closing| *closing).await;
    }

    /// Runs `work` until the flag is set.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn interrupts<F: Future>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let mut closing = self.watch();
        async move {
            tokio::select! {
                _ = work => {}
                _ = closing.wait_for(|closing| *closing) => {}
            }
        }
    }

    /// A driver keeps this for as long as it has work to finish.
    pub fn watch(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }
}
