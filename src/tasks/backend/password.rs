//! A password that the user's code gives for each new connection.
#![cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_core::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::error::{Error, Kind};

/// Bounds the threads that a callback can take by blocking for ever.
const CALLS_AT_ONCE: usize = 16;

/// The connection that needs a password. See [`Store::open_with_password`](crate::tasks::Store::open_with_password).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Account {
    /// The server's name or address, or the path of a Unix socket.
    pub host: String,
    /// 0 for the socket of a Redis server.
    pub port: u16,
    /// The user who logs in, which on Redis is `default` if the URL names none.
    pub user: String,
}

type Ask = dyn Fn(Account) -> BoxFuture<'static, Result<String, String>> + Send + Sync;

pub struct Callback(Arc<Ask>);

impl Callback {
    pub fn new<F, E>(ask: impl Fn(Account) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Display,
    {
        Self(Arc::new(move |login| {
            let answer = ask(login);
            Box::pin(async { answer.await.map_err(|error| format!("{error:#}")) })
        }))
    }

    /// `runtime` is the store's own, which works even while the user's is blocked.
    pub fn on(self, runtime: Handle) -> Passwords {
        Passwords {
            ask: self.0,
            runtime,
            turns: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
        }
    }
}

#[derive(Clone)]
pub struct Passwords {
    ask: Arc<Ask>,
    runtime: Handle,
    turns: Arc<Semaphore>,
}

impl Passwords {
    /// Every failure is an outage, since whatever issues the passwords may come back.
    pub async fn ask(&self, login: Account, limit: Duration) -> Result<String, Error> {
        let (mut reply, answer) = oneshot::channel();
        let asking = async {
            let turn = self.turns.clone().acquire_owned().await;
            let (ask, runtime) = (self.ask.clone(), self.runtime.clone());
            // On a thread of its own, a callback that blocks cannot hold up the renewal of leases.
            self.runtime.spawn_blocking(move || {
                let _turn = turn;
                runtime.block_on(async {
                    tokio::select! {
                        biased;
                        () = reply.closed() => {}
                        password = ask(login) => drop(reply.send(password)),
                    }
                });
            });
            answer.await
        };
        let what = match timeout(limit, asking).await {
            Ok(Ok(Ok(password))) => return Ok(password),
            Ok(Ok(Err(error))) => format!("failed: {error}"),
            Ok(Err(_)) => "panicked".to_owned(),
            Err(_) => format!("gave no answer within {limit:?}"),
        };
        Err(Kind::Unavailable.error(format!("the password callback {what}")))
    }
}
