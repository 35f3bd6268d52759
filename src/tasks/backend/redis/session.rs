//! One queue's dealings with its server: connects, sends a round of scripts, and acts on what
//! comes back.
//!
//! A call is sent again only if the server said that it did not run it. After a timeout or a
//! broken connection its outcome is unknown, and its caller is told so.

use std::sync::Arc;
use std::time::Instant;

use futures_core::future::BoxFuture;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::sync::watch;

use super::address::Address;
use super::connection::{Connection, IDLE_LIMIT};
use super::discovery::Discovery;
use super::keys::Keys;
use super::pool::Pool;
use super::script_run::{self, Call, Request, Response, ScriptRun};
use super::scripts::{self};
use crate::client::batcher::{Batcher, fail};
use crate::client::mailbox::Inbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::Observer;

/// A healthy Cluster may answer `MOVED`, and the right node may then answer `NOSCRIPT`.
const RETRIES_WITHOUT_PAUSE: u32 = 2;

pub(super) struct Session {
    pub batcher: Batcher<Request, Response>,
    /// Where calls last succeeded, which is where to subscribe. It is sent again for each new
    /// connection, since after a failover the same address can lead to another server.
    pub server: watch::Sender<Option<Address>>,
    has_sent_server: bool,
    /// The server that Sentinel last named as the primary.
    sentinel_primary: watch::Receiver<Option<Address>>,
    queue: String,
    keys: Arc<Keys>,
    observer: Observer,
    discovery: Discovery,
    connection: Option<Connection>,
    last_used: Instant,
    /// Where it takes its connection from, if it shares one.
    pub pool: Option<Pool>,
    /// Whether the replicas that the URL asks for confirmed the last write.
    has_replicas: bool,
}

/// A round that was sent, and what came back.
pub(super) struct Round {
    runs: Vec<ScriptRun>,
    connection: Connection,
    awaits_replicas: bool,
    replies: Result<Vec<Value>, Error>,
}

impl Session {
    pub fn new(
        queue: &str,
        inbox: Inbox<Call>,
        keys: Arc<Keys>,
        observer: Observer,
        discovery: Discovery,
        sentinel_primary: watch::Receiver<Option<Address>>,
    ) -> Self {
        Self {
            batcher: Batcher::new(Some(queue), inbox, RETRIES_WITHOUT_PAUSE),
            server: watch::Sender::new(None),
            has_sent_server: false,
            sentinel_primary,
            queue: queue.to_owned(),
            keys,
            observer,
            discovery,
            connection: None,
            last_used: Instant::now(),
            pool: None,
            has_replicas: false,
        }
    }

    /// Whether a round may be sent while another is in flight. With replicas it may not, because
    /// `WAIT` holds up the whole connection.
    pub fn can_overlap(&self) -> bool {
        self.connection.is_some()
            && self.discovery.settings.replicas == 0
            && !self.batcher.has_retries()
    }

    /// Drops the connection if it is broken or was long idle, or if Sentinel has named another primary.
    pub fn drop_stale_connection(&mut self) {
        // Each of Sentinel's answers is acted on once. So a Sentinel that lags behind the others
        // costs a few reconnections, and not one for every round.
        if self.sentinel_primary.has_changed().unwrap_or(false) {
            let named = self.sentinel_primary.borrow_and_update();
            (self.connection).take_if(|open| named.as_ref() != Some(&open.address));
        }
        let was_idle = self.last_used.elapsed() > IDLE_LIMIT;
        let is_shared = self.pool.is_some();
        (self.connection)
            .take_if(|open| was_idle || open.is_broken() || is_shared && !open.is_recent());
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Prepares a round, which is sent when its future is first polled. With `None`, each call
    /// has been failed or will be retried.
    pub async fn start(&mut self, calls: Vec<Call>) -> Option<BoxFuture<'static, Round>> {
        let mut connection = match self.connect().await {
            Ok(connection) => connection,
            Err(error) => {
                self.batcher.could_not_connect(calls, error);
                return None;
            }
        };
        self.last_used = Instant::now();
        let mut runs = script_run::group(calls);
        let is_claim = |run: &ScriptRun| *run.script == scripts::CLAIM;
        if runs.iter().any(is_claim)
            && let Err(error) = self.check_replicas(&mut connection).await
        {
            let claims = runs.extract_if(.., |run| is_claim(run));
            fail(claims.flat_map(|run| run.calls), &error);
            if runs.is_empty() {
                // Perhaps this server has no replicas because it is no longer the primary.
                self.disconnect();
                return None;
            }
        }
        let awaits_replicas =
            self.discovery.settings.replicas > 0 && runs.iter().any(|run| run.script.is_write);
        let pipeline = self.pipeline(&connection, &runs, awaits_replicas);
        Some(Box::pin(async move {
            Round {
                replies: connection.send(&pipeline).await,
                connection,
                runs,
                awaits_replicas,
            }
        }))
    }

