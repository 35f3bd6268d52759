//! A running worker: claims for its free slots, runs suspects alone, and shuts down.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::attempt::Attempts;
use super::monitor::{HeldSlot, Limits, Monitor};
use super::settings::Settings;
use crate::error::Error;
use crate::tasks::Lease;
use crate::tasks::backend::Claimed;
use crate::tasks::claimer::Claimer;
use crate::tasks::claims::Unread;
use crate::tasks::handle::Handle;
use crate::tasks::heartbeat::Heartbeat;
use crate::tasks::suspects::Turns;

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
    let isolation = Isolation {
        longest_turn: settings.timeout.unwrap_or(settings.stuck_after),
        length: handle.lease_length().min(settings.stuck_after),
        began: None,
    };
    let _running = monitor.start(Limits {
        concurrency,
        stuck_after: settings.stuck_after,
    });
    let mut store_is_closing = handle.shared.workers.register(grace);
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
        isolation,
        monitor: &monitor,
        is_stopping,
        running: JoinSet::new(),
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
    tokio::select! {
        biased;
        () = shut_down => {}
        () = slots.run() => {}
    }
}

/// For how long the worker keeps its other tasks away from suspects.
struct Isolation {
    /// How long one suspect may keep the others waiting.
    longest_turn: Duration,
    /// How long all the suspects of a crash may keep ordinary tasks waiting.
    length: Duration,
    /// When the present spell of suspects began.
    began: Option<Instant>,
}

impl Isolation {
    /// The time until which ordinary tasks wait. Suspects belong to one spell unless the store has run
    /// none for a whole `length`.
    fn end(&mut self, turns: &Turns) -> Instant {
        let is_going_on = |_: &Instant| turns.was_taken_within(self.length);
        let began = (self.began.filter(is_going_on)).unwrap_or_else(Instant::now);
        self.began = Some(began);
        began + self.length
    }
}

struct Slots<'a, A> {
    handle: &'a Handle,
    claimer: Claimer,
    concurrency: usize,
    isolation: Isolation,
    monitor: &'a Monitor,
    is_stopping: watch::Receiver<bool>,
    running: JoinSet<()>,
    /// Makes the future that runs one task.
    attempt: A,
}

impl<A, Fut> Slots<'_, A>
where
    A: Fn(Unread, HeldSlot) -> Fut,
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
        match self.claimer.claim(free).await? {
            Ok(Claimed::SuspectIsNext) => self.run_suspect().await?,
            claimed => self.spawn_all(claimed),
        }
        Some(())
    }

    fn spawn_all(&mut self, claimed: Result<Claimed<Unread>, Error>) {
        if let Ok(Claimed::Tasks(tasks)) = claimed {
            for task in tasks {
                (self.running).spawn((self.attempt)(task, self.monitor.hold_slot()));
            }
        }
    }

    /// Runs it alone, so that a crash costs no other task anything. Once the time for that is used up, it
    /// runs beside ordinary tasks, which one crash does not kill.
    async fn run_suspect(&mut self) -> Option<()> {
        let alone_until = self.isolation.end(&self.handle.shared.suspects);
        let others_ended = async { while self.running.join_next().await.is_some() {} };
        let making_room = timeout_at(alone_until, others_ended);
        let _ = unless_stopping(&mut self.is_stopping, making_room).await?;

        let claimed = (self.claimer.claim_suspect(self.isolation.longest_turn)).await?;
        let is_suspect = matches!(&claimed, Ok(Claimed::Tasks(tasks)) if tasks[0].is_suspect());
        self.spawn_all(claimed);
        if is_suspect {
            let _ = timeout_at(alone_until, self.handle.shared.suspects.until_over()).await;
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
