//! Wakes this process's consumers of one queue when a task falls due.
//!
//! Scripts announce due times to every process that listens. If all of those claimed at that time,
//! each task would cost the server a script for each process. So each waits a random moment more,
//! and the first to claim announces when the next task is due, which calls the others off.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

/// Consumers look this often unprompted, in case an announcement was lost. `NEAR_MS` in
/// `lua/storage.lua` must be longer.
pub(super) const POLL_EVERY: Duration = Duration::from_secs(5);
/// `NEAR_MS`. An announcement of this wait means that nothing is near.
const NEAR: Duration = Duration::from_secs(6);
/// The random moment is up to this long for each other listener. So the first of them is about this
/// late, however many there are.
const SPREAD_PER_LISTENER: Duration = Duration::from_micros(500);
const LONGEST_SPREAD: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub(super) struct Alarm {
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    setting: Option<Setting>,
    /// How many processes heard the last announcement.
    listeners: u32,
}

#[derive(Clone, Copy)]
struct Setting {
    due: Instant,
    rings: Instant,
}

impl Alarm {
    /// For the wait that a claim gave. That reply may be older than the last announcement, so it can
    /// only bring the alarm forward.
    pub fn ring_within(&self, wait: Duration) {
        self.state.send_if_modified(|state| state.set(wait, false));
    }

    /// A message is the microseconds to wait, the number of listeners, and 1 if nothing else is due
    /// sooner. Any other counts as due now.
    pub fn hear(&self, message: &str) {
        let mut numbers = message
            .split(' ')
            .map(|number| number.parse().unwrap_or(0_u32));
        let [wait_us, listeners, is_exact] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        self.state.send_if_modified(|state| {
            state.listeners = listeners;
            state.set(Duration::from_micros(wait_us.into()), is_exact == 1)
        });
    }

    pub async fn run(self, wake_up: watch::Sender<()>) -> Infallible {
        let mut state = self.state.subscribe();
        loop {
            let (now, setting) = (Instant::now(), state.borrow_and_update().setting);
            match setting {
                None => drop(state.changed().await),
                Some(Setting { rings, .. }) if rings > now => {
                    drop(timeout(rings - now, state.changed()).await)
                }
                Some(_) => {
                    // Cleared first, so that the claims which follow can set it again.
                    self.state.send_modify(|state| state.setting = None);
                    wake_up.send_replace(());
                }
            }
        }
    }
}

impl State {
    /// Whether it changed.
    fn set(&mut self, wait: Duration, may_put_off: bool) -> bool {
        let due = Instant::now() + wait.min(NEAR);
        // While a backlog lasts, each claim says "now". That must not keep putting the alarm off.
        let may_put_off = may_put_off && !wait.is_zero();
        if !may_put_off && self.setting.is_some_and(|setting| setting.due <= due) {
            return false;
        }
        if wait >= NEAR {
            return may_put_off && self.setting.take().is_some();
        }
        let spread = (SPREAD_PER_LISTENER * self.listeners.saturating_sub(1)).min(LONGEST_SPREAD);
        let random = f64::from(RandomState::new().hash_one(()) as u16) / f64::from(u16::MAX);
        let rings = due + spread.mul_f64(random);
        self.setting = Some(Setting { due, rings });
        true
    }
}
