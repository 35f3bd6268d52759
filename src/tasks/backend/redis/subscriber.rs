//! Passes one server's announcements on to its queues' alarms, over one connection.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use redis::{Pipeline, Value};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::address::Address;
use super::connection::Connection;
use super::queue::{Queue, if_near};
use super::settings::Settings;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::Lookout;

/// How often it checks that the connection still carries anything, and still leads to a primary.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Finding the new queues means going through them all, so it waits this long for each to gather more.
const GATHERING_PER_QUEUE: Duration = Duration::from_micros(10);

/// A consumer waits a random moment of up to this long for each other listener. So the first of them is about this
/// late, however many there are.
const SPREAD_PER_LISTENER: Duration = Duration::from_micros(500);
const LONGEST_SPREAD: Duration = Duration::from_millis(50);

pub(super) struct Subscriber {
    pub settings: Arc<Settings>,
    pub lookout: Arc<Lookout<Queue>>,
}

impl Subscriber {
    /// Follows `server`, until that closes with the client.
    pub async fn run(self, mut server: watch::Receiver<Option<Address>>) {
        let mut failures = 0;
        loop {
            let address = server.borrow_and_update().clone();
            tokio::select! {
                changed = server.changed() => if changed.is_err() { return },
                () = self.listen_or_pause(address, &mut failures) => {}
            }
        }
    }

    async fn listen_or_pause(&self, address: Option<Address>, failures: &mut u32) {
        let Some(address) = address.filter(|_| !self.lookout.queues().is_empty()) else {
            return self.lookout.on_watch.notified().await;
        };
        let ended = self.listen(&address, failures).await;
        if *failures == 0 {
            if let Err(error) = ended {
                tracing::warn!(%error, "could not subscribe");
            }
            // A driver reconnects only when it has a call to send, so give it some.
            Lookout::recheck(self.lookout.queues()).await;
        }
        *failures = failures.saturating_add(1);
        sleep(Backoff::OUTAGE.after(*failures)).await;
    }

    async fn listen(&self, address: &Address, failures: &mut u32) -> Result<(), Error> {
        let (settings, lookout) = (&self.settings, self.lookout.clone());
        let on_message = move |channel: &str, message: &str| {
            lookout.find(channel).inspect(|queue| hear(queue, message));
        };
        let mut connection =
            Connection::open_listening(settings, address, &settings.login, on_message).await?;
        let (mut channels, mut next_check, mut has_warned) =
            (HashSet::new(), Instant::now(), false);
        while !connection.is_broken() {
            if next_check <= Instant::now() {
                // A deposed primary keeps its subscribers, but the scripts now run and announce elsewhere.
                if !connection.hello().await?.is_primary {
                    return Err(Kind::Unavailable.error(format!("Redis at {address} is a replica")));
                }
                next_check = Instant::now() + CHECK_EVERY;
            }
            let queues = self.lookout.queues();
            // Starting afresh is how it drops the channels of the queues that are gone.
            if channels.len() > 2 * queues.len() {
                return Ok(());
            }
            let gathering = GATHERING_PER_QUEUE * queues.len() as u32;
            if let Some(error) = subscribe(&mut connection, queues, &mut channels).await?
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(%error, "could not subscribe");
            }
            *failures = 0;
            tokio::select! {
                () = self.lookout.on_watch.notified() => sleep(gathering).await,
                _ = connection.has_ended.changed() => {}
                () = sleep_until(next_check) => {}
            }
        }
        Ok(())
    }
}

/// Subscribes to the queues that are not among `channels` yet. Gives a refusal, if there was any.
async fn subscribe(
    connection: &mut Connection,
    mut queues: Vec<Arc<Queue>>,
    channels: &mut HashSet<String>,
) -> Result<Option<Error>, Error> {
    queues.retain(|queue| !channels.contains(&queue.keys.channel));
    if queues.is_empty() {
        return Ok(None);
    }
    // One command for each, since a Cluster takes only one slot in a command.
    let (mut pipeline, mut refusal) = (Pipeline::new(), None);
    for queue in &queues {
        pipeline.cmd("SSUBSCRIBE").arg(&queue.keys.channel);
    }
    for (queue, reply) in queues.iter().zip(connection.send(&pipeline).await?) {
        match reply {
            Value::ServerError(error) => match connection.address.moved_to(&error) {
                Some(target) => queue.move_to(&target),
                None => refusal = Some(connection.failure(error)),
            },
            _ => _ = channels.insert(queue.keys.channel.clone()),
        }
    }
    // Something may have been announced before we listened.
    queues.retain(|queue| channels.contains(&queue.keys.channel));
    Lookout::recheck(queues).await;
    Ok(refusal)
}

/// A message is the microseconds to wait, the number of listeners, and 1 if nothing else is due sooner. Any
/// other counts as due now.
fn hear(queue: &Queue, message: &str) {
    let mut numbers = (message.split(' ')).map(|number| number.parse().unwrap_or(0_u32));
    let [wait_us, listeners, is_exact] = [(); 3].map(|()| numbers.next().unwrap_or(0));
    let wait = if_near(Duration::from_micros(wait_us.into()));
    let spread = (SPREAD_PER_LISTENER * listeners.saturating_sub(1)).min(LONGEST_SPREAD);
    queue.alarm.set_spread(Duration::ZERO..spread);
    queue.alarm.hear(wait, is_exact == 1);
}
