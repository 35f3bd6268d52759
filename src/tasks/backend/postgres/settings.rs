//! What a `postgres://` URL and the environment say. They are read as libpq reads them, with a few
//! parameters of our own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::login::Password;
use super::url::{SERVER, Url};
use super::{dialects, tls};
use crate::client::parameters::{Parameters, bad_url};
use crate::error::{Error, Kind};
use crate::tasks::backend::password::{Account, Passwords};

const DEFAULT_PORT: u16 = 5432;
/// Where Debian's and the project's own builds put the server's socket.
pub(super) const DEFAULT_HOSTS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// libpq's parameters that the driver reads for us.
const DRIVER_PARAMETERS: [&str; 11] = [
    "user",
    "dbname",
    "options",
    "application_name",
    "channel_binding",
    "sslnegotiation",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];
const OWN_PARAMETERS: &str = "password, passfile, service, host, hostaddr, port, connect_timeout, \
    target_session_attrs, sslmode, sslrootcert or ca, sslcert or cert, sslkey or key, timeout_ms, \
    listen_url, and the others in docs/postgres-connecting.md";

/// Not `Debug`, since it holds a password.
pub(super) struct Settings {
    /// Never empty. At most one of them is writable at a time.
    pub servers: Vec<Server>,
    /// The index of the server that last took a connection.
    pub last_server: AtomicUsize,
    pub password: Password,
    pub tls: MakeRustlsConnect,
    /// For a call.
    pub timeout: Duration,
    /// For connecting to one server.
    pub connect_timeout: Duration,
}

pub(super) struct Server {
    /// For messages.
    pub name: String,
    pub login: Account,
    /// It has no password.
    pub config: Config,
    /// The mode to try if the server turns away that of `config`.
    pub fallback: Option<SslMode>,
}

impl Settings {
    /// Gives the settings for calls, and those for listening.
    pub async fn parse(
        url: &str,
        environment: &Environment,
        passwords: Option<Passwords>,
    ) -> Result<(Arc<Self>, Arc<Self>), Error> {
        let mut url = Url::parse(url)?;
        let listen_url = url.parameters.take("listen_url")?;
        let settings = Self::complete(url, environment, passwords.clone()).await?;
        let Some(listen_url) = listen_url else {
            return Ok((settings.clone(), settings));
        };
        let listen = async {
            let url = Url::parse(&listen_url)?;
            if url.parameters.contains("listen_url") {
                return Err(bad_url(SERVER, "it has a listen_url of its own"));
            }
            let passwords = passwords.filter(|_| url.password.is_none());
            Self::complete(url, environment, passwords).await
        };
        let listen = listen.await;
        Ok((
            settings,
            listen.map_err(|error| Kind::InvalidInput.because("listen_url", error))?,
        ))
    }

    async fn complete(
        mut url: Url,
        environment: &Environment,
        passwords: Option<Passwords>,
    ) -> Result<Arc<Self>, Error> {
        let variables = environment.fill(&mut url.parameters).await?;
        let from_environment = url.parameters.take("password")?.map(String::into_bytes);
        let file = url.parameters.take("passfile")?.map(Into::into);
        let password = (passwords.map(Password::Callback))
            .or(url
                .password
                .take()
                .or(from_environment)
                .map(Password::Fixed))
            .or(file.or(environment.default_passfile()).map(Password::File))
            .unwrap_or(Password::None);
        match Self::take(url, password).await {
            Ok(settings) => Ok(Arc::new(settings)),
            Err(error) if variables.is_empty() => Err(error),
            Err(error) => {
                let variables = variables.join(", ");
                Err(error
                    .kind()
                    .error(format!("{error} (the environment adds {variables})")))
            }
        }
    }

    async fn take(url: Url, password: Password) -> Result<Self, Error> {
        let mut parameters = url.parameters;
        dialects::take_unused(&mut parameters)?;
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
        let mut config = take_login(&mut parameters)?;
        let ((mode, fallback), tls) =
            tls::take(&mut parameters, config.get_channel_binding()).await?;
        let servers = take_servers(config.ssl_mode(mode), fallback, &mut parameters)?;
        let known = format!("{}, {OWN_PARAMETERS}", DRIVER_PARAMETERS.join(", "));
        if let Some(name) = parameters.first_left().filter(|_| url.may_quote_names) {
            return Err(parameters.invalid(format_args!(
                "{name:?} is unknown: the parameters are {known}"
            )));
        }
        parameters.finish(&known)?;
        Ok(Self {
            servers,
            last_server: AtomicUsize::new(0),
            password,
            tls,
            timeout,
            connect_timeout,
        })
    }
}

/// A configuration with everything but the server and the password.
fn take_login(parameters: &mut Parameters) -> Result<Config, Error> {
    let fallback = parameters.take("fallback_application_name")?;
    parameters.fill(
        "application_name",
        fallback.as_deref().unwrap_or("duewheel"),
    );
    if !parameters.contains("user") {
        let user = whoami::username();
        let user =
            user.map_err(|_| parameters.invalid("name a user, since this process has none"))?;
        parameters.fill("user", user);
    }
    let mut pairs = String::new();
    for name in DRIVER_PARAMETERS {
        if let Some(value) = parameters.take(name)? {
            let quoted = value.replace('\\', r"\\").replace('\'', r"\'");
            pairs.push_str(&format!(" {name}='{quoted}'"));
        }
    }
    // The driver's error names the parameter, and does not quote its value.
    pairs.parse().map_err(|error: tokio_postgres::Error| {
        parameters.invalid(crate::postgres::from_tokio_postgres(&error))
    })
}

/// One configuration for each host. The driver could try them in turn itself, but it would wait for
/// ever on one that accepts a connection and then says nothing.
fn take_servers(
    login: &Config,
    fallback: Option<SslMode>,
    parameters: &mut Parameters,
) -> Result<Vec<Server>, Error> {
    let mut list = |name| {
        let value = parameters.take(name)?.filter(|value| !value.is_empty());
        Ok::<_, Error>(value.map(|value| Vec::from_iter(value.split(',').map(str::to_owned))))
    };
    let (hosts, ips, ports) = (list("host")?, list("hostaddr")?, list("port")?);
    let hosts = (hosts.or(ips.clone())).unwrap_or_else(|| DEFAULT_HOSTS.map(str::to_owned).into());
    let port = |port: &String| match &**port {
        "" => Ok(DEFAULT_PORT),
        port => port.parse(),
    };
    let ports: Result<Vec<_>, _> = ports.iter().flatten().map(port).collect();
    let ports = ports.map_err(|error| parameters.invalid(format_args!("port: {error}")))?;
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
        let (mut config, mut fallback) = (login.clone(), fallback);
        config.host(host).port(port);
        if let Some(ips) = &ips {
            let ip = ips[index].parse();
            config.hostaddr(
                ip.map_err(|error| parameters.invalid(format_args!("hostaddr: {error}")))?,
            );
        } else if host.starts_with('/') {
            // As in libpq, `sslmode` does not apply to a socket.
            config.ssl_mode(SslMode::Disable);
            fallback = None;
        }
        let user = config.get_user().unwrap_or_default().to_owned();
        Ok(Server {
            name: format!("{host}:{port}"),
            login: Account {
                host: host.clone(),
                port,
                user,
            },
            config,
            fallback,
        })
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
            let (settings, _) = Settings::parse(url, &Environment::default(), None)
                .await
                .unwrap();
            let names = Vec::from_iter(settings.servers.iter().map(|server| &*server.name));
            assert_eq!(names.join(" "), expected, "{url}");
        }
    }
}
