//! Which kind of error each of the server's refusals is.
//!
//! Only `Unavailable` and `Full` invite a retry, and only they allow that the call ran. So a refusal
//! that is known to last gets another kind. One that is not known stays `Unavailable`, since it may be
//! a proxy's word that it lost the reply.

use redis::{ErrorKind, RedisError};

use super::address::Address;
use super::keys;
use crate::error::{Error, Kind};

/// rustls's error is wrapped out of reach, so its words must do.
const CERTIFICATE_REFUSED: &[&str] = &[
    "invalid peer certificate",
    "alert: AccessDenied",
    "alert: BadCertificate",
    "alert: Certificate",
    "alert: DecryptError",
    "alert: UnknownCA",
    "alert: UnsupportedCertificate",
];
const NO_COMMON_TLS: &[&str] = &[
    "peer is incompatible",
    "alert: HandshakeFailure",
    "alert: InsufficientSecurity",
    "alert: ProtocolVersion",
];
/// Within a script, and for `SELECT`, a refusal has no code of its own. The first wording is Redis 7.0's.
const NO_PERMISSION: &[&str] = &[
    "The user executing the script",
    "ACL failure in script",
    "no permissions",
];
/// Why a sound script may be stopped.
const SCRIPT_INTERRUPTED: &[&str] = &["killed by user", "cluster is down", "non local key"];
const UNSUPPORTED: &[&str] = &[
    "user_script",
    "from script",
    "script shebang",
    "unknown subcommand",
    "not allowed",
    "not supported",
];

/// For a command that the server refused, a connection that could not be made, or a question that
/// changes nothing. `prefix` is that of the store's keys.
pub(super) fn failure(address: &Address, prefix: &str, error: RedisError) -> Error {
    let text = error.to_string();
    let says = |phrases: &[&str]| phrases.iter().any(|words| text.contains(words));
    // The server goes on to repeat the arguments, which may hold a password or a payload.
    if let Some((_, rest)) = text.split_once("unknown command") {
        let name = rest.split(['\'', '`']).nth(1).unwrap_or("such");
        return Kind::Incompatible.error(format!(
            "Redis at {address} has no {name} command, and duewheel needs those of version 7.0"
        ));
    }
    let (kind, what) = match (error.code(), error.kind()) {
        (Some("DUEWHEEL"), _) => {
            let detail = error.detail().unwrap_or_default();
            return Kind::Incompatible.error(format!("Redis at {address}: {detail}"));
        }
        (Some("OOM"), _) => (Kind::Full, "is out of memory"),
        (Some("MISCONF"), _) => (Kind::Full, "cannot write to its disk"),
        (Some("NOREPLICAS"), _) => (Kind::Unavailable, "has too few replicas to take writes"),
        (Some("NOAUTH" | "WRONGPASS"), _) | (_, ErrorKind::AuthenticationFailed) => {
            (Kind::Denied, "refused the user or password")
        }
        (Some("NOPERM"), _) if says(&["to access"]) => {
            let rules = keys::acl_rules(prefix);
            let context =
                format_args!("Redis at {address} refused the user a permission: grant `{rules}`");
            return Kind::Denied.because(context, error);
        }
        (Some(code), _) if code == "NOPERM" || says(NO_PERMISSION) => {
            (Kind::Denied, "refused the user a permission")
        }
        (Some(_), _) if says(&["max number of clients"]) => {
            (Kind::Full, "takes no more connections")
        }
        (Some("DENIED"), _) => (Kind::Denied, "refused this client"),
        (Some(_), _) if says(&["DB index is out of range", "SELECT is not allowed"]) => {
            (Kind::InvalidInput, "has no such database")
        }
        (Some(_), _) if says(&["invalid bulk length"]) => {
            (Kind::InvalidInput, "takes no value so large")
        }
        (Some("NOPROTO"), _) | (_, ErrorKind::RESP3NotSupported) => {
            (Kind::Incompatible, "is older than version 7.0")
        }
        (Some("WRONGTYPE"), _) => (Kind::Incompatible, "has a key that duewheel did not write"),
        (Some("ERR"), _) if says(UNSUPPORTED) && !says(SCRIPT_INTERRUPTED) => {
            (Kind::Incompatible, "cannot run the call")
        }
        (Some(_), _) => (Kind::Unavailable, "refused the call"),
        (None, _) if says(CERTIFICATE_REFUSED) => (
            Kind::Denied,
            "and this client did not accept each other's certificates",
        ),
        (None, _) if says(NO_COMMON_TLS) => (Kind::Incompatible, "offers no TLS that rustls takes"),
        (None, _) if says(&["received corrupt message"]) => {
            (Kind::InvalidInput, "does not speak TLS")
        }
        (None, kind) if kind == ErrorKind::InvalidClientConfig || says(&["invalid dns name"]) => {
            (Kind::InvalidInput, "cannot be used as given")
        }
        (None, ErrorKind::Parse | ErrorKind::UnexpectedReturnType) => {
            (Kind::Incompatible, "does not answer as Redis does")
        }
        (None, _) if matches!(address, Address::Unix(_)) && says(&["Permission denied"]) => {
            (Kind::Denied, "is closed to this user")
        }
        (None, _) => return unreachable(address, error),
    };
    kind.because(format_args!("Redis at {address} {what}"), error)
}

/// For a call that got no reply. Whatever the cause, it may have run.
pub(super) fn unreachable(address: &Address, error: RedisError) -> Error {
    let context = format_args!("Redis at {address} could not be reached");
    Kind::Unavailable.because(context, error)
}
