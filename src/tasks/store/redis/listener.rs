//! Rings a queue's bell when a script announces a near time. This is only a hint: consumers also
//! look every few seconds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::keys::Keys;
use super::link::Link;
use super::settings::{Address, Settings};
use crate::backoff::Backoff;
use crate::error::Error;

/// Subscribing again this often shows whether the connection still carries anything.
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Listener {
    pub queue: String,
    pub keys: Arc<Keys>,
    pub settings: Arc<Settings>,
    pub server: watch::Receiver<Option<Address>>,
    /// A queue that only adds needs no second connection.
    pub wanted: Arc<Notify>,
    pub bell: watch::Sender<()>,
}

impl Listener {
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
                // A consumer's claim is what makes the driver look for the new server.
                self.bell.send_replace(());
            }
            failures = failures.saturating_add(1);
            sleep(Backoff::OUTAGE.after(failures)).await;
        }
    }

    async fn listen(&mut self, address: &Address, failures: &mut u32) -> Result<(), Error> {
        let mut link = Link::open(&self.settings, address, &self.settings.login).await?;
        let mut subscribe = cmd("SSUBSCRIBE");
        subscribe.arg(&self.keys.channel);
        link.ask::<()>(&subscribe).await?;
        *failures = 0;
        // Something may have been announced before we listened.
        self.bell.send_replace(());
        while !link.is_broken() {
            let check_at = Instant::now() + CHECK_EVERY;
            match timeout_at(check_at, link.pushes.changed()).await {
                Ok(Ok(())) => self.bell.send_replace(()),
                Ok(Err(_)) => break,
                Err(_) => link.ask(&subscribe).await?,
            }
        }
        Ok(())
    }
}
