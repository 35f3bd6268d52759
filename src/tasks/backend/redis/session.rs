//! One lane's dealings with a Redis server: connects, sends a round of scripts, and acts on what comes back.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_core::future::BoxFuture;
use redis::{Cmd, Pipeline, ServerError, Value};
use tokio::sync::watch;

use super::address::Address;
use super::connection::{Connection, IDLE_LIMIT};
use super::discovery::Discovery;
use super::keys::Keys;
use super::script_run::{self, Call, QueueRequest, Response, ScriptRun};
use super::scripts;
use super::settings::Settings;
use crate::client::batcher::fail;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::{self, Outcome};

pub(super) struct Session {
    discovery: Discovery,
    /// The store's own, from which new queues start.
    store_discovery: Arc<Mutex<Discovery>>,
    /// In a Cluster, the node that it is for. It connects to another only while that one is down.
    home: Option<Address>,
    /// The server that Sentinel last named as the primary.
    sentinel_primary: watch::Receiver<Option<Address>>,
    /// In the lane for work: where calls last succeeded, which is where to subscribe. It is sent again for
    /// each new connection, since after a failover the same address can lead to another server.
    server: Option<watch::Sender<Option<Address>>>,
    has_sent_server: bool,
    /// Since it last connected: the server that it has given up, which it must not borrow a connection to.
    left: Option<Address>,
    /// Whether the replicas that the URL asks for confirmed the last write.
    has_replicas: bool,
}

pub(super) struct Round {
    runs: Vec<ScriptRun>,
    connection: Connection,
    awaits_replicas: bool,
    replies: Result<Vec<Value>, Error>,
}

impl server::Session for Session {
    type Request = QueueRequest;
    type Answer = Response;
    type Connection = Connection;
    type Round = Round;

    const IDLE_LIMIT: Duration = IDLE_LIMIT;
    /// A healthy Cluster may answer `MOVED`, and the right node may then answer `NOSCRIPT`.
    const RETRIES_WITHOUT_PAUSE: u32 = 2;

    async fn connect(&mut self) -> Result<Connection, Error> {
        let connection = self.discovery.connect().await?;
        (self.has_sent_server, self.left) = (false, None);
        if self
            .home
            .as_ref()
            .is_some_and(|home| *home != connection.address)
        {
            let discovery = self.store_discovery.lock();
            (discovery.unwrap_or_else(PoisonError::into_inner))
                .try_first(connection.address.clone());
        }
        Ok(connection)
    }

    fn is_usable(&mut self, connection: &Connection) -> bool {
        // Each of Sentinel's answers is acted on once. So a Sentinel that lags behind the others
        // costs a few reconnections, and not one for every round.
        let is_deposed = self.sentinel_primary.has_changed().unwrap_or(false)
            && self.sentinel_primary.borrow_and_update().as_ref() != Some(&connection.address);
        if is_deposed {
            self.left = Some(connection.address.clone());
        }
        self.left.as_ref() != Some(&connection.address) && !connection.is_broken()
    }

    /// Not with replicas, because `WAIT` holds up the whole connection.
    fn can_overlap(&self) -> bool {
        self.discovery.settings.replicas == 0
    }

    fn send(&self, mut connection: Connection, calls: Vec<Call>) -> BoxFuture<'static, Round> {
        let settings = self.discovery.settings.clone();
        let doubts_replicas = settings.replicas > 0 && !self.has_replicas;
        Box::pin(async move {
            let mut runs = script_run::group(calls);
            let is_claim = |run: &ScriptRun| *run.script == scripts::CLAIM;
            if let Some(claim) = runs.iter().find(|run| doubts_replicas && is_claim(run))
                && let Err(error) =
                    check_replicas(&mut connection, &settings, &claim.queue.keys).await
            {
                let claims = runs.extract_if(.., |run| is_claim(run));
                fail(claims.flat_map(|run| run.calls), &error);
            }
            let awaits_replicas =
                settings.replicas > 0 && runs.iter().any(|run| run.script.is_write);
            let mut pipeline = pipeline(&connection, &runs, awaits_replicas);
            if awaits_replicas {
                let limit_ms = (settings.timeout / 2).as_millis() as u64;
                pipeline.cmd("WAIT").arg((settings.replicas, limit_ms));
            }
            let replies = match runs.is_empty() {
                true => Ok(Vec::new()),
                false => connection.send(&pipeline).await,
            };
            Round {
                runs,
                connection,
                awaits_replicas,
                replies,
            }
        })
    }

    fn finish(&mut self, round: Round) -> Outcome<Self> {
        let Round {
            runs,
            connection,
            awaits_replicas,
            replies,
        } = round;
        let (address, mut outcome) = (&connection.address, Outcome::default());
        if runs.is_empty() {
            // Perhaps this server has no replicas because it is no longer the primary.
            self.leave(address, &mut outcome);
        }
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                self.leave(address, &mut outcome);
                fail(runs.into_iter().flat_map(|run| run.calls), &error);
                outcome.service = Some(Err(error));
                return outcome;
            }
        };
        let confirmations = awaits_replicas.then(|| replies.pop()).flatten();
        // Connecting tries `WAIT` first, so a refusal that lasts is next met before any write.
        outcome.must_reconnect |= matches!(confirmations, Some(Value::ServerError(_)));
        let unconfirmed = confirmations.and_then(|count| self.check_wait(address, &count).err());
        if awaits_replicas {
            self.has_replicas = unconfirmed.is_none();
        }
        for (run, reply) in runs.into_iter().zip(replies) {
            if let Value::ServerError(error) = reply {
                self.refused(run, &connection, error, &mut outcome);
                continue;
            }
            let unconfirmed = unconfirmed.as_ref().filter(|_| run.script.is_write);
            if unconfirmed.is_none() {
                outcome.service = Some(Ok(()));
                self.note_success(&run, address);
            }
            run.finish(reply, unconfirmed);
        }
        outcome
    }

    async fn close(_: Connection) {}
}

