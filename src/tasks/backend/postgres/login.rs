//! Logging in to one server: with which password, with TLS or without, and what a refusal means.

use std::error::Error as _;
use std::path::PathBuf;

use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failure::Failure;
use super::settings::{DEFAULT_HOSTS, Server, Settings};
use super::{passfile, verifier};
use crate::error::{Error, Kind};
use crate::postgres::from_tokio_postgres;
use crate::tasks::backend::password::Passwords;

type Stream =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// Where each new connection gets its password.
pub(super) enum Password {
    Fixed(Vec<u8>),
    File(PathBuf),
    Callback(Passwords),
    None,
}

/// The server's configuration, with the password as it is now.
pub(super) async fn with_password(settings: &Settings, server: &Server) -> Result<Config, Error> {
    let (mut config, login) = (server.config.clone(), &server.login);
    let password = match &settings.password {
        Password::Fixed(password) => Some(password.clone()),
        Password::File(path) => {
            let host = match DEFAULT_HOSTS.contains(&&*login.host) {
                true => "localhost",
                false => &login.host,
            };
            let database = config.get_dbname().unwrap_or(&login.user);
            let wanted = [host, &login.port.to_string(), database, &login.user];
            let password = timeout(settings.connect_timeout, passfile::look_up(path, wanted));
            password.await.unwrap_or_default()
        }
        Password::Callback(passwords) => {
            let password = passwords.ask(login.clone(), settings.connect_timeout);
            Some(password.await?.into_bytes())
        }
        Password::None => None,
    };
    if let Some(password) = password {
        config.password(password);
    }
    Ok(config)
}

/// Tries the server's first `sslmode`, and its second if the server turns that one away.
pub(super) async fn connect(
    settings: &Settings,
    server: &Server,
    mut config: Config,
) -> Result<(Client, Stream), Error> {
    let first = match config.connect(settings.tls.clone()).await {
        Ok(connected) => return Ok(connected),
        Err(error) => error,
    };
    let Some(mode) = server.fallback.filter(|&mode| may_help(mode, &first)) else {
        return Err(refusal(&server.name, &first));
    };
    let connected = config.ssl_mode(mode).connect(settings.tls.clone()).await;
    connected.map_err(|second| {
        let (error, first) = (refusal(&server.name, &second), from_tokio_postgres(&first));
        match error.to_string().contains(&first.to_string()) {
            true => error,
            false => error.kind().error(format!("{error}; before that: {first}")),
        }
    })
}

/// libpq also drops TLS after a wrong password or a certificate that fails its check. That would send
/// the password in the clear, or to a server that is known to be the wrong one.
fn may_help(fallback: SslMode, error: &tokio_postgres::Error) -> bool {
    match (fallback, tls_error(error)) {
        (SslMode::Disable, Some(error)) => !verifier::is_own_refusal(error),
        (SslMode::Disable, None) => {
            error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        }
        _ => error.code().is_some(),
    }
}

fn tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    let io_error = error.source()?.downcast_ref::<std::io::Error>()?;
    io_error.get_ref()?.downcast_ref()
}

/// A refused certificate or a missing password will not mend itself, so neither is an outage.
fn refusal(server: &str, error: &tokio_postgres::Error) -> Error {
    let cause = from_tokio_postgres(error);
    // The driver has no predicates for these, and PgBouncer has one SQLSTATE for everything.
    let denials = [
        "password missing",
        "does not support TLS",
        "channel binding",
        "unsupported authentication method",
        "authentication failed",
        "SSL required",
    ];
    let (text, tls_error) = (cause.to_string(), tls_error(error));
    if tls_error.is_some() || denials.iter().any(|denial| text.contains(denial)) {
        let what = (tls_error.and_then(verifier::explain)).unwrap_or("refused the connection");
        return Kind::Denied.because(format_args!("PostgreSQL at {server} {what}"), cause);
    }
    // Before the first statement, these can only be about the URL's `options`.
    if matches!(cause.sqlstate(), Some("22023" | "42601" | "42704")) {
        return Kind::InvalidInput.because(
            format_args!("PostgreSQL at {server} refused the URL's options, or PGOPTIONS"),
            cause,
        );
    }
    Failure::of(server, cause).error
}
