//! Wakes this process's consumers of one queue when a task falls due.
//!
//! A server may announce a due time to many processes. If all of those claimed at that time, each task would
//! cost it a claim for each process. So each waits a random moment more, and the first to claim announces
//! when the next task is due, which calls the others off.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::client::closing::Closing;

#[derive(Default)]
pub(crate) struct Alarm {
    state: watch::Sender<State>,
    wake_up: watch::Sender<()>,
    /// It runs from when the queue first has a consumer.
    timer: OnceLock<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    setting: Option<Setting>,
    /// The random moment is within this.
    spread: Range<Duration>,
}

#[derive(Clone, Copy)]
struct Setting {
    due: Instant,
    rings: Instant,
}

impl Alarm {
    /// The result changes at each ring, and when the store closes.
    pub(super) fn listen(&self, closing: &Closing, runtime: &Handle) -> watch::Receiver<()> {
        let wake_ups = self.wake_up.subscribe();
        self.timer.get_or_init(|| {
            let timing = closing.interrupts(keep_time(self.state.clone(), self.wake_up.clone()));
            let wake_up = self.wake_up.clone();
            runtime.spawn(async move {
                timing.await;
                wake_up.send_replace(());
            })
        });
        wake_ups
    }

    pub fn has_consumers(&self) -> bool {
        !self.wake_up.is_closed()
    }

    pub fn ring(&self) {
        self.wake_up.send_replace(());
    }

    /// For the wait that a claim gave. That reply may be older than the last announcement, so it can
    /// only bring the alarm forward.
    pub(super) fn ring_within(&self, wait: Duration) {
        self.state.send_if_modified(|state| state.set(wait, false));
    }

    /// For an announcement. If it `is_exact`, nothing else is due sooner. `Duration::MAX` means that nothing
    /// is near.
    pub fn hear(&self, wait: Duration, is_exact: bool) {
        self.state
            .send_if_modified(|state| state.set(wait, is_exact));
    }

    /// For the times that it is set to from now on.
    pub fn set_spread(&self, spread: Range<Duration>) {
        self.state.send_if_modified(|state| {
            state.spread = spread;
            false
        });
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.timer.get().inspect(|timer| timer.abort());
    }
}

async fn keep_time(state: watch::Sender<State>, wake_up: watch::Sender<()>) {
    let mut changes = state.subscribe();
    loop {
        let (now, setting) = (Instant::now(), changes.borrow_and_update().setting);
        match setting {
            None => drop(changes.changed().await),
            Some(Setting { rings, .. }) if rings > now => {
                drop(timeout(rings - now, changes.changed()).await)
            }
            Some(_) => {
                // Cleared first, so that the claims which follow can set it again.
                state.send_modify(|state| state.setting = None);
                wake_up.send_replace(());
            }
        }
    }
}

impl State {
    /// Whether it changed.
    fn set(&mut self, wait: Duration, may_put_off: bool) -> bool {
        let Some(due) = Instant::now().checked_add(wait) else {
            return may_put_off && self.setting.take().is_some();
        };
        // While a backlog lasts, each claim says "now". That must not keep putting the alarm off.
        let may_put_off = may_put_off && !wait.is_zero();
        if !may_put_off && self.setting.is_some_and(|setting| setting.due <= due) {
            return false;
        }
        let random = f64::from(RandomState::new().hash_one(()) as u16) / f64::from(u16::MAX);
        let rings = due + self.spread.start + (self.spread.end - self.spread.start).mul_f64(random);
        self.setting = Some(Setting { due, rings });
        true
    }
}
