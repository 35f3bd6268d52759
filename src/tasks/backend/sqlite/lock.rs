//! Sharing SQLite's one write lock with other connections, which take it in no order and may keep it for long.
//!
//! No lease can be renewed meanwhile, and that must not cost a task its attempt. Within this process, a lease stays
//! in force while a call has been waiting since before its end. Other processes cannot know of that. So each expires
//! a lease only if the lock has been free for a while since that lease's end, in which a waiting renewal got through.

use std::time::{Duration, Instant};

use crate::tasks::backend::system_now;
use crate::tasks::model::time::{NEVER, floor_millis};

/// The pauses between tries for the lock.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// If we last had the lock longer ago than this, someone may have been holding renewals up.
const GAP: Duration = Duration::from_millis(50);
/// The time that they are then given: a quarter of what we waited ourselves, within these bounds.
const SHORTEST_GRACE: Duration = Duration::from_millis(20);
const LONGEST_GRACE: Duration = Duration::from_millis(500);
/// A call that only looks waits this long to end expired leases first, and then shows them as they are stored.
const LOOKS_WAIT_MS: u64 = 500;
/// The lock is left free for a fifth of the time. SQLite's own busy handler only looks now and then, and gets
/// about 60 looks within the usual 5 seconds.
const HELD_PER_FREE: f64 = 4.0;
/// In seconds: the most free time that can be owed or saved up.
const LARGEST_DEBT: f64 = 0.1;
const SMALLEST_REST: f64 = 0.001;
/// For this long after a refusal, another store may be about, which would take the lock during our rests. So all rest
/// together, at the end of each cycle of the system clock. The cycle is out of step with that handler's 100 ms.
const RIVALRY: Duration = Duration::from_secs(1);
const CYCLE_MS: u64 = 130;
const COMMON_REST_MS: u64 = 25;

/// What a transaction may take to have expired.
#[derive(Clone, Copy)]
pub(super) struct LeaseTimes {
    /// Since when calls have been waiting for the lock.
    pub held_up_ms: u64,
    /// A claim may end the leases that ran out by this time.
    pub expirable_ms: u64,
    /// How long until it may end those that have run out now.
    pub all_expirable_in: Duration,
}

impl LeaseTimes {
    /// Whether the lock is not worth waiting for, just to store what time has done.
    pub fn is_long_held_up(&self, now_ms: u64) -> bool {
        self.held_up_ms.saturating_add(LOOKS_WAIT_MS) <= now_ms
    }

    pub const FREE: Self = Self {
        held_up_ms: NEVER,
        expirable_ms: NEVER,
        all_expirable_in: Duration::ZERO,
    };
}

pub(super) struct LockHistory {
    pub times: LeaseTimes,
    refused_since: Option<Instant>,
    last_refused: Option<Instant>,
    /// When we last took the lock, on both clocks, and let go of it.
    taken: Option<(Instant, u64)>,
    released: Instant,
    grace_ends: Instant,
    /// In seconds.
    owed: f64,
}

impl LockHistory {
    pub fn new() -> Self {
        Self {
            times: LeaseTimes::FREE,
            refused_since: None,
            last_refused: None,
            taken: None,
            released: Instant::now(),
            grace_ends: Instant::now(),
            owed: 0.0,
        }
    }

    /// How long to leave the lock to others first.
    pub fn rest(&self) -> Option<Duration> {
        if self
            .last_refused
            .is_some_and(|time| time.elapsed() < RIVALRY)
        {
            let left_ms = CYCLE_MS - floor_millis(system_now()) % CYCLE_MS;
            let is_starved = self
                .refused_since
                .is_some_and(|since| since.elapsed() > RIVALRY);
            return (self.owed > 0.0 && left_ms <= COMMON_REST_MS && !is_starved)
                .then(|| Duration::from_millis(left_ms));
        }
        let rest = self.owed - self.released.elapsed().as_secs_f64();
        (rest >= SMALLEST_REST).then(|| Duration::from_secs_f64(rest))
    }

    /// Gives the pause before the next try.
    pub fn note_refused(&mut self) -> Duration {
        self.last_refused = Some(Instant::now());
        self.times.held_up_ms = self.times.held_up_ms.min(floor_millis(system_now()));
        let waited = self
            .refused_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        (waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub fn note_taken(&mut self) {
        let now = Instant::now();
        let waited = (self.refused_since.take()).map_or(Duration::ZERO, |since| now - since);
        if now >= self.grace_ends {
            self.times.expirable_ms = self.taken.map_or(0, |(_, ms)| ms);
        }
        if waited > GAP {
            // Another process's renewals may have been waiting for longer than we have.
            self.times.held_up_ms = self.times.held_up_ms.min(self.times.expirable_ms);
        }
        if self.taken.is_none() || now - self.released > GAP {
            self.grace_ends = self
                .grace_ends
                .max(now + (waited / 4).clamp(SHORTEST_GRACE, LONGEST_GRACE));
        }
        self.times.all_expirable_in = self.grace_ends.saturating_duration_since(now);
        if self.times.all_expirable_in.is_zero() {
            self.times.expirable_ms = NEVER;
        }
        // While we waited, the lock was not free either.
        let free = (now - self.released).saturating_sub(waited);
        self.owed += waited.as_secs_f64() / HELD_PER_FREE - free.as_secs_f64();
        self.owed = self.owed.max(-LARGEST_DEBT);
        self.taken = Some((now, floor_millis(system_now())));
    }

    pub fn note_released(&mut self) {
        self.released = Instant::now();
        let held = self
            .taken
            .map_or(Duration::ZERO, |(taken, _)| self.released - taken);
        self.owed = (self.owed + held.as_secs_f64() / HELD_PER_FREE).min(LARGEST_DEBT);
    }

    /// No call on a lease is waiting any more.
    pub fn note_caught_up(&mut self) {
        (self.times.held_up_ms, self.refused_since) = (NEVER, None);
    }
}
