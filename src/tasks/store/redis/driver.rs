//! The task that sends one queue's calls, many in one round trip. Two rounds may be in flight on
//! its connection, so that the server works on one while the client prepares the other.
//!
//! A call is sent again only if the server said that it did not run it. After a timeout or a
//! broken connection its outcome is unknown, and its caller is told so.

use std::sync::Arc;

use futures_core::future::BoxFuture;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redis::{Cmd, Pipeline, ServerError, Value, cmd};
use tokio::sync::watch;
use tokio::task::yield_now;

use super::batch::{self, Batch, Call};
use super::keys::Keys;
use super::link::{Link, failure};
use super::locate::Locator;
use super::scripts::Script;
use super::settings::Address;
use crate::error::{Error, Kind};
use crate::mailbox::Desk;
use crate::tasks::store::command::{Command, Reply};

/// A script's fixed cost is that of a few calls, so smaller rounds are not worth splitting.
const SMALLEST_SHARE: usize = 16;

pub(super) struct Driver {
    pub desk: Desk<Command, Reply>,
    pub keys: Arc<Keys>,
    pub locator: Locator,
    /// Where calls last succeeded, which is where to listen.
    pub server: watch::Sender<Option<Address>>,
    pub link: Option<Link>,
    /// The scripts that the server is thought to have.
    pub cached: Vec<&'static Script>,
    /// Whether the replicas that the URL asks for confirmed the last write.
    pub has_replicas: bool,
}

/// A round that was sent, and what came back.
struct Round {
    batches: Vec<Batch>,
    address: Address,
    awaits_replicas: bool,
    replies: Result<Vec<Value>, Error>,
}

impl Driver {
    pub async fn run(self) {
        let (sender, primary) = watch::channel(None);
        let locator = self.locator.clone();
        tokio::select! {
            () = self.serve(primary) => {}
            never = locator.follow_sentinels(sender) => match never {},
        }
    }

    async fn serve(mut self, mut primary: watch::Receiver<Option<Address>>) {
        let mut flights = FuturesOrdered::new();
        // `refused` are known not to have run. They go again once nothing is in flight.
        let (mut calls, mut refused, mut last_size) = (Vec::new(), Vec::new(), 0);
        let mut is_retry = false;
        loop {
            let is_idle = flights.is_empty();
            if is_idle {
                is_retry = !refused.is_empty();
                calls.append(&mut refused);
                last_size = 0;
            }
            // WAIT holds up the connection, and a new round would reset a retry's backoff.
            let can_overlap =
                self.link.is_some() && self.locator.settings.replicas == 0 && !is_retry;
            let has_room = is_idle || can_overlap && flights.len() == 1 && refused.is_empty();
            let share = |waiting: usize| match can_overlap {
                true => (last_size + waiting).div_ceil(2).max(SMALLEST_SHARE),
                false => waiting,
            };
            let next_round = async {
                if !is_idle {
                    // The first must be on its way, or the server would answer both together.
                    yield_now().await;
                }
                self.desk.next_round(&mut calls, share).await
            };
            tokio::select! {
                biased;
                Some(round) = flights.next() => refused.extend(self.finish(round)),
                true = next_round, if has_room => {
                    self.follow(&mut primary);
                    if !is_idle && self.link.as_ref().is_none_or(Link::is_broken) {
                        // The round in flight must end first, or its failure would drop the new link.
                        refused.append(&mut calls);
                        continue;
                    }
                    last_size = calls.len();
                    match self.start(batch::group(calls.drain(..))).await {
                        Ok(flight) => flights.push_back(flight),
                        Err(unsent) => refused.extend(unsent),
                    }
                }
                else => return,
            }
        }
    }

    /// Each answer counts once, so a Sentinel that lags costs only a few reconnections.
    fn follow(&mut self, primary: &mut watch::Receiver<Option<Address>>) {
        if primary.has_changed().unwrap_or(false) {
            let named = primary.borrow_and_update();
            (self.link).take_if(|link| named.as_ref() != Some(&link.address));
        }
    }

