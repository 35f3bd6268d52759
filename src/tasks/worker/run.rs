//! A running worker: starts its parts, and shuts them down.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::attempt::Attempts;
use super::settings::Settings;
use super::slots::{Isolation, Slots};
use crate::tasks::claim::{Claimant, Claimer};
use crate::tasks::handle::Handle;
use crate::tasks::lease::{Completer, Heartbeat, Lease};
use crate::tasks::observe::{Activity, Limits};

/// After the grace, the time for handlers to be dropped and to give their tasks back.
const DROP_TIME: Duration = Duration::from_millis(400);
/// After that, the time to give back the tasks of handlers that block their threads. The two
/// together are within the one second that `shutdown_grace` allows.
const RELEASE_TIME: Duration = Duration::from_millis(400);

pub(super) async fn run<T, F, Fut, E>(
    handle: Arc<Handle>,
    settings: Settings,
    activity: Arc<Activity>,
    shutdown: impl Future,
    handler: F,
) where
    T: DeserializeOwned + Send + 'static,
    F: Fn(Lease<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: fmt::Display,
{
    let (concurrency, grace) = (settings.concurrency, settings.shutdown_grace);
    let isolation = Isolation {
        longest_turn: settings.timeout.unwrap_or(settings.stuck_after),
        length: handle.lease_length().min(settings.stuck_after),
        began: None,
    };
    let limits = Limits {
        concurrency,
        stuck_after: settings.stuck_after,
    };
    let (stop, is_stopping) = watch::channel(false);
    let listed = (handle.shared.roster).start(&activity, limits, is_stopping.clone());
    handle.shared.start_reporting();
    let mut store_is_closing = handle.shared.workers.register(grace);
    let heartbeat = Heartbeat::start(&handle);
    let completer = Arc::new(Completer::start(&handle.shared.background));
    let claimant = Claimant {
        leases: heartbeat.list().clone(),
        completer: Some(completer.clone()),
    };
    let attempts = Arc::new(Attempts {
        handler,
        settings,
        completer: completer.clone(),
        grace_is_over: watch::Sender::new(false),
    });
    let slots = Slots {
        handle: &handle,
        claimer: Claimer::new(handle.clone(), Some(claimant)),
        completer: &completer,
        concurrency,
        isolation,
        activity: &activity,
        is_stopping,
        running: JoinSet::new(),
        unpolled: watch::Sender::new(()),
        attempt: |task, slot| {
            let attempts = attempts.clone();
            async move { attempts.run(task, slot).await }
        },
    };
    let shut_down = async {
        let background = &handle.shared.background;
        tokio::select! {
            biased;
            _ = shutdown => {}
            _ = store_is_closing.wait_for(|closing| *closing) => {}
        }
        stop.send_replace(true);
        let running = || (heartbeat.list().states().into_iter()).filter(|state| !state.is_over());
        for state in running() {
            let (queue, id) = (&handle.name, state.id());
            tracing::info!(queue, id, "shutdown is waiting for a handler");
        }
        let Some(grace) = grace else {
            return pending().await;
        };
        background.sleep(grace).await;
        for state in running() {
            let (queue, id) = (&handle.name, state.id());
            tracing::warn!(queue, id, ?grace, "handler outlasted the shutdown grace");
        }
        attempts.grace_is_over.send_replace(true);
        background.sleep(DROP_TIME).await;
        for state in heartbeat.list().states() {
            state.release_unless_ending();
        }
        background.sleep(RELEASE_TIME).await;
    };
    let work = async {
        slots.run().await;
        drop(listed);
        handle.shared.until_reported().await;
    };
    tokio::select! {
        biased;
        () = shut_down => {}
        () = work => {}
    }
}
