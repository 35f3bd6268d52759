//! What a `redis://` URL says.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::{ProtocolVersion, RedisConnectionInfo};
use url::{Host, ParseError, Url};

use crate::client::tls::read_ca;
use crate::error::{Error, Kind};

const PARAMETERS: &str =
    "node, ca, prefix, replicas, timeout_ms, sentinel_user and sentinel_password";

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
    pub tls: bool,
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<String>,
    pub prefix: String,
    pub replicas: u32,
    pub timeout: Duration,
}

pub(super) struct Sentinel {
    pub service: String,
    pub login: RedisConnectionInfo,
}

/// No message quotes the URL, or a part that a misplaced password could end up in.
fn invalid(message: impl fmt::Display) -> Error {
    Kind::InvalidInput.error(format!("bad Redis URL: {message}"))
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
        let mut sentinel = match has_sentinel.then(|| path.next()) {
            Some(None) => return Err(invalid("name the service, as in HOST/mymaster")),
            Some(Some(service)) => Some(Sentinel {
                service: decode(service)?,
                login: resp3(),
            }),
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
        let mut settings = Self {
            seeds: vec![first],
            login,
            sentinel: None,
            tls: url.scheme().starts_with("rediss"),
            ca: None,
            prefix: "duewheel".to_owned(),
            replicas: 0,
            timeout: Duration::from_secs(5),
        };
        for (name, value) in parameters(&url)? {
            let number = || (value.parse::<u32>()).map_err(|e| invalid(format!("{name}: {e}")));
            match (&*name, &mut sentinel) {
                ("node", _) => settings.seeds.push(Address::parse(&value, default_port)?),
                ("ca", _) if settings.tls => settings.ca = Some(read_ca(&value).await?),
                ("ca", _) => return Err(invalid("`ca` needs rediss://")),
                ("prefix", _) => settings.prefix = value,
                ("replicas", _) => settings.replicas = number()?,
                ("timeout_ms", _) if number()? < 10 => {
                    return Err(invalid("timeout_ms must be at least 10"));
                }
                ("timeout_ms", _) => settings.timeout = Duration::from_millis(number()?.into()),
                ("sentinel_user", Some(Sentinel { login, .. })) => {
                    *login = login.clone().set_username(&value);
                }
                ("sentinel_password", Some(Sentinel { login, .. })) => {
                    *login = login.clone().set_password(&value);
                }
                _ => {
                    let known = format!("the parameters are {PARAMETERS} (these two for Sentinel)");
                    return Err(invalid(known));
                }
            }
        }
        if let Some(Sentinel { login, .. }) = &sentinel
            && login.username().is_some()
            && login.password().is_none()
        {
            return Err(invalid("sentinel_user needs sentinel_password"));
        }
        Ok(Self {
            sentinel,
            ..settings
        })
    }
}

/// A password with a delimiter in it, or a list of hosts, shows as a bad host or port.
fn unparsed(error: ParseError) -> Error {
    invalid(format_args!(
        "{error} (percent-encode any / ? or # in a password; give further hosts as node=HOST:PORT)"
    ))
}

/// Not `query_pairs`, which reads the `+` in a password or a path as a space.
fn parameters(url: &Url) -> Result<Vec<(String, String)>, Error> {
    let mut found: Vec<(String, String)> = Vec::new();
    let pairs = url.query().unwrap_or_default().split('&');
    for pair in pairs.filter(|pair| !pair.is_empty()) {
        let Some((name, value)) = pair.split_once('=').filter(|_| !pair.contains('?')) else {
            return Err(invalid(
                "write ?NAME=VALUE&NAME=VALUE, and any other `?` as %3F",
            ));
        };
        let name = decode(name)?;
        if name != "node" && found.iter().any(|(earlier, _)| *earlier == name) {
            return Err(invalid("a parameter other than `node` is given twice"));
        }
        found.push((name, decode(value)?));
    }
    Ok(found)
}

/// RESP3 lets the client library tell us of a closed connection before we write to it.
fn resp3() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3)
}

fn decode(part: &str) -> Result<String, Error> {
    let text = percent_decode_str(part).decode_utf8().map_err(invalid)?;
    Ok(text.into_owned())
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