impl Session {
    pub fn new(
        store_discovery: &Arc<Mutex<Discovery>>,
        home: Option<&Address>,
        sentinel_primary: watch::Receiver<Option<Address>>,
        server: Option<watch::Sender<Option<Address>>>,
    ) -> Self {
        let mut discovery = (store_discovery
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
        .clone();
        home.inspect(|&home| discovery.try_first(home.clone()));
        Self {
            discovery,
            store_discovery: store_discovery.clone(),
            home: home.cloned(),
            sentinel_primary,
            server,
            has_sent_server: false,
            left: None,
            has_replicas: false,
        }
    }

    /// Has the next round try another server first.
    fn leave(&mut self, address: &Address, outcome: &mut Outcome<Self>) {
        outcome.must_reconnect = true;
        if self.left.replace(address.clone()).is_none() {
            self.discovery.try_next_first();
        }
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
    fn refused(
        &mut self,
        mut run: ScriptRun,
        connection: &Connection,
        error: ServerError,
        outcome: &mut Outcome<Self>,
    ) {
        let target = connection.address.moved_to(&error);
        let cause = connection.failure(error.clone());
        match (error.code(), target) {
            ("NOSCRIPT", _) => connection.cached_scripts().clear(),
            ("UPGRADE", _) => return run.hand_back(Response::NeedsUpgrade),
            // The server takes no writes, but a script that only looks can do without.
            ("MISCONF" | "NOREPLICAS", _) if run.script.read_only.is_some() => {
                for Call {
                    request: QueueRequest { request, .. },
                    ..
                } in &mut run.calls
                {
                    request.script = request.script.read_only.unwrap_or(request.script);
                }
            }
            // We are at this node because the one that it names could not be reached.
            ("MOVED", Some(target)) if self.home.as_ref() == Some(&target) => {
                outcome.service = self.discovery.failure_of(&target).map(Err);
                self.discovery.try_first(target);
                outcome.must_reconnect = true;
            }
            // These concern one queue, which must not hold up the lane. `ASK` is not followed, since a script
            // needs all its keys on one node. It waits for the slot's migration to end.
            ("MOVED" | "ASK" | "TRYAGAIN", target) => {
                target.inspect(|target| run.queue.move_to(target));
                return run.hand_back(|request| Response::Elsewhere(request, cause.clone()));
            }
            // This server is no longer the one to write to.
            ("READONLY" | "MASTERDOWN" | "CLUSTERDOWN", _) => {
                self.leave(&connection.address, outcome);
                outcome.service = Some(Err(cause));
            }
            ("LOADING" | "BUSY", _) => outcome.service = Some(Err(cause)),
            _ => return fail(run.calls, &cause),
        }
        outcome.retry.extend(run.calls);
    }

    fn note_success(&mut self, run: &ScriptRun, address: &Address) {
        if self.home.as_ref().is_some_and(|home| home != address) {
            run.queue.move_to(address);
        } else if let Some(server) = &self.server
            && !std::mem::replace(&mut self.has_sent_server, true)
        {
            server.send_replace(Some(address.clone()));
        }
    }
}

fn pipeline(connection: &Connection, runs: &[ScriptRun], awaits_replicas: bool) -> Pipeline {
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
        let keys = run.queue.keys.for_script(script);
        command.arg(keys.len()).arg(keys);
        command.arg((&run.queue.keys.channel, awaits_replicas && script.is_write));
        run.write_arguments(&mut command);
        pipeline.add_command(command);
    }
    pipeline
}

/// A claim that the replicas do not confirm costs an attempt, so a long outage of theirs would
/// use up every task's attempts. While they are in doubt, they are counted first.
async fn check_replicas(
    connection: &mut Connection,
    settings: &Settings,
    keys: &Keys,
) -> Result<(), Error> {
    let (wanted, limit) = (settings.replicas, settings.timeout / 4);
    // From Redis 7.2, `WAIT` counts every replica at once unless this connection has written.
    let mut pipeline = Pipeline::new();
    let write = pipeline.cmd("EVAL").arg(scripts::STATUS.source);
    write
        .arg(keys.all.len())
        .arg(&keys.all)
        .arg((&keys.channel, true));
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
