//! One Redis queue: sends a request until all its rows are answered, follows the queue through a Cluster,
//! and upgrades it if it must.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::keys::Keys;
use super::nodes::{Client, Nodes};
use super::replies::{Parsed, parse, wrong_shape};
use super::requests::{NO_ARGUMENTS, glance, row, whole_queue};
use super::script_run::{QueueRequest, Request, Response};
use super::scripts;
use super::settings::Settings;
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::{Alarm, Lane, Pace, Watched};
use crate::tasks::backend::{Answer, MAX_CALL_TASKS, Observer, Opening, copy_is_unfinished};

/// What a script answers to a call that an unfinished copy refuses.
const COPYING: &str = "COPYING";
/// `NEAR_MS` in the scripts.
const NEAR: Duration = Duration::from_secs(6);

/// What the handles to one queue share.
pub(super) struct Queue {
    pub name: String,
    pub keys: Keys,
    pub observer: Observer,
    pub alarm: Alarm,
    pub pace: Pace,
    nodes: Arc<Nodes>,
    /// That of the node where it was last found.
    client: Mutex<Arc<Client>>,
}

pub(super) struct RedisQueue {
    pub queue: Arc<Queue>,
    pub opening: Opening,
}

/// A longer wait is left to the lookout.
pub(super) fn if_near(wait: Duration) -> Duration {
    if wait < NEAR { wait } else { Duration::MAX }
}

impl Queue {
    pub fn new(
        nodes: &Arc<Nodes>,
        settings: &Settings,
        name: &str,
        keys: Keys,
        observer: Observer,
    ) -> Self {
        Self {
            name: name.to_owned(),
            keys,
            observer,
            alarm: Alarm::default(),
            pace: Pace::new(settings.timeout, MAX_CALL_TASKS),
            nodes: nodes.clone(),
            client: Mutex::new(nodes.any()),
        }
    }

    fn client(&self) -> MutexGuard<'_, Arc<Client>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_ups(self: &Arc<Self>) -> watch::Receiver<()> {
        self.client().lookout.watch(self)
    }

    pub fn move_to(self: &Arc<Self>, node: &Address) {
        let (new, mut client) = (self.nodes.at(node), self.client());
        if !Arc::ptr_eq(&client, &new) && client.lookout.forget(self) {
            new.lookout.watch(self);
            // A claim shows the new node's subscriber where to connect.
            self.alarm.ring();
        }
        *client = new;
    }

    async fn send_once(self: &Arc<Self>, request: Request) -> Result<Response, Error> {
        let (client, queue) = (self.client().clone(), self.clone());
        client
            .call(request.lane, QueueRequest { queue, request })
            .await
    }

    /// Follows redirections, until the time limit.
    async fn send(self: &Arc<Self>, mut request: Request) -> Result<Response, Error> {
        let (started, mut redirections) = (Instant::now(), 0);
        loop {
            request = match self.send_once(request).await? {
                Response::Elsewhere(request, _) if started.elapsed() < self.client().time_limit => {
                    request
                }
                response => return Ok(response),
            };
            if redirections > 0 {
                sleep(Backoff::OUTAGE.after(redirections)).await;
            }
            redirections += 1;
        }
    }
}

impl Watched for Queue {
    type Key = String;

    const LOOK_EVERY: Duration = Duration::from_secs(5);
    /// A full round. Each queue needs a script of its own, since its keys have their own slot.
    const LOOK_AT_ONCE: usize = 256;

    fn key(&self) -> String {
        self.keys.channel.clone()
    }

    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    async fn look(queues: &[Arc<Self>], lane: Lane) -> Result<Vec<bool>, Error> {
        let looks = queues
            .iter()
            .map(|queue| queue.send_once(glance(lane, &scripts::LOOK)));
        let is_near = |response: Result<Response, Error>| match response {
            Ok(Response::Results(results)) => Ok(results != [Value::Int(0)]),
            Err(error) if error.is_unavailable() => Err(error),
            // A claim will follow this one queue, or report what is wrong with it.
            _ => Ok(true),
        };
        join_all(looks).await.into_iter().map(is_near).collect()
    }
}

impl RedisQueue {
    /// Gives a result for each row. Each try has a time limit of its own, so a long catch-up with
    /// the clock is not mistaken for an outage.
    pub async fn run(&self, mut request: Request) -> Result<Vec<Value>, Error> {
        let mut earlier = Vec::new();
        loop {
            request = match self.queue.send(request).await? {
                Response::Results(results) | Response::Unfinished(results, _) if matches!(results.first(), Some(Value::SimpleString(text)) if text == COPYING) =>
                {
                    return Err(copy_is_unfinished());
                }
                Response::Results(results) if earlier.is_empty() => return Ok(results),
                Response::Results(results) => return Ok([earlier, results].concat()),
                Response::Unfinished(results, rest) => {
                    earlier.extend(results);
                    rest
                }
                Response::NeedsUpgrade(again) => {
                    self.upgrade().await?;
                    again
                }
                Response::Elsewhere(_, cause) => return Err(cause),
            };
        }
    }

    /// Brings the queue to the current format, together with any other callers and instances.
    fn upgrade(&self) -> Answer<'_, ()> {
        Box::pin(async move {
            if self.opening == Opening::Existing {
                return Err(Kind::Incompatible.error(format!(
                    "the queue {:?} is in an older Redis key format: to upgrade it, stop the instances of the older release and start a service that opens it with Store::open and Store::queue",
                    self.queue.name
                )));
            }
            tracing::warn!(
                queue = self.queue.name,
                "upgrading the queue's keys, which older releases cannot use"
            );
            let step = || whole_queue(row(&scripts::UPGRADE, NO_ARGUMENTS));
            while self.run_row(step(), parse).await? {}
            tracing::debug!(queue = self.queue.name, "upgraded");
            Ok(())
        })
    }

    pub fn run_row<T>(
        &self,
        request: Request,
        read: impl FnOnce(Value) -> Parsed<T> + Send + 'static,
    ) -> Answer<'_, T> {
        Box::pin(async move {
            let result = self.run(request).await?.pop().ok_or_else(wrong_shape)?;
            read(result).map_err(|_| wrong_shape())
        })
    }
}
