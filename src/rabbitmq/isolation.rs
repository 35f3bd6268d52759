//! Lets a *suspect*, a message that may be crashing the process, run alone. Otherwise every message
//! in hand would share the blame for each crash, and they would all die together.
//!
//! A delivery needs a [`Turn`] before it is decoded. A crash ends every consumer of every queue, so
//! the turns are those of the whole process.
//!
//! Suspects never overlap. All other waits are bounded, since a handler may hang, or may keep one
//! delivery until it has the next.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

/// The longest that a suspect holds up other messages: a task's default lease.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A suspect stops waiting for a delivery of this age, which leaves it half of the hold to run in.
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

struct Turns {
    shared: usize,
    last_shared: Instant,
    /// When the present suspect's turn began.
    alone_since: Option<Instant>,
    /// After a suspect, the others get as much time as it took from them.
    next_suspect: Instant,
}

impl Turns {
    fn held_until(&self) -> Option<Instant> {
        let end = self.alone_since? + LONGEST_HOLD;
        (Instant::now() < end).then_some(end)
    }
}

static TURNS: LazyLock<watch::Sender<Turns>> = LazyLock::new(|| {
    watch::Sender::new(Turns {
        shared: 0,
        last_shared: Instant::now(),
        alone_since: None,
        next_suspect: Instant::now(),
    })
});

/// Waits until [`Turn::shared`] is worth trying.
pub(super) async fn until_others_may_run() {
    let mut turns = TURNS.subscribe();
    loop {
        let Some(end) = turns.borrow_and_update().held_until() else {
            return;
        };
        let _ = timeout_at(end, turns.changed()).await;
    }
}

/// Waits until [`Turn::alone`] is worth trying.
pub(super) async fn until_a_suspect_may_run() {
    let mut turns = TURNS.subscribe();
    let _ = turns.wait_for(|turns| turns.alone_since.is_none()).await;
    let next_suspect = turns.borrow().next_suspect;
    sleep_until(next_suspect).await;
}

/// The right to run one delivery, until this is dropped.
pub(super) struct Turn {
    is_alone: bool,
}

impl Turn {
    pub fn shared() -> Option<Self> {
        let is_granted = TURNS.send_if_modified(|turns| {
            let is_granted = turns.held_until().is_none();
            if is_granted {
                turns.shared += 1;
                turns.last_shared = Instant::now();
            }
            is_granted
        });
        is_granted.then(|| Self { is_alone: false })
    }

    /// Stops new turns. Those under way go on: see [`Self::wait_for_others`].
    pub fn alone() -> Option<Self> {
        let is_granted = TURNS.send_if_modified(|turns| {
            let now = Instant::now();
            let is_granted = turns.alone_since.is_none() && turns.next_suspect <= now;
            if is_granted {
                turns.alone_since = Some(now);
            }
            is_granted
        });
        is_granted.then(|| Self { is_alone: true })
    }

    pub fn is_alone(&self) -> bool {
        self.is_alone
    }

    pub async fn wait_for_others(&self) {
        let mut turns = TURNS.subscribe();
        let end = turns.borrow().last_shared + LONGEST_DRAIN;
        let _ = timeout_at(end, turns.wait_for(|turns| turns.shared == 0)).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.send_modify(|turns| {
            if !self.is_alone {
                turns.shared -= 1;
            } else if let Some(since) = turns.alone_since.take() {
                turns.next_suspect = Instant::now() + since.elapsed().min(LONGEST_HOLD);
            }
        });
    }
}
