//! One direction of a slow network: when bytes may leave, and when they arrive.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// On a limited link, a connection sends this much in one turn, so that the others wait little.
const TURN_BYTES: usize = 4 * 1024;

/// All of a proxy's connections share it.
#[derive(Default)]
pub struct Link(Mutex<State>);

#[derive(Default)]
struct State {
    delay: Duration,
    bits_per_second: Option<u64>,
    /// When the last of the bytes that have had their turn will have left.
    free_at: Option<Instant>,
}

impl Link {
    pub fn set_delay(&self, delay: Duration) {
        self.0.lock().unwrap().delay = delay;
    }

    pub fn set_bandwidth(&self, bits_per_second: u64) {
        self.0.lock().unwrap().bits_per_second = Some(bits_per_second);
    }

    /// The most to `send` at once.
    pub fn turn_bytes(&self) -> usize {
        let limit = self.0.lock().unwrap().bits_per_second;
        limit.map_or(usize::MAX, |_| TURN_BYTES)
    }

    /// Blocks until the bytes begin to leave, and gives the time of their arrival. It does not wait
    /// for their end, since the link would then stand idle while the caller reads more.
    pub fn send(&self, bytes: usize) -> Instant {
        let mut state = self.0.lock().unwrap();
        let now = Instant::now();
        let Some(bits_per_second) = state.bits_per_second else {
            return now + state.delay;
        };
        let start = state.free_at.map_or(now, |free_at| free_at.max(now));
        let end = start + Duration::from_secs_f64(8.0 * bytes as f64 / bits_per_second as f64);
        state.free_at = Some(end);
        let arrival = end + state.delay;
        drop(state);
        sleep_until(start);
        arrival
    }
}

pub fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// By default, Linux lets each of a thread's sleeps run 50 µs over.
pub fn sharpen_sleeps() {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_timerslack(1).unwrap();
}
