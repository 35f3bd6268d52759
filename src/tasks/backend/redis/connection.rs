//! One connection to one server, with a time limit on everything.
//!
//! The redis crate's own reconnecting clients are not used. Its Cluster client resends a command
//! whose reply was lost, and a second cancel would give a false `NotFound`. Its `ConnectionManager`
//! reconnects on neither a timeout nor `READONLY`, and does not ask Sentinel.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, FromRedisValue,
    IntoConnectionInfo, Pipeline, PushInfo, PushKind, RedisConnectionInfo, RedisError, RedisFuture,
    TlsCertificates, Value,
};
use tokio::sync::watch;

use super::address::Address;
use super::failure::{failure, unreachable};
use super::scripts::Script;
use super::settings::{Credentials, Settings};
use crate::error::{Error, Kind};
use crate::tasks::backend::password::Account;

/// A connection that was idle for longer is not used again, since a gateway may have dropped it
/// unnoticed. The lookout's calls come sooner, and keep it in use.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(6);

const OLDEST_VERSION: u32 = 7;

#[derive(Clone)]
pub(super) struct Connection {
    pub address: Address,
    /// That of the store's keys, for errors.
    prefix: Arc<str>,
    inner: MultiplexedConnection,
    opened: Instant,
    cached_scripts: Arc<Mutex<Vec<&'static Script>>>,
    /// True once the connection or one of its subscriptions has ended.
    pub has_ended: watch::Receiver<bool>,
}

/// What a server says of itself.
pub(super) struct Hello {
    pub is_cluster: bool,
    pub is_primary: bool,
}

impl Connection {
    pub async fn open(
        settings: &Settings,
        address: &Address,
        login: &Credentials,
    ) -> Result<Self, Error> {
        Self::open_listening(settings, address, login, |_, _| {}).await
    }

    /// `on_message` is given the channel and the text of each message that the connection subscribes to.
    pub async fn open_listening(
        settings: &Settings,
        address: &Address,
        login: &Credentials,
        on_message: impl Fn(&str, &str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (started, limit) = (Instant::now(), connect_limit(settings));
        let login = with_password(login, address, limit).await?;
        let fail = |error| failure(address, &settings.prefix, error);
        let (sender, has_ended) = watch::channel(false);
        let on_push = move |push: PushInfo| {
            match (push.kind, &push.data[..]) {
                (PushKind::Disconnection | PushKind::SUnsubscribe, _) => {
                    _ = sender.send_replace(true)
                }
                (PushKind::SMessage, [Value::BulkString(channel), Value::BulkString(text)]) => {
                    on_message(
                        &String::from_utf8_lossy(channel),
                        &String::from_utf8_lossy(text),
                    )
                }
                _ => {}
            }
            Ok::<(), Infallible>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(limit.saturating_sub(started.elapsed())))
            .set_response_timeout(Some(settings.timeout))
            .set_push_sender(on_push);
        let config = match (address, &settings.tls) {
            (Address::Tcp { host, .. }, Some(tls)) if tls.name.is_some() => {
                config.set_dns_resolver(ResolveAs(host.clone()))
            }
            _ => config,
        };
        let client = client(settings, address, login).map_err(fail)?;
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            inner: connection.await.map_err(fail)?,
            address: address.clone(),
            prefix: settings.prefix.as_str().into(),
            opened: Instant::now(),
            cached_scripts: Arc::default(),
            has_ended,
        })
    }

    pub fn is_broken(&self) -> bool {
        *self.has_ended.borrow()
    }

    pub fn is_recent(&self) -> bool {
        self.opened.elapsed() <= IDLE_LIMIT
    }

    /// The scripts that the server is thought to have.
    pub fn cached_scripts(&self) -> MutexGuard<'_, Vec<&'static Script>> {
        self.cached_scripts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn failure(&self, error: impl Into<RedisError>) -> Error {
        failure(&self.address, &self.prefix, error.into())
    }

    /// For a command that changes nothing.
    pub async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        let answer = command.query_async(&mut self.inner).await;
        answer.map_err(|error| self.failure(error))
    }

    /// One value for each command, which may be an error of its own.
    pub async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let replies = (self.inner).send_packed_commands(pipeline, 0, pipeline.len());
        replies
            .await
            .map_err(|error| unreachable(&self.address, error))
    }

    pub async fn hello(&mut self) -> Result<Hello, Error> {
        let facts: HashMap<String, Value> = self.ask(&redis::cmd("HELLO")).await?;
        let fact = |name| {
            facts
                .get(name)
                .and_then(|v| String::from_redis_value_ref(v).ok())
        };
        let version = fact("version").unwrap_or_default();
        let major = version.split('.').next().and_then(|n| n.parse().ok());
        let mode = fact("mode").unwrap_or_default();
        let address = &self.address;
        if major.is_none_or(|major: u32| major < OLDEST_VERSION) {
            return Err(Kind::Incompatible.error(format!(
                "Redis at {address} is version {version}, and duewheel needs {OLDEST_VERSION}.0"
            )));
        }
        if mode == "sentinel" {
            return Err(Kind::InvalidInput.error(format!(
                "{address} is a Sentinel: use redis+sentinel://{address}/SERVICE"
            )));
        }
        Ok(Hello {
            is_cluster: mode == "cluster",
            is_primary: fact("role").is_some_and(|role| role == "master"),
        })
    }
}

async fn with_password(
    login: &Credentials,
    address: &Address,
    limit: Duration,
) -> Result<RedisConnectionInfo, Error> {
    let info = login.info.clone();
    let Some(passwords) = &login.passwords else {
        return Ok(info);
    };
    let (host, port) = match address {
        Address::Tcp { host, port } => (host.clone(), *port),
        Address::Unix(path) => (path.display().to_string(), 0),
    };
    let user = info.username().unwrap_or("default").to_owned();
    Ok(info.set_password(passwords.ask(Account { host, port, user }, limit).await?))
}

/// Short enough that a call can get past a silent node within its own limit.
fn connect_limit(settings: &Settings) -> Duration {
    settings.timeout / 2
}

/// The redis crate checks a certificate against the host that it is given. So with `tls_name` it is
/// given that name, and this resolves it to the real host.
struct ResolveAs(String);

impl AsyncDNSResolver for ResolveAs {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((&*self.0, port)).await?) as _) })
    }
}

fn client(
    settings: &Settings,
    address: &Address,
    login: RedisConnectionInfo,
) -> Result<Client, RedisError> {
    let target = match (address, &settings.tls) {
        (Address::Unix(path), _) => ConnectionAddr::Unix(path.clone()),
        (Address::Tcp { host, port }, None) => ConnectionAddr::Tcp(host.clone(), *port),
        (Address::Tcp { host, port }, Some(tls)) => ConnectionAddr::TcpTls {
            host: tls.name.as_ref().unwrap_or(host).clone(),
            port: *port,
            insecure: tls.is_insecure,
            tls_params: None,
        },
    };
    let tcp = TcpSettings::default().set_nodelay(true);
    let info = target
        .into_connection_info()?
        .set_redis_settings(login)
        .set_tcp_settings(tcp);
    let Some(tls) = settings.tls.as_ref().map(|tls| &tls.files) else {
        return Client::open(info);
    };
    crate::client::tls::ensure_provider();
    let certificates = TlsCertificates {
        client_tls: tls.identity.clone().map(|identity| ClientTlsConfig {
            client_cert: identity.cert.into_bytes(),
            client_key: identity.key.into_bytes(),
        }),
        root_cert: tls.ca.clone().map(String::into_bytes),
    };
    Client::build_with_tls(info, certificates)
}
