//! A broker's settings, parsed from its URL, and the conversion of its failures to `Error`.

use std::fmt;
use std::time::Duration;

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use tokio::time::timeout;
use url::Url;

use crate::client::parameters::{self, Parameters};
use crate::client::tls::{self, TlsFiles, TlsPaths};
use crate::error::{Error, Kind};

/// A connection that is silent for twice this long counts as lost. The broker's default is 60.
const HEARTBEAT_SECONDS: u16 = 10;
const SERVER: &str = "RabbitMQ";
const PARAMETERS: &str = "ca, cert, key, heartbeat, connection_timeout, frame_max and channel_max";
/// What RabbitMQ's own clients call `ca`, `cert` and `key`.
const TLS_ALIASES: [&[&str]; 3] = [&["cacertfile"], &["certfile"], &["keyfile"]];

/// Not `Debug`, since it holds a password.
pub(super) struct Broker {
    pub uri: AMQPUri,
    tls: TlsFiles,
    pub timeout: Duration,
}

fn invalid(message: impl fmt::Display) -> Error {
    parameters::bad_url(SERVER, message)
}

impl Broker {
    pub async fn parse(text: &str, timeout: Duration) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(invalid)?;
        if !matches!(url.scheme(), "amqp" | "amqps") || !url.has_host() {
            return Err(invalid("expected amqp://HOST or amqps://HOST"));
        }
        if url.path().contains('@') {
            return Err(invalid(
                "write a `/` in a password as %2F, and an `@` as %40",
            ));
        }
        if url.fragment().is_some() {
            return Err(invalid("it has a fragment; write a `#` as %23"));
        }
        let (address, _) = text.split_once('?').unwrap_or((text, ""));
        let mut uri: AMQPUri = address.parse().map_err(invalid)?;
        if uri.vhost.len() > usize::from(u8::MAX) {
            return Err(invalid("a vhost has at most 255 bytes"));
        }
        // Read strictly, a trailing slash names the vhost "". Users mean the default vhost.
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        let mut parameters = Parameters::parse(SERVER, url.query().unwrap_or_default())?;
        let query = &mut uri.query;
        query.heartbeat = (parameters.take_number("heartbeat")?).or(Some(HEARTBEAT_SECONDS));
        query.connection_timeout =
            (parameters.take_number("connection_timeout")?).filter(|&ms| ms > 0);
        query.frame_max = parameters.take_number("frame_max")?;
        // A consumer needs two channels. Zero means no limit.
        let channel_max = parameters.take_number("channel_max")?;
        query.channel_max = channel_max.map(|limit| if limit == 1 { 2 } else { limit });
        let tls_paths = TlsPaths::take(&mut parameters, TLS_ALIASES)?;
        parameters.finish(PARAMETERS)?;
        if uri.scheme == AMQPScheme::AMQPS {
            tls::ensure_provider();
        } else if !tls_paths.is_empty() {
            return Err(invalid("`ca`, `cert` and `key` need amqps://"));
        }
        let tls = tls_paths.read().await?;
        Ok(Self { uri, tls, timeout })
    }

    pub fn tls(&self) -> OwnedTLSConfig {
        OwnedTLSConfig {
            // Despite its name, this variant takes any PEM key.
            identity: (self.tls.identity.clone()).map(|identity| OwnedIdentity::PKCS8 {
                pem: identity.cert.into_bytes(),
                key: identity.key.into_bytes(),
            }),
            cert_chain: self.tls.ca.clone(),
        }
    }

    /// Awaits one request to the broker, within the time limit.
    pub async fn request<T>(
        &self,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        match timeout(self.timeout, request).await {
            Ok(reply) => reply.map_err(|error| self.classify(error)),
            Err(_) => Err(self.timeout_error()),
        }
    }

    /// As `request`, for making a connection. A failure of TLS is then a refusal, not a broken link.
    pub async fn connect<T>(
        &self,
        connecting: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        match self.request(async { Ok(connecting.await) }).await? {
            Err(error) if is_tls(&error) => {
                Err(Kind::Denied.because(format_args!("no TLS connection to {self}"), error))
            }
            outcome => outcome.map_err(|error| self.classify(error)),
        }
    }

    pub fn timeout_error(&self) -> Error {
        Kind::Unavailable.error(format!("{self} gave no answer within {:?}", self.timeout))
    }

    /// Converts lapin's error to the kind of `Error` that tells the caller what to do about it.
    pub fn classify(&self, error: lapin::Error) -> Error {
        let (kind, what) = match amqp_error_kind(&error) {
            _ if is_limit(&error) => (Kind::Full, "is at one of its limits"),
            Some(AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)) => (
                Kind::Denied,
                "refused the user, the password or a permission",
            ),
            Some(AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)) => {
                (Kind::Denied, "refused the vhost")
            }
            Some(AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED)) => {
                (Kind::Incompatible, "has conflicting settings")
            }
            Some(_) => (Kind::Unavailable, "refused the call"),
            None => (Kind::Unavailable, "could not be reached"),
        };
        kind.because(format_args!("{self} {what}"), error)
    }
}

/// Whether a limit on queues, exchanges, connections or channels was reached. These refusals share
/// their codes with conflicting settings and forbidden vhosts, so only the words tell them apart.
fn is_limit(error: &lapin::Error) -> bool {
    let lapin::ErrorKind::ProtocolError(error) = error.kind() else {
        return false;
    };
    let words = error.get_message().as_str();
    // Names come in quotes, so one at the end of the message cannot match.
    words.ends_with(" is reached") || words.contains(" has reached the maximum allowed ")
}

fn is_tls(error: &lapin::Error) -> bool {
    let lapin::ErrorKind::IOError(error) = error.kind() else {
        return false;
    };
    (error.get_ref()).is_some_and(|inner| inner.is::<rustls::Error>())
}

fn amqp_error_kind(error: &lapin::Error) -> Option<&AMQPErrorKind> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => Some(error.kind()),
        _ => None,
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = &self.uri.authority;
        write!(f, "RabbitMQ at {}:{}", address.host, address.port)
    }
}
