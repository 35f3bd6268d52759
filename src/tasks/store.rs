//! The public `Store`: chooses a backend by URL, and opens its queues.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::backend::memory::Memory;
use super::backend::password::{Account, Callback};
#[cfg(feature = "postgres")]
use super::backend::postgres::Postgres;
#[cfg(feature = "redis")]
use super::backend::redis::Redis;
#[cfg(feature = "sqlite")]
use super::backend::sqlite::Sqlite;
use super::backend::{Backend, BackupScope, Opening, QueueNames, QueueStore};
use super::background::Background;
use super::handle::{Handle, Reporter, Shared};
use super::limits::{check_instance_name, check_queue_name};
use super::observe::metrics::{Metrics, Samplers};
use super::observe::{Roster, events};
use super::{Monitor, Options, TaskQueue, WorkerStatus};
use crate::error::{Error, Kind};

const REDIS_SCHEMES: [&str; 11] = [
    "redis",
    "rediss",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+unix",
    "unix",
    "valkey",
    "valkeys",
    "valkey+sentinel",
    "valkeys+sentinel",
    "valkey+unix",
];

/// A place where queues of tasks are kept. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(super) backend: Arc<dyn Backend>,
    shared: Arc<Shared>,
}

impl Store {
    fn new(backend: impl Backend + 'static, background: Background) -> Self {
        let backend = Arc::new(backend);
        let shared = Shared {
            background: Arc::new(background),
            suspects: Default::default(),
            workers: Default::default(),
            roster: Arc::new(Roster::new()),
            reporter: Reporter::new(backend.clone()),
            samplers: Samplers::default(),
            declared: Default::default(),
        };
        Self {
            backend,
            shared: Arc::new(shared),
        }
    }

    /// Opens a store, and creates it if it is new. Data that an older release stored is upgraded.
    ///
    /// | URL | Feature | Clock |
    /// | --- | --- | --- |
    /// | `memory:` | `tasks` | the system's, or tokio's while time is paused |
    /// | `sqlite:shop.db`, `sqlite://shop.db`, `sqlite:///abs/shop.db` | `sqlite` | the system's |
    /// | `redis://USER:PASSWORD@HOST:PORT/DB`, or any node of a Cluster | `redis` | the server's |
    /// | `redis+sentinel://USER:PASSWORD@SENTINEL:PORT/SERVICE/DB` | `redis` | the server's |
    /// | `postgres://USER:PASSWORD@HOST:PORT/DATABASE` | `postgres` | the server's |
    ///
    /// Each `memory:` store is a new, empty one. A path may be percent-encoded, and a `?` in it
    /// must be. SQLite's `file:` URIs are not read. The file may be your own database, and any number of
    /// processes may share it.
    ///
    /// For Redis over TLS write `rediss`. `valkey://` and `unix:///PATH` work too. `docs/redis.md` and `docs/postgres-connecting.md` list the
    /// parameters of their URLs. As for psql, the `PG*` variables and `~/.pgpass` fill in what a
    /// PostgreSQL URL leaves out.
    ///
    /// # Errors
    ///
    /// - [`Error::is_invalid_input`]: a malformed URL, a scheme that is unknown or whose feature is
    ///   off, or a missing directory.
    /// - [`Error::is_unavailable`]: the file stays locked, or the server cannot be reached.
    /// - [`Error::is_denied`]: the server refused the credentials, or the file or its directory
    ///   is not writable.
    /// - [`Error::is_full`]: the disk has no room for a new file.
    /// - [`Error::is_incompatible`]: the file is no database, is damaged or is in a newer format, or the
    ///   server is older than Redis 7.0 or PostgreSQL 13. Also a Redis that is 32-bit, forbids `TIME` in
    ///   scripts, or may lose tasks: it has no AOF, evicts any key, or hides those settings.
    ///   `?persistence=any` accepts that loss.
    pub async fn open(url: &str) -> Result<Self, Error> {
        Self::open_as(url, Opening::CreateOrUpgrade, None).await
    }

    /// As [`open`](Self::open), for credentials that expire: `password` is called for each new
    /// connection to PostgreSQL or Redis, and replaces any password in the URL or the environment.
    ///
    /// It is not called for a Sentinel, for a `listen_url` that has a password, or on a store with no
    /// server. Calls can overlap, so cache a token that is costly to get. They run on the store's own
    /// runtime, and count towards the time limit for connecting.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), duewheel::tasks::Error> {
    /// use duewheel::tasks::Store;
    ///
    /// let token = |_| tokio::fs::read_to_string("/run/secrets/token");
    /// let store = Store::open_with_password("postgres://shop@db/shop", token).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `open`. If `password` fails, panics or runs out of time, that is
    /// [`Error::is_unavailable`], and an open store tries again as in any outage. Its error is quoted,
    /// so keep secrets out of that.
    pub async fn open_with_password<F, E>(
        url: &str,
        password: impl Fn(Account) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self::open_as(url, Opening::CreateOrUpgrade, Some(Callback::new(password))).await
    }

