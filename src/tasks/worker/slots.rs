//! A worker's loop: claims for its free slots, and runs suspects alone.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::Error;
use crate::tasks::claim::{Claimer, Found, Unread};
use crate::tasks::handle::{Handle, Turns};
use crate::tasks::lease::Completer;
use crate::tasks::observe::{Activity, HeldSlot};

/// How long the next claim waits for handlers that block in their first poll.
const FIRST_POLLS: Duration = Duration::from_millis(1);

/// For how long the worker keeps its other tasks away from suspects.
pub(super) struct Isolation {
    /// How long one suspect may keep the others waiting.
    pub longest_turn: Duration,
    /// How long all the suspects of a crash may keep ordinary tasks waiting.
    pub length: Duration,
    /// When the present spell of suspects began.
    pub began: Option<Instant>,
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

pub(super) struct Slots<'a, A> {
    pub handle: &'a Handle,
    pub claimer: Claimer,
    pub completer: &'a Completer,
    pub concurrency: usize,
    pub isolation: Isolation,
    pub activity: &'a Arc<Activity>,
    pub is_stopping: watch::Receiver<bool>,
    pub running: JoinSet<()>,
    /// Each task of the last claim holds a receiver until its first poll has ended.
    pub unpolled: watch::Sender<()>,
    /// Makes the future that runs one task.
    pub attempt: A,
}

impl<A, Fut> Slots<'_, A>
where
    A: Fn(Unread, HeldSlot) -> Fut,
    Fut: Future<Output = ()> + Send + 'static,
{
    /// Claims until the shutdown or until the store is closed, then waits for the handlers and their results.
    pub async fn run(mut self) {
        while self.fill().await.is_some() {}
        until_empty(&mut self.running, self.completer).await;
    }

    /// Waits for a free slot and a reason to claim, and claims once. `None` when it is time to stop.
    async fn fill(&mut self) -> Option<()> {
        let ready = async {
            // Quick handlers end in their first poll. Their slots then share one claim, and not several.
            let _ = timeout(FIRST_POLLS, self.unpolled.closed()).await;
            if self.running.len() >= self.concurrency {
                self.running.join_next().await;
            }
            self.claimer.pause().await;
            loop {
                while self.running.try_join_next().is_some() {}
                // While the store does not take results, a worker must not pile up more.
                let room = self.concurrency.saturating_mul(2) - self.running.len();
                match room.saturating_sub(self.completer.unstored()) {
                    0 => self.completer.until_unstored_is_below(room).await,
                    room => return room.min(self.concurrency - self.running.len()),
                }
            }
        };
        let free = unless_stopping(&mut self.is_stopping, ready).await?;
        // A claim is not abandoned at shutdown: the process might exit before it was given back.
        match self.claimer.claim(free).await? {
            Ok(Found::SuspectIsNext) => self.run_suspect().await?,
            claimed => self.spawn_all(claimed),
        }
        Some(())
    }

    fn spawn_all(&mut self, claimed: Result<Found, Error>) {
        if let Ok(Found::Tasks(tasks)) = claimed {
            self.unpolled = watch::Sender::new(());
            for task in tasks {
                let attempt = (self.attempt)(task, self.activity.hold_slot());
                let mut unpolled = Some(self.unpolled.subscribe());
                self.running.spawn(async move {
                    let mut attempt = pin!(attempt);
                    // Not before the poll: the loop would be woken onto this thread, which the handler may block.
                    poll_fn(|cx| (attempt.as_mut().poll(cx), drop(unpolled.take())).0).await;
                });
            }
        }
    }

    /// Runs it alone, so that a crash costs no other task anything. Once the time for that is used up, it
    /// runs beside ordinary tasks, which one crash does not kill.
    async fn run_suspect(&mut self) -> Option<()> {
        let alone_until = self.isolation.end(&self.handle.shared.suspects);
        let others_ended = until_empty(&mut self.running, self.completer);
        let making_room = timeout_at(alone_until, others_ended);
        let _ = unless_stopping(&mut self.is_stopping, making_room).await?;

        let claimed = (self.claimer.claim_suspect(self.isolation.longest_turn)).await?;
        let is_suspect = matches!(&claimed, Ok(Found::Tasks(tasks)) if tasks[0].is_suspect());
        self.spawn_all(claimed);
        if is_suspect {
            let _ = timeout_at(alone_until, self.handle.shared.suspects.until_over()).await;
        }
        Some(())
    }
}

async fn until_empty(running: &mut JoinSet<()>, completer: &Completer) {
    while running.join_next().await.is_some() {}
    completer.until_unstored_is_below(1).await;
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
