//! One connection to the writable server, with a time limit on everything.
//!
//! It uses neither named statements nor session settings, so that it works through a pooler.

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};

use super::failure::{Failure, Recovery, wrong_shape};
use super::settings::{Server, Settings};
use crate::error::{Error, Kind};
use crate::postgres::from_tokio_postgres;

const OLDEST_VERSION: i32 = 13;

pub(super) type Argument<'a> = (&'a (dyn ToSql + Sync), Type);
/// Is given the payload of each notification, and `None` when the connection ends.
pub(super) type OnNotify = Arc<dyn Fn(Option<&str>) + Send + Sync>;

pub(super) struct Connection {
    client: Client,
    settings: Arc<Settings>,
    pub server: String,
    pub opened: Instant,
    /// False if the database's default isolation is stricter, so that each statement needs a `BEGIN`.
    is_read_committed: bool,
    /// The task that drives the socket. Dropping it closes even a connection that hangs.
    socket: JoinSet<()>,
}

impl Connection {
    /// Tries each server once, starting with the one that last worked.
    pub async fn open(
        settings: &Arc<Settings>,
        on_notify: Option<OnNotify>,
    ) -> Result<Self, Error> {
        let count = settings.servers.len();
        let first = settings.last_server.load(Ordering::Relaxed);
        let mut errors = Vec::new();
        for index in (first..first + count).map(|index| index % count) {
            let (server, limit) = (&settings.servers[index], settings.connect_timeout);
            let error =
                match timeout(limit, Self::open_one(settings, server, on_notify.clone())).await {
                    Ok(Ok(connection)) => {
                        settings.last_server.store(index, Ordering::Relaxed);
                        return Ok(connection);
                    }
                    Ok(Err(error)) if !error.is_unavailable() => return Err(error),
                    Ok(Err(error)) => error,
                    Err(_) => silence(&server.name, limit),
                };
            errors.push(error);
        }
        if count == 1 {
            return Err(errors.remove(0));
        }
        let causes = Vec::from_iter(errors.iter().map(Error::to_string));
        let is_full = errors.iter().any(Error::is_full);
        Err(if is_full {
            Kind::Full
        } else {
            Kind::Unavailable
        }
        .error(causes.join("; ")))
    }