    /// As [`open`](Self::open), for tools: it creates no file or schema, and upgrades nothing, since
    /// an upgrade would lock out the instances that still run an older release.
    ///
    /// Redis has nothing to create, so a server that duewheel never used opens, with no queues.
    /// It may have any persistence.
    ///
    /// # Errors
    ///
    /// Those of `open`. Also [`Error::is_invalid_input`] if there is no store at `url`, and
    /// [`Error::is_incompatible`] if it is in an older format. On Redis each queue has its own
    /// format, so that error comes from [`queue`](Self::queue).
    pub async fn open_existing(url: &str) -> Result<Self, Error> {
        Self::open_as(url, Opening::Existing, None).await
    }

    async fn open_as(
        url: &str,
        opening: Opening,
        password: Option<Callback>,
    ) -> Result<Self, Error> {
        #[cfg(not(any(feature = "redis", feature = "postgres")))]
        drop(password);
        let invalid = |message: String| Err(Kind::InvalidInput.error(message));
        #[cfg(not(all(feature = "sqlite", feature = "redis", feature = "postgres")))]
        let needs = |feature: &str| {
            invalid(format!(
                "this URL needs duewheel's `{feature}` feature, which is off"
            ))
        };
        let expected = "expected memory:, sqlite:PATH, redis://HOST or postgres://HOST";
        // Anything else before the colon could be a password, and must not be quoted.
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let parts = url.trim().split_once(':');
        let Some((scheme, rest)) = parts.filter(|(scheme, _)| scheme.chars().all(in_scheme)) else {
            return invalid(format!("the store's URL has no scheme: {expected}"));
        };
        match (scheme.to_ascii_lowercase().as_str(), rest) {
            ("memory", _) if opening == Opening::Existing => {
                invalid("a `memory:` store exists only in the process that opened it".to_owned())
            }
            ("memory", "" | "//") => Ok(Self::new(Memory::new(), Background::on_callers_runtime())),
            ("memory", _) => invalid("nothing may follow `memory:`".to_owned()),
            #[cfg(feature = "sqlite")]
            ("sqlite", _) => {
                let sqlite = Sqlite::open(rest, opening).await?;
                let background = Background::on_own_thread(|runtime| runtime.enable_time()).await?;
                Ok(Self::new(sqlite, background))
            }
            #[cfg(not(feature = "sqlite"))]
            ("sqlite", _) => needs("sqlite"),
            #[cfg(feature = "redis")]
            (scheme, _) if REDIS_SCHEMES.contains(&scheme) => {
                let background = Background::on_own_thread(|runtime| runtime.enable_all()).await?;
                let passwords = password.map(|password| password.on(background.runtime()));
                let redis = Redis::open(url, opening, passwords, background.runtime()).await?;
                Ok(Self::new(redis, background))
            }
            #[cfg(not(feature = "redis"))]
            (scheme, _) if REDIS_SCHEMES.contains(&scheme) => needs("redis"),
            #[cfg(feature = "postgres")]
            ("postgres" | "postgresql", _) => {
                let background = Background::on_own_thread(|runtime| runtime.enable_all()).await?;
                let passwords = password.map(|password| password.on(background.runtime()));
                let postgres =
                    Postgres::open(url, opening, passwords, background.runtime()).await?;
                Ok(Self::new(postgres, background))
            }
            #[cfg(not(feature = "postgres"))]
            ("postgres" | "postgresql", _) => needs("postgres"),
            _ => invalid(format!("unknown URL scheme {scheme:?}: {expected}")),
        }
    }

    /// A handle to the queue called `name`, which is any text of 1 to 128 bytes. Queues are
    /// independent, and handles with one name share their tasks whatever their options.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] for a name or an option that is out of range. On Redis,
    /// [`Error::is_incompatible`] if the queue's keys are not ours or are in a newer format.
    pub async fn queue<T>(&self, name: &str, options: Options) -> Result<TaskQueue<T>, Error> {
        check_queue_name(name)?;
        options.policy()?;
        let store = self.backend.clone().queue(name, events::observer(name));
        let mut handle = self.handle(name, &options, store.await?)?;
        let Shared {
            background,
            samplers,
            ..
        } = &*self.shared;
        handle.metrics = Metrics::start(name, &handle.store, background, samplers);
        Ok(TaskQueue::new(handle))
    }

    /// A handle for an operator's tool: see [`Backend::inspect`].
    pub(super) async fn inspect(&self, name: &str) -> Result<Handle, Error> {
        self.inspect_as(name, Opening::CreateOrUpgrade).await
    }

    pub(super) async fn inspect_as(&self, name: &str, opening: Opening) -> Result<Handle, Error> {
        check_queue_name(name)?;
        let store = self
            .backend
            .clone()
            .inspect(name, events::observer(name), opening);
        self.handle(name, &Options::default(), store.await?)
    }

