//! What a `postgres://` URL says. It is read as libpq reads it, with a few parameters of our own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::client::parameters::{Parameters, bad_url};
use crate::error::{Error, Kind};

const SERVER: &str = "PostgreSQL";
const DEFAULT_PORT: u16 = 5432;
/// Where Debian's and the project's own builds put the server's socket.
const DEFAULT_HOSTS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// libpq's parameters that the driver reads for us.
const DRIVER_PARAMETERS: [&str; 11] = [
    "user",
    "password",
    "dbname",
    "options",
    "application_name",
    "channel_binding",
    "sslnegotiation",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
];
const OWN_PARAMETERS: &str = "host, hostaddr, port, connect_timeout, target_session_attrs, sslmode, \
    sslrootcert or ca, sslcert or cert, sslkey or key, timeout_ms, listen_url";

/// Not `Debug`, since it holds a password.
pub(super) struct Settings {
    /// Never empty. At most one of them is writable at a time.
    pub servers: Vec<Server>,
    /// The index of the server that last took a connection.
    pub last_server: AtomicUsize,
    pub tls: MakeRustlsConnect,
    /// For a call.
    pub timeout: Duration,
    /// For connecting to one server.
    pub connect_timeout: Duration,
}

pub(super) struct Server {
    /// For messages.
    pub name: String,
    pub config: Config,
}

impl Settings {
    /// Gives the settings for calls, and those for listening.
    pub async fn parse(url: &str) -> Result<(Arc<Self>, Arc<Self>), Error> {
        let (settings, listen_url) = Self::parse_one(url).await?;
        let listen = match listen_url {
            Some(url) => match Self::parse_one(&url).await {
                Ok((listen, None)) => listen,
                Ok(_) => return Err(bad_url(SERVER, "listen_url has a listen_url of its own")),
                Err(error) => return Err(Kind::InvalidInput.because("listen_url", error)),
            },
            None => settings.clone(),
        };
        Ok((settings, listen))
    }

    async fn parse_one(url: &str) -> Result<(Arc<Self>, Option<String>), Error> {
        let url = url.trim();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let address = parse_address(address)?;
        let mut parameters = Parameters::parse(SERVER, query)?;

        let timeout = match parameters
            .take_number::<u32>("timeout_ms")?
            .unwrap_or(5_000)
        {
            ..10 => return Err(parameters.invalid("timeout_ms must be at least 10")),
            millis => Duration::from_millis(millis.into()),
        };
        let connect_timeout = match parameters.take_number::<u32>("connect_timeout")? {
            Some(seconds @ 1..) => Duration::from_secs(seconds.into()),
            // Short enough that a call can get past a silent server within its own limit.
            _ => timeout / 2,
        };
        let wanted_server = parameters.take("target_session_attrs")?;
        if !matches!(
            wanted_server.as_deref(),
            None | Some("any" | "read-write" | "primary")
        ) {
            return Err(parameters.invalid("target_session_attrs must allow a writable server"));
        }
        let listen_url = parameters.take("listen_url")?;
        let (ssl_mode, tls) = tls::take(&mut parameters).await?;
        let mut config = take_login(&address, &mut parameters)?;
        config.ssl_mode(ssl_mode);
        let servers = take_servers(&address, &config, &mut parameters)?;
        parameters.finish(&format!(
            "{}, {OWN_PARAMETERS}",
            DRIVER_PARAMETERS.join(", ")
        ))?;
        let settings = Self {
            servers,
            last_server: AtomicUsize::new(0),
            tls,
            timeout,
            connect_timeout,
        };
        Ok((Arc::new(settings), listen_url))
    }
}

/// Reads the part of the URL before its parameters.
fn parse_address(address: &str) -> Result<Config, Error> {
    let form = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ or ? \
                in a password";
    let is_postgres = |scheme: &str| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
    let (_, rest) = (address.split_once("://"))
        .filter(|(scheme, rest)| is_postgres(scheme) && rest.matches('@').count() <= 1)
        .ok_or_else(|| bad_url(SERVER, form))?;
    // A stray `password=` would become part of the host's or the database's name, which errors quote.
    let place = rest.split_once('@').map_or(rest, |(_, place)| place);
    if place.contains('=') {
        let form = "parameters follow a ?, and any = in a database's name is written %3D";
        return Err(bad_url(SERVER, form));
    }
    let config = format!("postgres://{rest}").parse();
    config.map_err(|_| bad_url(SERVER, form))
}