    async fn open_one(
        settings: &Arc<Settings>,
        server: &Server,
        on_notify: Option<OnNotify>,
    ) -> Result<Self, Error> {
        let connected = server.config.connect(settings.tls.clone()).await;
        let (client, mut stream) = connected.map_err(|error| refusal(&server.name, &error))?;
        let mut socket = JoinSet::new();
        socket.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| stream.poll_message(cx)).await {
                if let (AsyncMessage::Notification(message), Some(notify)) = (message, &on_notify) {
                    notify(Some(message.payload()));
                }
            }
            on_notify.inspect(|notify| notify(None));
        });
        let mut connection = Self {
            client,
            settings: settings.clone(),
            server: server.name.clone(),
            opened: Instant::now(),
            is_read_committed: true,
            socket,
        };
        connection.check_server().await?;
        Ok(connection)
    }

    /// Fails unless the server is fit for use, and writable.
    pub async fn check_server(&mut self) -> Result<(), Error> {
        let sql = "select current_setting('server_version_num')::int / 10000,
            current_setting('server_encoding'), current_setting('transaction_read_only')::bool,
            current_setting('transaction_isolation') = 'read committed'";
        let row = self
            .query_one(sql, &[])
            .await
            .map_err(|failure| failure.error)?;
        let (version, encoding): (i32, &str) = (column(&row, 0)?, column(&row, 1)?);
        let refuse =
            |kind: Kind, why: &str| Err(kind.error(format!("PostgreSQL at {} {why}", self.server)));
        if version < OLDEST_VERSION {
            let why = format!("is version {version}, and duewheel needs {OLDEST_VERSION}");
            return refuse(Kind::Incompatible, &why);
        }
        if encoding != "UTF8" {
            let why = format!("has a database in {encoding}, and payloads need UTF8");
            return refuse(Kind::Incompatible, &why);
        }
        if column(&row, 2)? {
            return refuse(Kind::Unavailable, "is read-only");
        }
        self.is_read_committed = column(&row, 3)?;
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs one statement as a READ COMMITTED transaction of its own, in one round trip.
    pub async fn query(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<Row>, Failure> {
        self.query_patiently(sql, arguments, 1).await
    }

    /// As `query`, with this many time limits.
    pub async fn query_patiently(
        &self,
        sql: &str,
        arguments: &[Argument<'_>],
        patience: u32,
    ) -> Result<Vec<Row>, Failure> {
        let query = self.client.query_typed(sql, arguments);
        if self.is_read_committed {
            return self.within_limit(patience, query).await;
        }
        let begin = self
            .client
            .batch_execute("begin isolation level read committed");
        let commit = self.client.batch_execute("commit");
        self.within_limit(patience, async {
            // Each is sent when it is first polled. After an error, the commit rolls back.
            let (begun, rows, committed) = tokio::join!(biased; begin, query, commit);
            begun.and(rows).and_then(|rows| committed.map(|()| rows))
        })
        .await
    }

    pub async fn query_one(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<Row, Failure> {
        Ok(self
            .query(sql, arguments)
            .await?
            .pop()
            .ok_or_else(wrong_shape)?)
    }

    /// Runs a statement within whatever transaction [`execute`](Self::execute) has begun.
    pub async fn query_in_open_transaction(&self, sql: &str) -> Result<Row, Failure> {
        self.within_limit(1, self.client.query_typed_one(sql, &[]))
            .await
    }

    /// Runs statements that take no arguments and give no rows.
    pub async fn execute(&self, sql: &str) -> Result<(), Failure> {
        self.within_limit(1, self.client.batch_execute(sql)).await
    }

    async fn within_limit<T>(
        &self,
        patience: u32,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let limit = self.settings.timeout * patience;
        match timeout(limit, work).await {
            Ok(result) => {
                result.map_err(|error| Failure::of(&self.server, from_tokio_postgres(&error)))
            }
            Err(_) => {
                self.cancel_statement();
                Err(Failure {
                    error: silence(&self.server, limit),
                    recovery: Recovery::ReconnectAndFail,
                })
            }
        }
    }

    /// The server does not notice a closed connection until its statement ends.
    fn cancel_statement(&self) {
        let (token, tls) = (self.client.cancel_token(), self.settings.tls.clone());
        let cancel = async move { token.cancel_query(tls).await };
        tokio::spawn(timeout(self.settings.connect_timeout, cancel));
    }

    /// Says goodbye to the server, which otherwise logs a broken connection.
    pub async fn close(mut self) {
        drop(self.client);
        let _ = timeout(self.settings.connect_timeout, self.socket.join_next()).await;
    }
}

pub(super) fn column<'a, T: FromSql<'a>>(
    row: &'a Row,
    index: impl tokio_postgres::row::RowIndex + std::fmt::Display,
) -> Result<T, Error> {
    row.try_get(index).map_err(|_| wrong_shape())
}

fn silence(server: &str, limit: std::time::Duration) -> Error {
    Kind::Unavailable.error(format!(
        "PostgreSQL at {server} gave no answer within {limit:?}"
    ))
}

/// A refused certificate or a missing password will not mend itself, so neither is an outage.
fn refusal(server: &str, error: &tokio_postgres::Error) -> Error {
    let cause = from_tokio_postgres(error);
    let io_error = error
        .source()
        .and_then(|source| source.downcast_ref::<std::io::Error>());
    let is_tls = io_error
        .and_then(std::io::Error::get_ref)
        .is_some_and(|inner| inner.is::<rustls::Error>());
    // The driver has no predicates for the first three, and PgBouncer has one SQLSTATE for everything.
    let denials = [
        "password missing",
        "does not support TLS",
        "channel binding",
        "authentication failed",
    ];
    let text = cause.to_string();
    if is_tls || denials.iter().any(|denial| text.contains(denial)) {
        return Kind::Denied.because(
            format_args!("PostgreSQL at {server} refused the connection"),
            cause,
        );
    }
    // Before the first statement, these can only be about the URL's `options`.
    if matches!(cause.sqlstate(), Some("22023" | "42601" | "42704")) {
        return Kind::InvalidInput.because(
            format_args!("PostgreSQL at {server} refused the URL's options"),
            cause,
        );
    }
    Failure::of(server, cause).error
}
