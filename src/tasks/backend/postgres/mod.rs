//! `postgres://`: the model's rules as functions in the database, so that a task can commit together
//! with the user's own rows.
//!
//! `calls` and `queue` put each call in one of five mailboxes, which all the store's queues share. Each has a
//! `driver` with one `connection`, and sends its calls as a `batch`, as `claims`, or as single
//! `statement`s. `answers` and `records` read the results, and the `listener` wakes consumers. `transaction` has
//! the calls that go through the user's connection instead. The functions are in `sql/`.

mod answers;
mod batch;
mod calls;
mod claims;
mod connection;
mod driver;
mod failure;
mod listener;
mod queue;
mod records;
mod schedules;
mod schema;
mod settings;
mod statement;
mod tls;
pub mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::{Answer, Backend, CLOSE_LIMIT, Observer, Opening, QueueNames, QueueStore};
use crate::client::closing::Closing;
use crate::client::mailbox::Mailbox;
use crate::error::Error;
use crate::tasks::background::Background;
use batch::Batches;
use claims::Claims;
use connection::column;
use driver::{CallTo, start};
use listener::Listener;
use queue::PostgresQueue;
pub use schema::SQL as SCHEMA;
use settings::Settings;
use statement::Statements;

pub struct Postgres {
    settings: Arc<Settings>,
    /// Calls on ids.
    changes: Mailbox<CallTo<Batches>>,
    /// Calls on leases, apart so that they never wait behind adds.
    leases: Mailbox<CallTo<Batches>>,
    claims: Mailbox<CallTo<Claims>>,
    /// Apart, so that no occurrence waits behind a count.
    schedules: Mailbox<CallTo<Statements>>,
    /// Everything else. Some of it is slow, such as counting.
    statements: Arc<Mailbox<CallTo<Statements>>>,
    listener: Listener,
    closing: Closing,
}

impl Postgres {
    pub async fn open(url: &str, opening: Opening, background: &Background) -> Result<Self, Error> {
        let (settings, listen_settings) = Settings::parse(url).await?;
        schema::check_or_install(&settings, opening).await?;
        let closing = Closing::default();
        let statements = Arc::new(start(Statements, &settings, &closing, background));
        Ok(Self {
            changes: start(Batches, &settings, &closing, background),
            leases: start(Batches, &settings, &closing, background),
            claims: start(Claims, &settings, &closing, background),
            schedules: start(Statements, &settings, &closing, background),
            listener: Listener::start(listen_settings, statements.clone(), &closing, background),
            statements,
            settings,
            closing,
        })
    }
}

impl Backend for Postgres {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move { Ok(Arc::new(PostgresQueue::open(self, name, observer).await?) as _) })
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        Box::pin(async {
            let rows =
                statement::query(&self.statements, "select duewheel.queue_names()", vec![]).await?;
            let names = rows.iter().map(|row| answers::read_text(column(row, 0)?));
            Ok(names.collect::<Result<Vec<_>, _>>()?.into())
        })
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async {
            let row =
                statement::query_one(&self.statements, "select duewheel.now_us()", vec![]).await?;
            Ok(Duration::from_micros(
                column::<i64>(&row, 0)?.cast_unsigned(),
            ))
        })
    }

    fn identity(&self) -> String {
        let config = &self.settings.servers[0].config;
        format!(
            "{self:?}/{}",
            config
                .get_dbname()
                .or(config.get_user())
                .unwrap_or_default()
        )
    }

    fn close(&self) -> Answer<'_, ()> {
        Box::pin(async {
            let _ = timeout(CLOSE_LIMIT, self.closing.close()).await;
            Ok(())
        })
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}", self.settings.servers[0].name)
    }
}
