//! What a `redis://` URL says.

use std::fmt;
use std::time::Duration;

use redis::{ProtocolVersion, RedisConnectionInfo};
use url::{Host, ParseError, Url};

use super::address::Address;
use crate::client::parameters::{self, Parameters};
use crate::client::tls::{TlsFiles, TlsPaths};
use crate::error::Error;
use crate::tasks::backend::password::Passwords;

const SERVER: &str = "Redis";
const PARAMETERS: &str = "node, ca, cert, key, tls_name, tls_insecure, prefix, persistence, replicas, timeout_ms, \
    protocol, for a socket db, user and pass, and for Sentinel sentinel_user and sentinel_password";

/// Not `Debug`, since it holds passwords.
pub(super) struct Settings {
    /// Servers, Cluster nodes or Sentinels to ask first.
    pub seeds: Vec<Address>,
    pub login: Credentials,
    pub sentinel: Option<Sentinel>,
    pub tls: Option<Tls>,
    pub prefix: String,
    /// Whether a server that may lose or evict tasks will do.
    pub accepts_any_persistence: bool,
    pub replicas: u32,
    pub timeout: Duration,
}

pub(super) struct Tls {
    /// A CA is trusted in place of the system's.
    pub files: TlsFiles,
    /// The name that every server's certificate must have, in place of its own address.
    pub name: Option<String>,
    pub is_insecure: bool,
}

/// What a URL says before its `?`.
struct Target {
    address: Address,
    /// The service to ask a Sentinel about.
    service: Option<String>,
    login: RedisConnectionInfo,
}

pub(super) struct Sentinel {
    pub service: String,
    pub login: Credentials,
}

pub(super) struct Credentials {
    pub info: RedisConnectionInfo,
    /// Replaces the password in `info`.
    pub passwords: Option<Passwords>,
}

fn invalid(message: impl fmt::Display) -> Error {
    parameters::bad_url(SERVER, message)
}

impl Settings {
    pub async fn parse(text: &str, passwords: Option<Passwords>) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(unparsed)?;
        if url.fragment().is_some() {
            return Err(invalid("write a `#` as %23"));
        }
        let has_sentinel = url.scheme().ends_with("+sentinel");
        let default_port = if has_sentinel { 26379 } else { 6379 };
        let mut parameters = Parameters::parse(SERVER, url.query().unwrap_or_default())?;
        let Target {
            address,
            service,
            login,
        } = match url.scheme().ends_with("unix") {
            true => Target::of_socket(&url, &mut parameters)?,
            false => Target::of_host(&url, has_sentinel, default_port)?,
        };
        if login.username().is_some() && login.password().is_none() && passwords.is_none() {
            return Err(invalid(match address {
                Address::Unix(_) => "user needs pass",
                Address::Tcp { .. } => "write USER:PASSWORD@ or :PASSWORD@",
            }));
        }
        // URLs for the redis crate may ask for a protocol. Ours is always 3.
        let protocol = parameters.take("protocol")?;
        if !matches!(
            protocol.as_deref(),
            None | Some("2" | "3" | "resp2" | "resp3")
        ) {
            return Err(invalid("protocol must be 2 or 3"));
        }
        let mut seeds = vec![address];
        for node in parameters.take_all("node") {
            seeds.push(parse_node(&node, default_port)?);
        }
        let prefix = parameters.take("prefix")?;
        let accepts_any_persistence = match parameters.take("persistence")?.as_deref() {
            None => false,
            Some("any") => true,
            Some(_) => return Err(invalid("write persistence=any, or leave it out")),
        };
        let replicas = parameters.take_number("replicas")?.unwrap_or(0);
        let timeout_ms: u32 = parameters.take_number("timeout_ms")?.unwrap_or(5000);
        if timeout_ms < 10 {
            return Err(invalid("timeout_ms must be at least 10"));
        }
        let sentinel = match service {
            Some(service) => Some(Sentinel {
                service,
                login: Credentials {
                    info: sentinel_login(&mut parameters)?,
                    passwords: None,
                },
            }),
            None => None,
        };
        let tls_paths = TlsPaths::take(&mut parameters, Default::default())?;
        let name = parameters.take("tls_name")?;
        let is_insecure = match parameters.take("tls_insecure")?.as_deref() {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err(invalid("tls_insecure must be true or false")),
        };
        parameters.finish(PARAMETERS)?;
        let tls = match url.scheme().split('+').next() {
            Some("rediss" | "valkeys") => Some(Tls {
                files: tls_paths.read().await?,
                name,
                is_insecure,
            }),
            _ if tls_paths.is_empty() && name.is_none() && !is_insecure => None,
            _ => return Err(invalid("the parameters for TLS need rediss://")),
        };
        Ok(Self {
            seeds,
            login: Credentials {
                info: login,
                passwords,
            },
            sentinel,
            tls,
            prefix: prefix.unwrap_or_else(|| "duewheel".to_owned()),
            accepts_any_persistence,
            replicas,
            timeout: Duration::from_millis(timeout_ms.into()),
        })
    }
}

impl Target {
    fn of_host(url: &Url, has_sentinel: bool, default_port: u16) -> Result<Self, Error> {
        let address = address_of(url, default_port)?;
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
        }
        Ok(Self {
            address,
            service,
            login,
        })
    }

    /// As the redis crate spells it: `unix:///PATH?db=N&user=USER&pass=PASSWORD`.
    fn of_socket(url: &Url, parameters: &mut Parameters) -> Result<Self, Error> {
        if !cfg!(unix) || url.has_host() || url.path().len() < 2 || !url.path().starts_with('/') {
            return Err(invalid(
                "write a socket as unix:///PATH, on a system that has them",
            ));
        }
        let database: u16 = parameters.take_number("db")?.unwrap_or(0);
        let mut login = resp3().set_db(database.into());
        if let Some(user) = parameters.take("user")? {
            login = login.set_username(user);
        }
        if let Some(password) = parameters.take("pass")? {
            login = login.set_password(password);
        }
        Ok(Self {
            address: Address::Unix(decode(url.path())?.into()),
            service: None,
            login,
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

fn address_of(url: &Url, default_port: u16) -> Result<Address, Error> {
    let host = url
        .host()
        .ok_or_else(|| invalid("it has no host: write redis://HOST"))?;
    let host = match host {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    let port = url.port().unwrap_or(default_port);
    Ok(Address::Tcp { host, port })
}

fn parse_node(text: &str, default_port: u16) -> Result<Address, Error> {
    let url = Url::parse(&format!("redis://{text}")).ok();
    let url = url.filter(|_| !text.is_empty() && !text.contains(['/', '@', '?', '#']));
    let url = url.ok_or_else(|| invalid("write each node as node=HOST:PORT"))?;
    address_of(&url, default_port)
}
