//! Finding the server to write to: as given, through Sentinel, or by a Cluster's redirections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{FromRedisValue, Value, cmd};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::connection::Connection;
use super::settings::{Sentinel, Settings};
use crate::error::{Error, Kind};

/// Short beside the second or more that Sentinel takes to announce a new primary.
const ASK_SENTINEL_EVERY: Duration = Duration::from_millis(250);
/// A Sentinel that has not answered by now may be silent, so the next one is asked too.
const SENTINEL_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Discovery {
    pub settings: Arc<Settings>,
    /// The servers, Cluster nodes or Sentinels to try, in order.
    pub candidates: Vec<Address>,
    /// The candidates that the last `connect` passed over, and why.
    failures: Vec<(Address, Error)>,
}

impl Discovery {
    pub fn new(settings: Settings) -> Self {
        Self {
            candidates: settings.seeds.clone(),
            failures: Vec::new(),
            settings: Arc::new(settings),
        }
    }

    /// Tries each candidate once. In a Cluster any node will do, since it redirects.
    pub async fn connect(&mut self) -> Result<Connection, Error> {
        self.failures.clear();
        if self.settings.sentinel.is_some() {
            let (_, primary) = self.ask_sentinels().await?;
            // If this Sentinel lags behind the others, they get their turn next.
            let connected = self.connect_to(&primary).await;
            return connected.inspect_err(|_| self.try_next_first());
        }
        loop {
            let first = self.candidates[0].clone();
            match self.connect_to(&first).await {
                Err(error) if error.is_unavailable() => {
                    self.try_next_first();
                    self.failures.push((first, error.clone()));
                    if self.failures.len() >= self.candidates.len() {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// Why the last `connect` passed over this candidate, if it did.
    pub fn failure_of(&self, address: &Address) -> Option<Error> {
        let failure = self.failures.iter().find(|(failed, _)| failed == address);
        failure.map(|(_, error)| error.clone())
    }

    /// Moves the first candidate to the back, after it has failed.
    pub fn try_next_first(&mut self) {
        self.candidates.rotate_left(1);
    }

    pub fn try_first(&mut self, address: Address) {
        self.candidates.retain(|other| *other != address);
        self.candidates.insert(0, address);
    }

    /// Polls a Sentinel for the primary's address, if the URL has any. Waiting for an error would
    /// lose data: a replaced primary takes writes for about 10 s more, and then discards them.
    pub async fn follow_sentinels(mut self, primary: watch::Sender<Option<Address>>) -> Infallible {
        let settings = self.settings.clone();
        let Some(Sentinel { service, .. }) = &settings.sentinel else {
            return std::future::pending().await;
        };
        loop {
            if let Ok((mut connection, mut address)) = self.ask_sentinels().await {
                loop {
                    primary.send_replace(Some(address));
                    sleep(ASK_SENTINEL_EVERY).await;
                    match timeout(SENTINEL_PATIENCE, ask_sentinel(&mut connection, service)).await {
                        Ok(Ok(named)) => address = named,
                        Ok(Err(_)) | Err(_) => break,
                    }
                }
            }
            self.try_next_first();
            sleep(ASK_SENTINEL_EVERY).await;
        }
    }

    /// The first Sentinel to name the primary, which is then tried first. They are asked one after
    /// another without giving up on any, so that neither a silent one nor a slow network is in the way.
    async fn ask_sentinels(&mut self) -> Result<(Connection, Address), Error> {
        let settings = &self.settings;
        let Sentinel { service, login } = settings.sentinel.as_ref().expect("a Sentinel URL");
        let ask = async |turn: u32, sentinel: &Address| {
            sleep(SENTINEL_PATIENCE * turn).await;
            let mut connection = Connection::open(settings, sentinel, login).await?;
            let primary = ask_sentinel(&mut connection, service).await?;
            Ok::<_, Error>((connection, primary))
        };
        let mut questions = FuturesUnordered::new();
        for (turn, sentinel) in (0..).zip(&self.candidates) {
            questions.push(ask(turn, sentinel));
        }
        let mut failures = Vec::new();
        let (connection, primary) = loop {
            match questions.next().await {
                Some(Ok(found)) => break found,
                Some(Err(error)) => failures.push(error),
                None => {
                    // One Sentinel that is down must not make a wrong password or name look like an outage.
                    let telling = failures.into_iter().min_by_key(Error::is_unavailable);
                    return Err(telling.expect("a URL has a host"));
                }
            }
        };
        drop(questions);
        self.try_first(connection.address.clone());
        Ok((connection, primary))
    }

    async fn connect_to(&mut self, address: &Address) -> Result<Connection, Error> {
        let mut connection =
            Connection::open(&self.settings, address, &self.settings.login).await?;
        let hello = connection.hello().await?;
        if hello.is_cluster {
            self.learn_cluster(&mut connection).await?;
        } else if !hello.is_primary {
            return Err(
                Kind::Unavailable.error(format!("Redis at {address} is a read-only replica"))
            );
        }
        if hello.is_primary && self.settings.replicas > 0 {
            // If the first refusal came after a write, it could only be reported as an unknown outcome.
            connection.ask::<()>(cmd("WAIT").arg((0, 1))).await?;
        }
        Ok(connection)
    }

    /// Makes every node a candidate, so that the queue survives the loss of the one in the URL.
    async fn learn_cluster(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let nodes = cluster_nodes(connection).await?.into_iter().flatten();
        let known: Vec<_> = nodes.chain(self.settings.seeds.iter().cloned()).collect();
        // The order is kept, so that nodes that failed are not tried before the others.
        (self.candidates)
            .retain(|address| *address == connection.address || known.contains(address));
        for address in known {
            if !self.candidates.contains(&address) {
                self.candidates.push(address);
            }
        }
        Ok(())
    }
}

/// The nodes that serve each range of a Cluster's slots, with the primary first.
pub(super) async fn cluster_nodes(connection: &mut Connection) -> Result<Vec<Vec<Address>>, Error> {
    let ranges: Vec<Vec<Value>> = connection.ask(cmd("CLUSTER").arg("SLOTS")).await?;
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else {
            return None;
        };
        let host = String::from_redis_value_ref(host).unwrap_or_default();
        Some((connection.address).announced(&host, u16::from_redis_value_ref(port).ok()?))
    };
    let nodes = |range: &Vec<Value>| range.iter().skip(2).filter_map(address).collect();
    Ok(ranges.iter().map(nodes).collect())
}

async fn ask_sentinel(connection: &mut Connection, service: &str) -> Result<Address, Error> {
    let mut question = cmd("SENTINEL");
    question.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let primary: Option<(String, u16)> = connection.ask(&question).await?;
    let address = &connection.address;
    let unknown = || format!("the Sentinel at {address} knows no service {service:?}");
    let (host, port) = primary.ok_or_else(|| Kind::InvalidInput.error(unknown()))?;
    Ok(Address::Tcp { host, port })
}
