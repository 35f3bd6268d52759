//! A running worker: claims for its free slots, runs suspects alone, and shuts down.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::attempt::Attempts;
use super::monitor::{Limits, Monitor};
use super::settings::Settings;
use crate::tasks::Lease;
use crate::tasks::backend::Claimed;
use crate::tasks::claimer::Claimer;
use crate::tasks::claims::Unread;
use crate::tasks::handle::Handle;
use crate::tasks::heartbeat::Heartbeat;
use crate::tasks::model::Suspects;

/// After the grace, the time for handlers to be dropped and to give their tasks back.
const DROP_TIME: Duration = Duration::from_millis(400);
/// After that, the time to give back the tasks of handlers that block their threads. The two
/// together are within the one second that `shutdown_grace` allows.
const RELEASE_TIME: Duration = Duration::from_millis(400);

pub(super) async fn run<T, F, Fut, E>(
    handle: Arc<Handle>,
    settings: Settings,
    monitor: Monitor,
    shutdown: impl Future,
    handler: F,
) where
    T: DeserializeOwned + Send + 'static,
    F: Fn(Lease<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: fmt::Display,
{
    let (concurrency, grace) = (settings.concurrency, settings.shutdown_grace);
    let longest_alone = settings.timeout.unwrap_or(settings.stuck_after);
    let _running = monitor.start(Limits {
        concurrency,
        stuck_after: settings.stuck_after,
    });
    let heartbeat = Heartbeat::start(&handle);
    let attempts = Arc::new(Attempts {
        handler,
        settings,
        grace_is_over: watch::Sender::new(false),
    });
    let (stop, is_stopping) = watch::channel(false);
    let slots = Slots {
        handle: &handle,
        claimer: Claimer::new(handle.clone(), Some(heartbeat.list().clone())),
        concurrency,
        longest_alone,
        monitor: &monitor,
        is_stopping,
        running: JoinSet::new(),
        attempt: |task| {
            let attempts = attempts.clone();
            async move { attempts.run(task).await }
        },
    };
    let shut_down = async {
        let background = &handle.shared.background;
        tokio::select! {
            biased;
            _ = shutdown => {}
            () = background.closing.wait() => {}
        }
        stop.send_replace(true);
        let Some(grace) = grace else {
            return pending().await;
        };
        background.sleep(grace).await;
        attempts.grace_is_over.send_replace(true);
        background.sleep(DROP_TIME).await;
        for state in heartbeat.list().states() {
            state.release_unless_ending();
        }
        background.sleep(RELEASE_TIME).await;
    };
    tokio::select! {
        biased;
        () = shut_down => {}
        () = slots.run() => {}
    }
}

struct Slots<'a, A> {
    handle: &'a Handle,
    claimer: Claimer,
    concurrency: usize,
    /// How long a suspect may keep the worker to itself.
    longest_alone: Duration,
    monitor: &'a Monitor,
    is_stopping: watch::Receiver<bool>,
    running: JoinSet<()>,
    /// Makes the future that runs one task.
    attempt: A,
}

impl<A, Fut> Slots<'_, A>
where
    A: Fn(Unread) -> Fut,
    Fut: Future<Output = ()> + Send + 'static,
{
    /// Claims until the shutdown or until the store is closed, then waits for the handlers.
    async fn run(mut self) {
        while self.fill().await.is_some() {}
        while self.running.join_next().await.is_some() {}
    }

    /// Waits for a free slot and a reason to claim, and claims once. `None` when it is time to stop.
    async fn fill(&mut self) -> Option<()> {
        let ready = async {
            if self.running.len() >= self.concurrency {
                self.running.join_next().await;
            }
            self.claimer.pause().await;
        };
        unless_stopping(&mut self.is_stopping, ready).await?;
        while self.running.try_join_next().is_some() {}
        // A claim is not abandoned at shutdown: the process might exit before it was given back.
        let free = self.concurrency - self.running.len();
        match self.claimer.claim(free, Suspects::StopBefore).await? {
            Ok(Claimed::Tasks(tasks)) => {
                for task in tasks {
                    self.spawn(task);
                }
            }
            Ok(Claimed::SuspectIsNext) => self.run_suspect_alone().await?,
            Ok(Claimed::Nothing { .. } | Claimed::ScheduleIsDue) | Err(_) => {}
        }
        Some(())
    }

    fn spawn(&mut self, task: Unread) -> tokio::task::Id {
        let (slot, attempt) = (self.monitor.hold_slot(), (self.attempt)(task));
        let spawned = self.running.spawn(async move {
            attempt.await;
            drop(slot);
        });
        spawned.id()
    }

    /// If the process dies during this attempt, the suspect is to blame and only it is dead.
    ///
    /// Each wait has a limit, since one hung handler would otherwise stop the whole queue.
    async fn run_suspect_alone(&mut self) -> Option<()> {
        let make_room = async {
            let others_ended = async { while self.running.join_next().await.is_some() {} };
            let _ = timeout(self.handle.lease_length(), others_ended).await;
            timeout(self.longest_alone, self.handle.shared.suspect_lock.lock()).await
        };
        let _lock = unless_stopping(&mut self.is_stopping, make_room).await?;
        let claimed = self.claimer.claim(1, Suspects::Claim).await?;
        let Some(task) = claimed.ok().and_then(Claimed::into_first) else {
            return Some(());
        };
        // Another instance may have taken the suspect meanwhile.
        let is_suspect = task.is_suspect();
        let id = self.spawn(task);
        let suspect_ended = async {
            while let Some(ended) = self.running.join_next_with_id().await
                && ended.map_or_else(|error| error.id(), |(ended, ())| ended) != id
            {}
        };
        if is_suspect {
            let _ = timeout(self.longest_alone, suspect_ended).await;
        }
        Some(())
    }
}

async fn unless_stopping<R>(
    is_stopping: &mut watch::Receiver<bool>,
    work: impl Future<Output = R>,
) -> Option<R> {
    tokio::select! {
        biased;
        _ = is_stopping.wait_for(|stopping| *stopping) => None,
        result = work => Some(result),
    }
}
