//! A handle's end of a Redis queue: sends a request until all its rows are answered, and upgrades the
//! queue if it must.

use std::sync::Arc;

use redis::Value;
use tokio::sync::{Notify, watch};

use super::alarm::Alarm;
use super::replies::{Parsed, parse, wrong_shape};
use super::requests::{NO_ARGUMENTS, alone, row};
use super::script_run::{Call, Request, Response, Route};
use super::scripts;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Answer, Opening, copy_is_unfinished};

/// What a script answers to a call that an unfinished copy refuses.
const COPYING: &str = "COPYING";

pub(super) struct RedisQueue {
    pub name: String,
    pub opening: Opening,
    pub mailbox: Mailbox<Call>,
    /// For the calls that must go through even if the user's runtime is blocked. A tool has none.
    pub heartbeat_mailbox: Option<Mailbox<Call>>,
    pub wake_ups: watch::Receiver<()>,
    pub alarm: Alarm,
    /// Tells the subscriber that the queue has a consumer.
    pub subscribe: Arc<Notify>,
}

impl RedisQueue {
    /// Gives a result for each row. Each try has a time limit of its own, so a long catch-up with
    /// the clock is not mistaken for an outage.
    pub async fn run(&self, mut request: Request) -> Result<Vec<Value>, Error> {
        let mailbox = match (request.route, &self.heartbeat_mailbox) {
            (Route::Heartbeat, Some(mailbox)) => mailbox,
            _ => &self.mailbox,
        };
        let mut earlier = Vec::new();
        loop {
            let call = |responder| Call { request, responder };
            request = match mailbox.call(call).await? {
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
                    self.upgrade(again.route).await?;
                    again
                }
            };
        }
    }

    /// Brings the queue to the current format, together with any other callers and instances.
    fn upgrade(&self, route: Route) -> Answer<'_, ()> {
        Box::pin(async move {
            if self.opening == Opening::Existing {
                return Err(Kind::Incompatible.error(format!(
                    "the queue {:?} is in an older Redis key format: to upgrade it, stop the instances of the older release and start a service that opens it with Store::open and Store::queue",
                    self.name
                )));
            }
            tracing::warn!(
                queue = self.name,
                "upgrading the queue's keys, which older releases cannot use"
            );
            let step = || Request {
                route,
                ..alone(row(&scripts::UPGRADE, NO_ARGUMENTS))
            };
            while self.run_row(step(), parse).await? {}
            tracing::debug!(queue = self.name, "upgraded");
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
