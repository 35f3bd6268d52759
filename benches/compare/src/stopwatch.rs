//! Times single calls.

use std::hint::black_box;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;

/// Reading the thread's CPU time costs more than most calls, so it is read only this often, and
/// after a call that may be the slowest.
const CALLS_BETWEEN_READINGS: u32 = 64;

pub struct Stopwatch {
    pub total: Duration,
    /// In CPU time, so that an interruption by the operating system cannot set it.
    pub slowest: Duration,
    last_reading: Duration,
    calls_since: u32,
}

impl Stopwatch {
    pub fn new() -> Self {
        Self {
            total: Duration::ZERO,
            slowest: Duration::ZERO,
            last_reading: cpu_time(),
            calls_since: 0,
        }
    }

    #[inline]
    pub fn time<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let started = Instant::now();
        let result = black_box(call());
        let elapsed = started.elapsed();
        self.total += elapsed;
        self.calls_since += 1;
        if elapsed > self.slowest || self.calls_since == CALLS_BETWEEN_READINGS {
            // Both are upper bounds on the call's CPU time.
            self.slowest = self
                .slowest
                .max(elapsed.min(cpu_time() - self.last_reading));
            (self.last_reading, self.calls_since) = (cpu_time(), 0);
        }
        result
    }
}

fn cpu_time() -> Duration {
    ThreadTime::now().as_duration()
}
