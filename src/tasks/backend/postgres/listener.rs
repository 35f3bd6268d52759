//! Rings a queue's alarm when a transaction commits a task that is due soon.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, OnNotify};
use super::settings::Settings;
use super::statement::Statement;
use super::{Client, announcements};
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::{Lane, Lookout};

/// A query this often shows whether the connection still works, and leads to the writable server.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// How long to wait before trying again if the connection hears nothing, as through PgBouncer, or if the
/// server has none to spare.
const RETRY_RARELY: Duration = Duration::from_secs(60);

/// What the current connection has heard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    Nothing,
    Something,
    Disconnected,
}

/// It connects once the store has a consumer, and never returns.
pub(super) async fn keep_listening(client: Arc<Client>, settings: Arc<Settings>) {
    client.lookout.on_watch.notified().await;
    let (mut failures, mut has_warned_of_deafness) = (0_u32, false);
    loop {
        let pause = match listen(&client, &settings, &mut failures).await {
            Stopped::Deaf => {
                if !std::mem::replace(&mut has_warned_of_deafness, true) {
                    let message = "notifications do not arrive, so tasks can be up to 1 s late: \
                                       if the URL is a pooler's, set listen_url";
                    tracing::warn!("{message}");
                }
                RETRY_RARELY
            }
            Stopped::Failed(error) => {
                if failures == 0 {
                    tracing::warn!(%error, "could not subscribe");
                }
                match error.is_full() {
                    true => RETRY_RARELY,
                    false => Backoff::OUTAGE.after(failures.saturating_add(1)),
                }
            }
        };
        failures = failures.saturating_add(1);
        sleep(pause).await;
    }
}

async fn listen(client: &Client, settings: &Arc<Settings>, failures: &mut u32) -> Stopped {
    let (report, mut heard) = watch::channel(Heard::Nothing);
    let lookout = client.lookout.clone();
    let on_notify: OnNotify = Arc::new(move |payload| {
        payload.and_then(|payload| announcements::hear(&lookout, payload));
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
        // Through a pooler LISTEN succeeds and then hears nothing, so it is put to the test.
        Statement::new("notify duewheel", vec![])
            .rows(client, Lane::Work)
            .await?;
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
        // Something may have been committed before we listened.
        Lookout::recheck(client.lookout.queues()).await;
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

enum Stopped {
    /// The connection works, but no notification reaches it.
    Deaf,
    Failed(Error),
}
