//! Passes the scripts' announcements on to a queue's alarm.
//! Messages can be lost, so consumers also look every few seconds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::alarm::Alarm;
use super::connection::Connection;
use super::keys::Keys;
use super::settings::Settings;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};

/// How often it checks that the connection still carries anything, and still leads to a primary.
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Subscriber {
    pub queue: String,
    pub keys: Arc<Keys>,
    pub settings: Arc<Settings>,
    pub server: watch::Receiver<Option<Address>>,
    /// Notified once the queue has a consumer. Until then it needs no second connection.
    pub wanted: Arc<Notify>,
    pub alarm: Alarm,
    pub wake_up: watch::Sender<()>,
}

impl Subscriber {
    pub async fn run(mut self) -> Infallible {
        self.wanted.notified().await;
        let mut failures = 0;
        loop {
            let mut server = self.server.clone();
            let address = server.borrow_and_update().clone();
            if let Some(address) = address {
                tokio::select! {
                    Ok(()) = server.changed() => continue,
                    ended = self.listen(&address, &mut failures) => {
                        if let (Err(error), 0) = (ended, failures) {
                            tracing::warn!(queue = self.queue, %error, "could not subscribe");
                        }
                    }
                }
            }
            if failures == 0 {
                // The driver reconnects only when it has a call to send, so make a consumer claim.
                self.wake_up.send_replace(());
            }
            failures = failures.saturating_add(1);
            sleep(Backoff::OUTAGE.after(failures)).await;
        }
    }

    async fn listen(&mut self, address: &Address, failures: &mut u32) -> Result<(), Error> {
        let (settings, alarm) = (&self.settings, self.alarm.clone());
        let on_message = move |message: &str| alarm.hear(message);
        let mut connection =
            Connection::open_listening(settings, address, &settings.login, on_message).await?;
        let channel = &self.keys.channel;
        connection.ask::<()>(cmd("SSUBSCRIBE").arg(channel)).await?;
        // A deposed primary keeps its subscribers, but the scripts now run and announce elsewhere.
        if !connection.hello().await?.is_primary {
            return Err(Kind::Unavailable.error(format!("Redis at {address} is a replica")));
        }
        *failures = 0;
        // Something may have been announced before we listened.
        self.wake_up.send_replace(());
        while !connection.is_broken()
            && timeout(CHECK_EVERY, connection.has_ended.changed())
                .await
                .is_err()
            && connection.hello().await?.is_primary
        {}
        Ok(())
    }
}
