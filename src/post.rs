//! Sending to a bounded channel from a future that may stop being polled.

use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::TrySendError;
use tokio::task::JoinSet;

/// Sends `message`, or drops it if the channel is closed or this future is dropped.
///
/// Consumers and leases keep their calls between polls. Waiting for room in such a future would
/// hold a place that it never fills, and enough of those would stop the store.
pub(crate) async fn post<M: Send + 'static>(channel: &Sender<M>, message: M) {
    if let Err(TrySendError::Full(message)) = channel.try_send(message) {
        let (channel, mut waiting) = (channel.clone(), JoinSet::new());
        waiting.spawn(async move { drop(channel.send(message).await) });
        waiting.join_next().await;
    }
}
