//! Wakes a store's consumers when a transaction commits a task that is due soon. Notifications can
//! be lost, so consumers also look once a second.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, OnNotify};
use super::driver::CallTo;
use super::settings::Settings;
use super::statement::{self, Statements};
use crate::client::backoff::Backoff;
use crate::client::closing::Closing;
use crate::client::mailbox::Mailbox;
use crate::error::{Error, Kind};
use crate::tasks::background::Background;

/// A query this often shows whether the connection still works, and leads to the writable server.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// How long to wait before trying again on a connection that hears nothing, as through PgBouncer.
const RETRY_WHEN_DEAF: Duration = Duration::from_secs(60);

pub(super) struct Listener(Arc<Shared>);

struct Shared {
    /// By queue key. `None` once the store is closed.
    queues: Mutex<Option<HashMap<i64, watch::Sender<()>>>>,
    /// Until the store has a consumer, it needs no connection for this.
    wanted: Notify,
}

/// What the current connection has heard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    Nothing,
    Something,
    Disconnected,
}

impl Listener {
    pub fn start(
        settings: Arc<Settings>,
        statements: Arc<Mailbox<CallTo<Statements>>>,
        closing: &Closing,
        background: &Background,
    ) -> Self {
        let shared = Arc::new(Shared {
            queues: Mutex::new(Some(HashMap::new())),
            wanted: Notify::new(),
        });
        let (listener, mut closing) = (Self(shared.clone()), closing.watch());
        background.spawn(async move {
            tokio::select! {
                never = shared.keep_listening(&settings, &statements) => match never {},
                _ = closing.wait_for(|closing| *closing) => {}
            }
            shared.queues().take();
        });
        listener
    }

    pub fn subscribe(&self, queue_key: i64) -> watch::Receiver<()> {
        self.0.wanted.notify_one();
        let mut queues = self.0.queues();
        let Some(queues) = queues.as_mut() else {
            return watch::channel(()).1;
        };
        queues.retain(|_, wake_up| !wake_up.is_closed());
        queues.entry(queue_key).or_default().subscribe()
    }
}

impl Shared {
    fn queues(&self) -> MutexGuard<'_, Option<HashMap<i64, watch::Sender<()>>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, queue_key: i64) {
        if let Some(wake_up) = self
            .queues()
            .as_ref()
            .and_then(|queues| queues.get(&queue_key))
        {
            wake_up.send_replace(());
        }
    }

    fn wake_all(&self) {
        for wake_up in self.queues().iter().flat_map(HashMap::values) {
            wake_up.send_replace(());
        }
    }

    async fn keep_listening(
        self: &Arc<Self>,
        settings: &Arc<Settings>,
        statements: &Mailbox<CallTo<Statements>>,
    ) -> Infallible {
        self.wanted.notified().await;
        let (mut failures, mut has_warned_of_deafness) = (0_u32, false);
        loop {
            let pause = match self.listen(settings, statements, &mut failures).await {
                Stopped::Deaf => {
                    if !std::mem::replace(&mut has_warned_of_deafness, true) {
                        let message = "notifications do not arrive, so tasks can be up to 1 s late: \
                                       if the URL is a pooler's, set listen_url";
                        tracing::warn!("{message}");
                    }
                    RETRY_WHEN_DEAF
                }
                Stopped::Failed(error) => {
                    if failures == 0 {
                        tracing::warn!(%error, "could not subscribe");
                    }
                    Backoff::OUTAGE.after(failures.saturating_add(1))
                }
            };
            failures = failures.saturating_add(1);
            sleep(pause).await;
        }
    }

    async fn listen(
        self: &Arc<Self>,
        settings: &Arc<Settings>,
        statements: &Mailbox<CallTo<Statements>>,
        failures: &mut u32,
    ) -> Stopped {
        let (report, mut heard) = watch::channel(Heard::Nothing);
        let shared = self.clone();
        let on_notify: OnNotify = Arc::new(move |payload| {
            if let Some(queue_key) = payload.and_then(|payload| payload.parse().ok()) {
                shared.wake(queue_key);
            }
            report.send_if_modified(|heard| {
                let now = payload.map_or(Heard::Disconnected, |_| Heard::Something);
                std::mem::replace(heard, now) != now
            });
        });
        let listening = async {
            let mut connection = Connection::open(settings, Some(on_notify)).await?;
            connection
                .execute("listen duewheel")
                .await
                .map_err(|failure| failure.error)?;
            // Something may have been committed before we listened.
            self.wake_all();
            // Through a pooler LISTEN succeeds and then hears nothing, so it is put to the test.
            statement::query(statements, "notify duewheel", vec![]).await?;
            if timeout(settings.timeout, heard.changed()).await.is_err() {
                // An answer shows that the connection is deaf, and not dead.
                connection
                    .execute("unlisten duewheel")
                    .await
                    .map_err(|failure| failure.error)?;
                connection.close().await;
                return Ok(Stopped::Deaf);
            }
            *failures = 0;
            loop {
                let ended = heard.wait_for(|heard| *heard == Heard::Disconnected);
                if timeout(CHECK_EVERY, ended).await.is_ok() {
                    let server = &connection.server;
                    return Err(Kind::Unavailable
                        .error(format!("PostgreSQL at {server} closed the connection")));
                }
                connection.check_server().await?;
            }
        };
        listening.await.unwrap_or_else(Stopped::Failed)
    }
}

enum Stopped {
    /// The connection works, but no notification reaches it.
    Deaf,
    Failed(Error),
}
