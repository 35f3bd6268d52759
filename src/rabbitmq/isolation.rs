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
use tokio::time::{Instant, timeout_at};

/// The longest that a spell of suspects holds up other messages: a task's default lease. A spell ends
/// when no suspect has run for as long.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A suspect stops waiting for a delivery of this age, which leaves it half of the hold to run in.
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

struct Turns {
    shared: usize,
    last_shared: Instant,
    has_suspect: bool,
    /// When the latest suspect's turn ended.
    last_suspect: Option<Instant>,
    /// Until when the suspects of the latest spell hold up other messages.
    hold_end: Instant,
}

impl Turns {
    fn held_until(&self) -> Option<Instant> {
        (self.has_suspect && Instant::now() < self.hold_end).then_some(self.hold_end)
    }
}

static TURNS: LazyLock<watch::Sender<Turns>> = LazyLock::new(|| {
    watch::Sender::new(Turns {
        shared: 0,
        last_shared: Instant::now(),
        has_suspect: false,
        last_suspect: None,
        hold_end: Instant::now(),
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
    let _ = TURNS.subscribe().wait_for(|turns| !turns.has_suspect).await;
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
            let is_granted = !std::mem::replace(&mut turns.has_suspect, true);
            if is_granted && (turns.last_suspect).is_none_or(|last| last + LONGEST_HOLD <= now) {
                turns.hold_end = now + LONGEST_HOLD;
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
        let end = {
            let turns = turns.borrow();
            (turns.last_shared + LONGEST_DRAIN).min(turns.hold_end)
        };
        let _ = timeout_at(end, turns.wait_for(|turns| turns.shared == 0)).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.send_modify(|turns| {
            if !self.is_alone {
                turns.shared -= 1;
            } else {
                (turns.has_suspect, turns.last_suspect) = (false, Some(Instant::now()));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_spell_of_suspects_holds_up_other_messages_once() {
        for _spell in 0..2 {
            let mut held = Duration::ZERO;
            for _suspect in 0..15 {
                let _turn = Turn::alone().unwrap();
                assert!(Turn::alone().is_none());
                let step = Duration::from_secs(10);
                held += step * u32::from(Turn::shared().is_none());
                advance(step).await;
            }
            assert_eq!(held, LONGEST_HOLD);
            advance(LONGEST_HOLD).await;
        }
    }
}
