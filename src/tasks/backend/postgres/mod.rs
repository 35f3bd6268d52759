//! `postgres://`: the model's rules as functions in the database, so that a task can commit together
//! with the user's own rows.
//!
//! `calls` and `queue` put each call in a lane of the [`server`] client. The lane's `session` sends the waiting
//! calls over its `connection`: as a `batch` of rows, with any `claims`, or as single `statement`s. `answers`
//! and `records` read the results, and the `listener` wakes consumers. `transaction` has the calls that go
//! through the user's connection instead. The functions are in `sql/`.
//!
//! `settings` come from the `url` and the `environment`, and `login` connects with them.

mod announcements;
mod answers;
mod batch;
mod calls;
mod claims;
mod connection;
mod dialects;
mod environment;
mod failure;
mod inspection;
mod listener;
mod login;
mod passfile;
mod place;
mod pooling;
mod queue;
mod records;
mod schedules;
mod schema;
mod session;
mod settings;
mod statement;
mod tls;
mod transaction;
mod url;
mod verifier;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::password::Passwords;
use super::server::{self, Lane, Registry};
use super::{
    Answer, Backend, CLOSE_LIMIT, Observer, Opening, QueueNames, QueueStore, REPORT_LIFE_MS,
    WorkerReport,
};
use crate::client::closing::Closing;
use crate::error::Error;
use connection::column;
use environment::Environment;
use queue::Queue;
pub use schema::SQL as SCHEMA;
use session::Session;
use settings::Settings;
use statement::{Statement, argument};

type Client = server::Client<Session, Queue>;

pub struct Postgres {
    settings: Arc<Settings>,
    client: Arc<Client>,
    queues: Registry<Queue>,
    store_id: watch::Sender<Arc<str>>,
    closing: Closing,
}

impl Postgres {
    pub async fn open(
        url: &str,
        opening: Opening,
        passwords: Option<Passwords>,
        runtime: Handle,
    ) -> Result<Self, Error> {
        let (settings, listen_settings) =
            Settings::parse(url, &Environment::of_process(), passwords).await?;
        let store_id =
            watch::Sender::new(schema::check_or_install(&settings, opening).await?.into());
        let session = |_| Session {
            settings: settings.clone(),
            store_id: store_id.clone(),
        };
        let closing = Closing::default();
        let client = Arc::new(Client::start(session, settings.timeout, &closing, &runtime));
        runtime.spawn(closing.interrupts(listener::keep_listening(
            client.clone(),
            settings.clone(),
            listen_settings,
        )));
        Ok(Self {
            settings,
            client,
            queues: Registry::new(),
            store_id,
            closing,
        })
    }
}

impl Backend for Postgres {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>> {
        Box::pin(async move {
            if self.closing.is_set() {
                return Err(Error::closed());
            }
            let open = || Queue::new(self.client.clone(), self.store_id.clone(), name, observer);
            Ok(Arc::new(self.queues.find_or_open(name, open)) as _)
        })
    }

    fn queues(&self) -> Answer<'_, QueueNames> {
        Box::pin(async {
            let list = Statement::new("select duewheel.queue_names()", vec![]);
            let rows = list.rows(&self.client, Lane::Slow).await?;
            let names = rows.iter().map(|row| answers::read_text(column(row, 0)?));
            Ok(names.collect::<Result<Vec<_>, _>>()?.into())
        })
    }

    fn now(&self) -> Answer<'_, Duration> {
        Box::pin(async {
            let ask = Statement::new("select duewheel.now_us()", vec![]);
            let now_us: i64 = column(&ask.row(&self.client, Lane::Calls).await?, 0)?;
            Ok(Duration::from_micros(now_us.cast_unsigned()))
        })
    }

    fn report_workers(&self, reporter: u64, json: Option<String>) -> Answer<'_, ()> {
        let [reporter, life_ms] =
            [reporter, REPORT_LIFE_MS].map(|number| argument(number.cast_signed(), Type::INT8));
        let arguments = vec![reporter, life_ms, argument(json, Type::TEXT)];
        let report = Statement::new("select duewheel.report_workers($1, $2, $3)", arguments);
        Box::pin(async { report.row(&self.client, Lane::Work).await.map(drop) })
    }

    fn worker_reports(&self) -> Answer<'_, Vec<WorkerReport>> {
        let read = |row: &tokio_postgres::Row| {
            Ok(WorkerReport {
                reporter: column::<i64>(row, "reporter")?.cast_unsigned(),
                seen_ms: column::<i64>(row, "seen_ms")?.cast_unsigned(),
                json: column(row, "report")?,
            })
        };
        let life_ms = argument(REPORT_LIFE_MS.cast_signed(), Type::INT8);
        let ask = Statement::new("select * from duewheel.worker_reports($1)", vec![life_ms]);
        Box::pin(async move {
            ask.rows(&self.client, Lane::Slow)
                .await?
                .iter()
                .map(read)
                .collect()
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
