//! A broker's settings, parsed from its URL, and the conversion of its failures to `Error`.

use std::fmt;
use std::time::Duration;

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::{AMQPScheme, AMQPUri};
use tokio::time::timeout;
use url::Url;

use crate::client::tls;
use crate::error::{Error, Kind};

/// A connection that is silent for twice this long counts as lost. The broker's default is 60.
const HEARTBEAT_SECONDS: u16 = 10;
const PARAMETERS: [&str; 5] = [
    "cacertfile",
    "heartbeat",
    "connection_timeout",
    "frame_max",
    "channel_max",
];

/// Not `Debug`, since it holds a password.
pub(super) struct Broker {
    pub uri: AMQPUri,
    ca: Option<String>,
    pub timeout: Duration,
}

/// `message` must not quote the URL, or any part of it that a misplaced password could end up in.
fn invalid(message: impl fmt::Display) -> Error {
    Kind::InvalidInput.error(format!("bad RabbitMQ URL: {message}"))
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
        let mut uri: AMQPUri = text.parse().map_err(invalid)?;
        if uri.vhost.len() > usize::from(u8::MAX) {
            return Err(invalid("a vhost has at most 255 bytes"));
        }
        // Read strictly, a trailing slash names the vhost "". Users mean the default vhost.
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let is_tls = uri.scheme == AMQPScheme::AMQPS;
        let mut ca = None;
        for (name, value) in url.query_pairs() {
            match &*name {
                "cacertfile" if is_tls => ca = Some(tls::read_ca(&value).await?),
                "cacertfile" => return Err(invalid("`cacertfile` needs amqps://")),
                name if PARAMETERS.contains(&name) => {}
                _ => {
                    return Err(invalid(format!(
                        "the parameters are {}",
                        PARAMETERS.join(", ")
                    )));
                }
            }
        }
        if is_tls {
            tls::ensure_provider();
        }
        Ok(Self { uri, ca, timeout })
    }

    pub fn tls(&self) -> OwnedTLSConfig {
        OwnedTLSConfig {
            identity: None,
            cert_chain: self.ca.clone(),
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

    pub fn timeout_error(&self) -> Error {
        Kind::Unavailable.error(format!("{self} gave no answer within {:?}", self.timeout))
    }

    /// Converts lapin's error to the kind of `Error` that tells the caller what to do about it.
    pub fn classify(&self, error: lapin::Error) -> Error {
        let (kind, what) = match amqp_error_kind(&error) {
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
