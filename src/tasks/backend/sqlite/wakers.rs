//! Wakes this process's consumers: at once for its own calls, and by looking now and then for the commits of other
//! connections.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::queue::Effects;
use super::sql::{Result, Sql};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// With fewer wakers than this, those of closed queues are kept.
const SMALLEST_PURGE: usize = 64;

#[derive(Default)]
struct Waker {
    sender: watch::Sender<()>,
    /// The latest time until which a consumer may be asleep. Anything earlier must wake it.
    asleep_until_ms: u64,
    /// The queue's revision, up to which the consumers have heard of every change.
    revision: i64,
}

impl Waker {
    fn wake(&mut self) {
        self.asleep_until_ms = 0;
        self.sender.send_replace(());
    }
}

#[derive(Default)]
pub(super) struct Wakers {
    by_queue: HashMap<Arc<str>, Waker>,
    purge_at: usize,
    data_version: i64,
    /// `None` until a consumer first goes to sleep.
    pub next_look: Option<Instant>,
}

impl Wakers {
    pub fn subscribe(&mut self, queue: Arc<str>) -> watch::Receiver<()> {
        if self.by_queue.len() >= self.purge_at {
            self.by_queue.retain(|_, waker| !waker.sender.is_closed());
            self.purge_at = SMALLEST_PURGE.max(2 * self.by_queue.len());
        }
        self.by_queue.entry(queue).or_default().sender.subscribe()
    }

    /// It need not wait for the commit, since a consumer's claim comes behind that.
    pub fn note_call(&mut self, queue: &str, effects: &Effects) {
        let Some(waker) = self.by_queue.get_mut(queue) else {
            return;
        };
        if effects.wakes_all || effects.work_ms.is_some_and(|ms| ms < waker.asleep_until_ms) {
            waker.wake();
        }
        if let Some(until_ms) = effects.asleep_until_ms {
            waker.asleep_until_ms = waker.asleep_until_ms.max(until_ms);
            self.next_look.get_or_insert_with(Instant::now);
        }
    }

    /// Our own commit has taken the queue from one revision to another.
    pub fn note_commit(&mut self, queue: &str, before: i64, after: i64) {
        if let Some(waker) = self
            .by_queue
            .get_mut(queue)
            .filter(|waker| waker.revision == before)
        {
            waker.revision = after;
        }
    }

    /// Wakes the consumers of the queues that another connection has changed.
    pub fn look(&mut self, sql: &mut Sql<'_>) -> Result<()> {
        self.next_look = Some(Instant::now() + LOOK_EVERY);
        let data_version = sql.number("PRAGMA data_version", [])?;
        if data_version != self.data_version {
            sql.visit("SELECT name, revision FROM duewheel_queues", [], |row| {
                let (name, revision) = (row.get_ref(0)?.as_str()?, row.get(1)?);
                if let Some(waker) = self
                    .by_queue
                    .get_mut(name)
                    .filter(|waker| waker.revision != revision)
                {
                    waker.revision = revision;
                    waker.wake();
                }
                Ok(true)
            })?;
            self.data_version = data_version;
        }
        Ok(())
    }
}
