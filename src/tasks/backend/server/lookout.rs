//! Looks after all the queues that have consumers, so that the idle ones need make no claims.
//!
//! Announcements can be lost, and a server makes none for a time that is far off. So every few seconds the
//! lookout asks which queues have something *near*, meaning before its next look and a little more. It wakes
//! their consumers, whose claims then set the exact time.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::{Alarm, Lane};
use crate::client::closing::Closing;
use crate::error::Error;

/// This many queues are looked at in the lane for work, which keeps its connection open and tested. More
/// would hold up the claims there.
const ON_WORK_LANE: usize = 16;

/// A queue on a server.
pub(crate) trait Watched: Send + Sync + Sized + 'static {
    /// What the server's announcements call it.
    type Key: Clone + Eq + Hash + Send;

    const LOOK_EVERY: Duration;
    /// The most queues in one round trip.
    const LOOK_AT_ONCE: usize;

    fn key(&self) -> Self::Key;

    fn alarm(&self) -> &Alarm;

    /// Says for each whether a claim has anything to do that is near: a task, a schedule, a lease to watch,
    /// or a record to forget.
    fn look(
        queues: &[Arc<Self>],
        lane: Lane,
    ) -> impl Future<Output = Result<Vec<bool>, Error>> + Send;
}

pub(crate) struct Lookout<Q: Watched> {
    /// A queue stays from its first consumer until its last handle is dropped.
    queues: Mutex<HashMap<Q::Key, Weak<Q>>>,
    /// Tells whoever listens to the server of a new queue.
    pub on_watch: Notify,
    closing: Closing,
    runtime: Handle,
}

impl<Q: Watched> Lookout<Q> {
    pub(super) fn start(closing: &Closing, runtime: &Handle) -> Arc<Self> {
        let lookout = Arc::new(Self {
            queues: Mutex::default(),
            on_watch: Notify::new(),
            closing: closing.clone(),
            runtime: runtime.clone(),
        });
        runtime.spawn(Self::keep_looking(Arc::downgrade(&lookout)));
        lookout
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Q::Key, Weak<Q>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the queue's wake-ups.
    pub fn watch(&self, queue: &Arc<Q>) -> watch::Receiver<()> {
        let earlier = self.lock().insert(queue.key(), Arc::downgrade(queue));
        if earlier.is_none_or(|earlier| earlier.strong_count() == 0) {
            self.on_watch.notify_one();
        }
        queue.alarm().listen(&self.closing, &self.runtime)
    }

    /// For a queue that has moved to another server. Says whether it was watched here.
    #[cfg(feature = "redis")]
    pub fn forget(&self, queue: &Q) -> bool {
        self.lock().remove(&queue.key()).is_some()
    }

    pub fn find<K: Eq + Hash + ?Sized>(&self, key: &K) -> Option<Arc<Q>>
    where
        Q::Key: Borrow<K>,
    {
        self.lock().get(key)?.upgrade()
    }

    pub fn queues(&self) -> Vec<Arc<Q>> {
        let mut queues = self.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.values().filter_map(Weak::upgrade).collect()
    }

    /// For queues whose announcements may have been missed. Only a few claim at once, since thousands of
    /// claims would hold up the busy queues.
    pub async fn recheck(mut queues: Vec<Arc<Q>>) {
        queues.retain(|queue| queue.alarm().has_consumers());
        let (few, rest) = queues.split_at(queues.len().min(ON_WORK_LANE));
        few.iter().for_each(|queue| queue.alarm().ring());
        wake_near(rest, Lane::Looks).await;
    }

    async fn keep_looking(lookout: Weak<Self>) {
        let mut ticks = interval_at(Instant::now() + Q::LOOK_EVERY, Q::LOOK_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let lookout = lookout
                .upgrade()
                .filter(|lookout| !lookout.closing.is_set());
            let Some(mut queues) = lookout.map(|lookout| lookout.queues()) else {
                return;
            };
            queues.retain(|queue| queue.alarm().has_consumers());
            let (few, rest) = queues.split_at(queues.len().min(ON_WORK_LANE));
            tokio::join!(wake_near(few, Lane::Work), wake_near(rest, Lane::Looks));
        }
    }
}

async fn wake_near<Q: Watched>(queues: &[Arc<Q>], lane: Lane) {
    let mut has_failed = false;
    for queues in queues.chunks(Q::LOOK_AT_ONCE) {
        let near = match has_failed {
            false => Q::look(queues, lane).await.ok(),
            true => None,
        };
        // After a failure the consumers claim for themselves, and so learn of the outage.
        has_failed = near.is_none();
        for (place, queue) in queues.iter().enumerate() {
            if near.as_ref().is_none_or(|near| near[place]) {
                queue.alarm().ring();
            }
        }
    }
}
