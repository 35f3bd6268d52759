//! What a `redis://` URL says.

use std::fmt;
use std::time::Duration;

use redis::{ProtocolVersion, RedisConnectionInfo};
use url::{Host, ParseError, Url};

use crate::client::parameters::{self, Parameters};
use crate::client::tls::{TlsFiles, TlsPaths};
use crate::error::Error;

const SERVER: &str = "Redis";
const PARAMETERS: &str = "node, ca, cert, key, prefix, replicas, timeout_ms, \
    and for Sentinel sentinel_user and sentinel_password";

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

/// Not `Debug`, since it holds passwords.
pub(super) struct Settings {
    /// Servers, Cluster nodes or Sentinels to ask first.
    pub seeds: Vec<Address>,
    pub login: RedisConnectionInfo,
    pub sentinel: Option<Sentinel>,
    /// `None` without TLS. A CA is trusted in place of the system's.
    pub tls: Option<TlsFiles>,
    pub prefix: String,
    pub replicas: u32,
    pub timeout: Duration,
}

pub(super) struct Sentinel {
    pub service: String,
    pub login: RedisConnectionInfo,
}

fn invalid(message: impl fmt::Display) -> Error {
    parameters::bad_url(SERVER, message)
}

impl Settings {
    pub async fn parse(text: &str) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(unparsed)?;
        if url.fragment().is_some() {
            return Err(invalid("write a `#` as %23"));
        }
        let has_sentinel = url.scheme().ends_with("+sentinel");
        let default_port = if has_sentinel { 26379 } else { 6379 };
        let first = Address::of(&url, default_port)?;
        let mut path = url.path().split('/').filter(|part| !part.is_empty());
        let service = match has_sentinel.then(|| path.next()) {
            Some(None) => return Err(invalid("name the service, as in HOST/mymaster")),
            Some(Some(service)) => Some(decode(service)?),
            None => None,
        };
        let database = match (path.next().map_or(Ok(0), str::parse::<u16>), path.next()) {
            (Ok(database), None) => database,
            _ => return Err(invalid("the path must end with a database number, if any")),
        };
        let mut login = resp3().set_db(database.into());
        if !url.username().is_empty() {
            login = login.set_username(decode(url.username())?);
        }
        if let Some(password) = url.password() {
            login = login.set_password(decode(password)?);
        } else if !url.username().is_empty() {
            return Err(invalid("write USER:PASSWORD@ or :PASSWORD@"));
        }
        let mut parameters = Parameters::parse(SERVER, url.query().unwrap_or_default())?;
        let mut seeds = vec![first];
        for node in parameters.take_all("node") {
            seeds.push(Address::parse(&node, default_port)?);
        }
        let prefix = parameters.take("prefix")?;
        let replicas = parameters.take_number("replicas")?.unwrap_or(0);
        let timeout_ms: u32 = parameters.take_number("timeout_ms")?.unwrap_or(5000);
        if timeout_ms < 10 {
            return Err(invalid("timeout_ms must be at least 10"));
        }
        let sentinel = match service {
            Some(service) => Some(Sentinel {
                service,
                login: sentinel_login(&mut parameters)?,
            }),
            None => None,
        };
        let tls_paths = TlsPaths::take(&mut parameters, Default::default())?;
        parameters.finish(PARAMETERS)?;
        let tls = match url.scheme().starts_with("rediss") {
            true => Some(tls_paths.read().await?),
            false if tls_paths.is_empty() => None,
            false => return Err(invalid("`ca`, `cert` and `key` need rediss://")),
        };
        Ok(Self {
            seeds,
            login,
            sentinel,
            tls,
            prefix: prefix.unwrap_or_else(|| "duewheel".to_owned()),
            replicas,
            timeout: Duration::from_millis(timeout_ms.into()),
        })
    }
}

fn sentinel_login(parameters: &mut Parameters) -> Result<RedisConnectionInfo, Error> {
    let user = parameters.take("sentinel_user")?;
    match (user, parameters.take("sentinel_password")?) {
        (Some(user), Some(password)) => Ok(resp3().set_username(user).set_password(password)),
        (Some(_), None) => Err(invalid("sentinel_user needs sentinel_password")),
        (None, Some(password)) => Ok(resp3().set_password(password)),
        (None, None) => Ok(resp3()),
    }
}

/// A password with a delimiter in it, or a list of hosts, shows as a bad host or port.
fn unparsed(error: ParseError) -> Error {
    invalid(format_args!(
        "{error} (percent-encode any / ? or # in a password; give further hosts as node=HOST:PORT)"
    ))
}

/// RESP3 lets the client library tell us of a closed connection before we write to it.
fn resp3() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3)
}

fn decode(part: &str) -> Result<String, Error> {
    parameters::decode(SERVER, part)
}

impl Address {
    fn of(url: &Url, default_port: u16) -> Result<Self, Error> {
        let host = match url
            .host()
            .ok_or_else(|| invalid("it has no host: write redis://HOST"))?
        {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let port = url.port().unwrap_or(default_port);
        Ok(Self { host, port })
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, Error> {
        let url = Url::parse(&format!("redis://{text}")).ok();
        let url = url.filter(|_| !text.is_empty() && !text.contains(['/', '@', '?', '#']));
        let url = url.ok_or_else(|| invalid("write each node as node=HOST:PORT"))?;
        Self::of(&url, default_port)
    }

    /// An address that this Cluster node announced. An empty host means this node's own.
    pub fn announced(&self, host: &str, port: u16) -> Self {
        let host = if host.is_empty() { &self.host } else { host };
        Self {
            host: host.to_owned(),
            port,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