    /// As [`inspect`](Self::inspect), with the public calls. It never upgrades.
    #[cfg(feature = "admin")]
    pub(crate) async fn inspect_queue<T>(&self, name: &str) -> Result<TaskQueue<T>, Error> {
        self.inspect_as(name, Opening::Existing)
            .await
            .map(TaskQueue::new)
    }

    fn handle(
        &self,
        name: &str,
        options: &Options,
        store: Arc<dyn QueueStore>,
    ) -> Result<Handle, Error> {
        Ok(Handle {
            policy: options.policy()?,
            rate_limit: options.limit(),
            groups: options.groups,
            schedules: Default::default(),
            max_payload: options.max_payload,
            retry_undecodable: options.retry_undecodable,
            shared: self.shared.clone(),
            health: Arc::default(),
            metrics: Metrics::default(),
            name: name.to_owned(),
            store,
        })
    }

    /// The sorted names of the queues that have been added to, scheduled or paused, until they
    /// are [deleted](Self::delete_queue). Opening a queue does not list it, and emptying it does not
    /// take it off.
    ///
    /// While a shard of a Redis Cluster is down, its queues are left out, and a warning names it.
    pub async fn queues(&self) -> Result<Vec<String>, Error> {
        let QueueNames { names, unreachable } = self.queue_names().await?;
        for error in unreachable {
            tracing::warn!(%error, "could not list a shard's queues");
        }
        Ok(names)
    }

    /// As [`queues`](Self::queues), for a caller that must know whether the list is whole.
    pub(crate) async fn queue_names(&self) -> Result<QueueNames, Error> {
        let mut found = self.backend.queues().await?;
        found.names.sort_unstable();
        Ok(found)
    }

    /// The name by which this process appears in [`workers`](Self::workers), in [`Status::instance`](super::Status::instance)
    /// and in failures. By default it is its host's name and its process id, as in `web-1:4711`.
    #[must_use]
    pub fn instance(&self) -> String {
        self.shared.roster.instance().to_string()
    }

    /// Gives this `Store` and its clones another [`instance`](Self::instance) name, from their next claims on.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] unless it is 1 to 128 bytes with no control character.
    pub fn set_instance(&self, name: &str) -> Result<(), Error> {
        check_instance_name(name)?;
        self.shared.roster.set_instance(name);
        Ok(())
    }

    /// The running [workers](super::Worker) of every instance, sorted by queue and instance. Consumers are not listed.
    ///
    /// A worker is listed from its start until it stops, or until 30 seconds after its process last reached the store.
    /// Each `Store` that has workers writes one report every 10 seconds, however many queues they serve.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, Error> {
        self.shared.list_workers().await
    }

    /// One view of all the workers that this `Store` and its clones are running, now or later, for a health check.
    #[must_use]
    pub fn monitor(&self) -> Monitor {
        Monitor::of_store(self.shared.roster.clone())
    }

    /// The time on the store's clock, which is the one that decides when a task is due.
    pub async fn now(&self) -> Result<SystemTime, Error> {
        Ok(UNIX_EPOCH + self.backend.now().await?)
    }

    /// Writes a consistent copy of a `sqlite:` store's database to a new file, with the same permissions. Your own
    /// tables in it are copied too.
    ///
    /// Other calls go on meanwhile. The copy is the store as it was at one moment during this call.
    /// It gets its name only once it is whole, so a crash leaves at most a `duewheel-*.tmp` file.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] on any other kind of store, or if the file or its `-wal`
    /// exists. [`Error::is_full`] or [`Error::is_denied`] if the copy cannot be written.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<(), Error> {
        (self.backend.backup(to.as_ref(), BackupScope::WholeDatabase)).await
    }

    /// As [`backup`](Self::backup), for someone who may see the tasks but not the application's own tables.
    #[cfg(feature = "admin")]
    pub(crate) async fn back_up_only_tasks(&self, to: &Path) -> Result<(), Error> {
        self.backend.backup(to, BackupScope::OnlyTasks).await
    }

    /// Shuts down the store's workers, each within its [grace](super::Worker::shutdown_grace). Then
    /// finishes the calls that have reached the store, ends its consumers, and releases it. Later calls on any clone fail with [`Error::is_closed`]; closing again is `Ok`.
    ///
    /// If a server does not answer, the rest takes two seconds at most. The calls that
    /// are left go on in the background, up to their time limit.
    ///
    /// Dropping every handle releases it too, but without waiting. Nothing is lost either way,
    /// except that a `memory:` store forgets its tasks.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the workers still stop, and any that start later stop at once. Call
    /// `close` again to finish.
    pub async fn close(&self) -> Result<(), Error> {
        self.shared.workers.stop(&self.shared.background).await;
        self.shared.background.close().await;
        self.backend.close().await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.backend).finish()
    }
}