    /// On failure, returns the calls that are worth another try.
    async fn start(
        &mut self,
        mut batches: Vec<Batch>,
    ) -> Result<BoxFuture<'static, Round>, Vec<Call>> {
        let mut link = match self.connected().await {
            Ok(link) => link,
            Err(error) if error.is_unavailable() => {
                self.desk.report(error);
                return Err(batches.into_iter().flat_map(|batch| batch.calls).collect());
            }
            Err(error) => return Err(fail(batches, &error)),
        };
        if batches.iter().any(Batch::is_claim)
            && let Err(error) = self.check_replicas(&mut link).await
        {
            let claims = batches.extract_if(.., |batch| batch.is_claim());
            claims.for_each(|batch| batch.fail(&error));
            if batches.is_empty() {
                // Perhaps the primary has changed.
                self.locator.pass_over();
                return Err(Vec::new());
            }
        }
        let awaits_replicas =
            self.locator.settings.replicas > 0 && batches.iter().any(|batch| batch.script.is_write);
        let pipeline = self.pipeline(&batches, awaits_replicas);
        self.link = Some(link.clone());
        Ok(Box::pin(async move {
            Round {
                replies: link.send(&pipeline).await,
                address: link.address,
                batches,
                awaits_replicas,
            }
        }))
    }

    /// Answers the round's calls, and returns those that are known not to have run.
    fn finish(&mut self, round: Round) -> Vec<Call> {
        let Round {
            batches,
            address,
            awaits_replicas,
            replies,
        } = round;
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                self.disconnect();
                self.desk.report(error.clone());
                return fail(batches, &error);
            }
        };
        let confirmations = awaits_replicas.then(|| replies.pop()).flatten();
        let shortfall = confirmations.and_then(|count| self.shortfall(&address, &count));
        if awaits_replicas {
            self.has_replicas = shortfall.is_none();
        }

        let mut refused = Vec::new();
        for (batch, reply) in batches.into_iter().zip(replies) {
            match (reply, &shortfall) {
                (Value::ServerError(error), _) if self.recover(&address, &error) => {
                    refused.extend(batch.calls);
                }
                (Value::ServerError(error), _) => batch.fail(&failure(&address, error.into())),
                (_, Some(error)) if batch.script.is_write => batch.fail(error),
                (reply, _) => {
                    self.note_success(&address);
                    batch.finish(&self.desk.queue, reply);
                }
            }
        }
        refused
    }

    /// A claim that the replicas do not confirm costs an attempt, so a long outage of theirs would
    /// use up every task's attempts. While they are in doubt, they are counted first.
    async fn check_replicas(&mut self, link: &mut Link) -> Result<(), Error> {
        let (wanted, limit) = (
            self.locator.settings.replicas,
            self.locator.settings.timeout / 4,
        );
        if wanted == 0 || self.has_replicas {
            return Ok(());
        }
        let count: u32 = link
            .ask(cmd("WAIT").arg((wanted, limit.as_millis() as u64)))
            .await?;
        if count < wanted {
            let address = &link.address;
            let message = format!("Redis at {address} has fewer than {wanted} replicas in step");
            return Err(Kind::Unavailable.error(message));
        }
        Ok(())
    }

    fn disconnect(&mut self) {
        if self.link.take().is_some() {
            self.locator.pass_over();
        }
    }

    async fn connected(&mut self) -> Result<Link, Error> {
        if let Some(link) = self.link.take().filter(|link| !link.is_broken()) {
            return Ok(link);
        }
        self.cached.clear();
        self.locator.connect().await
    }

    fn pipeline(&mut self, batches: &[Batch], awaits_replicas: bool) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(batches.len() + 1);
        for batch in batches {
            let (script, mut command) = (batch.script, Cmd::new());
            if self
                .cached
                .iter()
                .any(|&cached| std::ptr::eq(cached, script))
            {
                command.arg("EVALSHA").arg(&*script.hash);
            } else {
                self.cached.push(script);
                command.arg("EVAL").arg(script.source);
            }
            command.arg(self.keys.all.len()).arg(&self.keys.all);
            command.arg((&self.keys.channel, awaits_replicas && script.is_write));
            batch.write_arguments(&mut command);
            pipeline.add_command(command);
        }
        if awaits_replicas {
            let settings = &self.locator.settings;
            let limit_ms = (settings.timeout / 2).as_millis() as u64;
            pipeline.cmd("WAIT").arg((settings.replicas, limit_ms));
        }
        pipeline
    }

    fn shortfall(&self, address: &Address, confirmations: &Value) -> Option<Error> {
        let wanted = self.locator.settings.replicas;
        match confirmations {
            Value::Int(count) if *count >= wanted.into() => None,
            Value::ServerError(error) => {
                let context = format_args!("Redis at {address} could not wait for replicas");
                Some(Kind::Unavailable.because(context, error.clone()))
            }
            _ => Some(Kind::Unavailable.error(format!(
                "Redis at {address} has the write, but fewer than {wanted} replicas confirmed it"
            ))),
        }
    }

    /// True if the script did not run and may later. Prepares for that.
    fn recover(&mut self, address: &Address, error: &ServerError) -> bool {
        match error.code() {
            "NOSCRIPT" => self.cached.clear(),
            "MOVED" => {
                let target = error.details().and_then(|details| {
                    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
                    Some(address.beside(host, port.parse().ok()?))
                });
                self.locator
                    .prefer(target.unwrap_or_else(|| address.clone()));
                self.link = None;
            }
            code @ ("READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "ASK" | "TRYAGAIN" | "LOADING"
            | "BUSY") => {
                // A script needs all its keys on one node, so it waits for a migration to end.
                if matches!(code, "READONLY" | "MASTERDOWN" | "CLUSTERDOWN") {
                    self.disconnect();
                }
                self.desk.report(failure(address, error.clone().into()));
            }
            _ => return false,
        }
        true
    }

    fn note_success(&self, address: &Address) {
        self.desk.report_success();
        if self.server.borrow().as_ref() != Some(address) {
            self.server.send_replace(Some(address.clone()));
        }
    }
}

fn fail(batches: Vec<Batch>, error: &Error) -> Vec<Call> {
    batches.into_iter().for_each(|batch| batch.fail(error));
    Vec::new()
}