/// A configuration with everything but the server. A parameter overrides the address.
fn take_login(address: &Config, parameters: &mut Parameters) -> Result<Config, Error> {
    let mut pairs = String::from("application_name=duewheel");
    for name in DRIVER_PARAMETERS {
        if let Some(value) = parameters.take(name)? {
            let quoted = value.replace('\\', r"\\").replace('\'', r"\'");
            pairs.push_str(&format!(" {name}='{quoted}'"));
        }
    }
    // The driver's error names the parameter, and does not quote its value.
    let mut config: Config = pairs.parse().map_err(|error: tokio_postgres::Error| {
        parameters.invalid(crate::postgres::from_tokio_postgres(&error))
    })?;
    if let (None, Some(user)) = (
        config.get_user(),
        address.get_user().filter(|user| !user.is_empty()),
    ) {
        config.user(user);
    }
    if let (None, Some(password)) = (config.get_password(), address.get_password()) {
        config.password(password);
    }
    if let (None, Some(database)) = (config.get_dbname(), address.get_dbname()) {
        config.dbname(database);
    }
    Ok(config)
}

/// One configuration for each host. The driver could try them in turn itself, but it would wait for
/// ever on one that accepts a connection and then says nothing.
fn take_servers(
    address: &Config,
    login: &Config,
    parameters: &mut Parameters,
) -> Result<Vec<Server>, Error> {
    let mut list = |name| {
        let value = parameters.take(name)?.filter(|value| !value.is_empty());
        Ok::<_, Error>(value.map(|value| Vec::from_iter(value.split(',').map(str::to_owned))))
    };
    let (hosts, ips, ports) = (list("host")?, list("hostaddr")?, list("port")?);
    let named = Vec::from_iter(address.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(directory) => directory.display().to_string(),
    }));
    let hosts = hosts.or(Some(named).filter(|named| named.iter().any(|name| !name.is_empty())));
    let hosts = (hosts.or(ips.clone())).unwrap_or_else(|| DEFAULT_HOSTS.map(str::to_owned).into());
    let ports = match ports {
        Some(ports) => (ports
            .iter()
            .map(|port| port.parse())
            .collect::<Result<_, _>>())
        .map_err(|error| parameters.invalid(format_args!("port: {error}")))?,
        None => address.get_ports().to_vec(),
    };
    if ports.len() > 1 && ports.len() != hosts.len()
        || ips.as_ref().is_some_and(|ips| ips.len() != hosts.len())
    {
        return Err(parameters.invalid("the numbers of hosts, addresses and ports differ"));
    }
    let server = |(index, host): (usize, &String)| {
        let port = *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        if host.is_empty() || host.trim() != host || port == 0 {
            return Err(parameters.invalid("a host is empty or has a space, or a port is 0"));
        }
        let mut config = login.clone();
        config.host(host).port(port);
        if let Some(ips) = &ips {
            let ip = ips[index].parse();
            config.hostaddr(
                ip.map_err(|error| parameters.invalid(format_args!("hostaddr: {error}")))?,
            );
        } else if host.starts_with('/') {
            // As in libpq, `sslmode` does not apply to a socket.
            config.ssl_mode(SslMode::Disable);
        }
        let name = format!("{host}:{port}");
        Ok(Server { name, config })
    };
    hosts.iter().enumerate().map(server).collect()
}

/// Defaults are checked here, since a test that connected to one would reach the machine's own server.
#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hosts_and_ports_are_paired_and_have_libpqs_defaults() {
        let sockets = "/var/run/postgresql:5432 /tmp:5432";
        for (url, expected) in [
            ("postgres://", sockets),
            ("postgres://shop@/shop?host=&port=", sockets),
            ("postgres://:7/shop", "/var/run/postgresql:7 /tmp:7"),
            ("postgres://a/shop", "a:5432"),
            ("postgres://a,b:7,[::1]:8", "a:5432 b:7 ::1:8"),
            ("postgres://a:7?host=b,c", "b:7 c:7"),
            ("postgres://?hostaddr=127.0.0.1", "127.0.0.1:5432"),
        ] {
            let (settings, _) = Settings::parse(url).await.unwrap();
            let names = Vec::from_iter(settings.servers.iter().map(|server| &*server.name));
            assert_eq!(names.join(" "), expected, "{url}");
        }
    }
}