    /// Answers the round's calls, or has them retried if they are known not to have run.
    pub fn finish(&mut self, round: Round) {
        let Round {
            runs,
            connection,
            awaits_replicas,
            replies,
        } = round;
        let address = &connection.address;
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                self.disconnect();
                self.batcher.report_outage(error.clone());
                return fail(runs.into_iter().flat_map(|run| run.calls), &error);
            }
        };
        let confirmations = awaits_replicas.then(|| replies.pop()).flatten();
        if let Some(Value::ServerError(_)) = confirmations {
            // Connecting tries `WAIT` first, so a refusal that lasts is next met before any write.
            self.connection = None;
            self.pool.iter().for_each(|pool| pool.remove(address));
        }
        let unconfirmed = confirmations.and_then(|count| self.check_wait(address, &count).err());
        if awaits_replicas {
            self.has_replicas = unconfirmed.is_none();
        }
        for (run, reply) in runs.into_iter().zip(replies) {
            if let Value::ServerError(error) = reply {
                self.refused(run, &connection, error);
                continue;
            }
            let unconfirmed = unconfirmed.as_ref().filter(|_| run.script.is_write);
            if unconfirmed.is_none() {
                self.note_success(address);
            }
            run.finish(reply, unconfirmed, &self.queue, &self.observer);
        }
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        self.drop_stale_connection();
        if let Some(connection) = &self.connection {
            return Ok(connection.clone());
        }
        self.has_sent_server = false;
        let wanted = self.sentinel_primary.borrow().clone();
        let wanted = wanted.as_ref().unwrap_or(&self.discovery.candidates[0]);
        if let Some(shared) = self.pool.as_ref().and_then(|pool| pool.get(wanted)) {
            return Ok(self.connection.insert(shared).clone());
        }
        let connection = self.discovery.connect().await?;
        self.pool.iter().for_each(|pool| pool.put(&connection));
        Ok(self.connection.insert(connection).clone())
    }

    fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.pool
                .iter()
                .for_each(|pool| pool.remove(&connection.address));
            self.discovery.try_next_first();
        }
    }

    /// A claim that the replicas do not confirm costs an attempt, so a long outage of theirs would
    /// use up every task's attempts. While they are in doubt, they are counted first.
    async fn check_replicas(&self, connection: &mut Connection) -> Result<(), Error> {
        let settings = &self.discovery.settings;
        let (wanted, limit) = (settings.replicas, settings.timeout / 4);
        if wanted == 0 || self.has_replicas {
            return Ok(());
        }
        // From Redis 7.2, `WAIT` counts every replica at once unless this connection has written.
        let mut pipeline = Pipeline::new();
        let write = pipeline.cmd("EVAL").arg(scripts::STATUS.source);
        write
            .arg(self.keys.all.len())
            .arg(&self.keys.all)
            .arg((&self.keys.channel, true));
        pipeline.cmd("WAIT").arg((wanted, limit.as_millis() as u64));
        // If the write is refused, so will the claim be, and `refused` knows what to do then.
        if let [Value::Array(_), Value::Int(count)] = connection.send(&pipeline).await?[..]
            && count < wanted.into()
        {
            let address = &connection.address;
            let message = format!("Redis at {address} has fewer than {wanted} replicas in step");
            return Err(Kind::Unavailable.error(message));
        }
        Ok(())
    }

    fn pipeline(
        &self,
        connection: &Connection,
        runs: &[ScriptRun],
        awaits_replicas: bool,
    ) -> Pipeline {
        let mut cached = connection.cached_scripts();
        let mut pipeline = Pipeline::with_capacity(runs.len() + 1);
        for run in runs {
            let (script, mut command) = (run.script, Cmd::new());
            if cached.contains(&script) {
                command.arg("EVALSHA").arg(&*script.hash);
            } else {
                cached.push(script);
                command.arg("EVAL").arg(script.source);
            }
            let keys = self.keys.for_script(script);
            command.arg(keys.len()).arg(keys);
            command.arg((&self.keys.channel, awaits_replicas && script.is_write));
            run.write_arguments(&mut command);
            pipeline.add_command(command);
        }
        if awaits_replicas {
            let settings = &self.discovery.settings;
            let limit_ms = (settings.timeout / 2).as_millis() as u64;
            pipeline.cmd("WAIT").arg((settings.replicas, limit_ms));
        }
        pipeline
    }

    /// Reads the answer to a round's `WAIT`.
    fn check_wait(&self, address: &Address, confirmations: &Value) -> Result<(), Error> {
        let wanted = self.discovery.settings.replicas;
        match confirmations {
            Value::Int(count) if *count >= wanted.into() => Ok(()),
            Value::ServerError(error) => {
                let context = format_args!("Redis at {address} could not wait for replicas");
                Err(Kind::Unavailable.because(context, error.clone()))
            }
            _ => Err(Kind::Unavailable.error(format!(
                "Redis at {address} has the write, but fewer than {wanted} replicas confirmed it"
            ))),
        }
    }

    /// Retries a script that the server would not start, if it may later. Otherwise fails it.
    fn refused(&mut self, mut run: ScriptRun, connection: &Connection, error: ServerError) {
        let address = &connection.address;
        match error.code() {
            "NOSCRIPT" => connection.cached_scripts().clear(),
            "UPGRADE" => {
                for Call { request, responder } in run.calls {
                    responder.answer(Ok(Response::NeedsUpgrade(request)));
                }
                return;
            }
            // The server takes no writes, but a script that only looks can do without.
            "MISCONF" | "NOREPLICAS" if run.script.read_only.is_some() => {
                for Call { request, .. } in &mut run.calls {
                    request.script = request.script.read_only.unwrap_or(request.script);
                }
            }
            "MOVED" => {
                let target = error.details().and_then(|details| {
                    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
                    Some(address.announced(host, port.parse().ok()?))
                });
                let target = target.unwrap_or_else(|| address.clone());
                // We are back at this node because the one that it names could not be reached.
                if let Some(cause) = self.discovery.failure_of(&target) {
                    self.batcher.report_outage(cause);
                }
                self.discovery.try_first(target);
                self.connection = None;
            }
            // This server is no longer the one to write to.
            "READONLY" | "MASTERDOWN" | "CLUSTERDOWN" => {
                self.disconnect();
                self.batcher.report_outage(connection.failure(error));
            }
            // `ASK` is not followed, since a script needs all its keys on one node. It waits for
            // the slot's migration to end.
            "ASK" | "TRYAGAIN" | "LOADING" | "BUSY" => {
                self.batcher.report_outage(connection.failure(error));
            }
            _ => return fail(run.calls, &connection.failure(error)),
        }
        self.batcher.retry(run.calls);
    }

    fn note_success(&mut self, address: &Address) {
        self.batcher.report_success();
        if !std::mem::replace(&mut self.has_sent_server, true) {
            self.server.send_replace(Some(address.clone()));
        }
    }
}
