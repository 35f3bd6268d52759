//! Where a server listens.

use std::fmt;
use std::path::PathBuf;

use redis::ServerError;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    /// An address that this Cluster node announced. An empty host means this node's own.
    pub fn announced(&self, host: &str, port: u16) -> Self {
        let host = match self {
            Self::Tcp { host: own, .. } if host.is_empty() => own,
            _ => host,
        };
        let host = host.to_owned();
        Self::Tcp { host, port }
    }

    /// Where this Cluster node's `MOVED` sends the client. Its details are the slot and `HOST:PORT`.
    pub fn moved_to(&self, error: &ServerError) -> Option<Self> {
        let details = error.details().filter(|_| error.code() == "MOVED")?;
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(self.announced(host, port.parse().ok()?))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
