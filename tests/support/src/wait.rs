//! Waiting for something that must happen. A wait that gives up names the line that began it.

use std::panic::Location;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

/// For servers and other slow work. Only a failing test waits this long, so it can allow for a very
/// busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// Less than a default lease, so that a lease that runs out cannot hide a lost wake-up.
const PROMPTLY: Duration = Duration::from_secs(25);
/// Spread over a wait's limit. So a patient wait, whose look may start a process, looks less often.
const LOOKS: u32 = 5_000;

/// Turns a hang into a failure.
#[track_caller]
pub fn eventually<F: Future>(future: F) -> impl Future<Output = F::Output> {
    within(PROMPTLY, future)
}

#[track_caller]
pub fn within<F: Future>(limit: Duration, future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        let output = timeout(limit, future).await;
        output.unwrap_or_else(|_| panic!("gave up the wait at {caller} after {limit:?}"))
    }
}

/// For a change that gives no signal.
#[track_caller]
pub fn until(is_so: impl AsyncFn() -> bool) -> impl Future<Output = ()> {
    until_within(PROMPTLY, is_so)
}

#[track_caller]
pub fn until_within(limit: Duration, is_so: impl AsyncFn() -> bool) -> impl Future<Output = ()> {
    within(limit, async move {
        while !is_so().await {
            sleep(limit / LOOKS).await;
        }
    })
}

/// As [`until`], for code without a runtime.
#[track_caller]
pub fn wait_until(what: &str, is_so: impl FnMut() -> bool) {
    wait_at_most(PATIENCE, what, is_so);
}

#[track_caller]
pub fn wait_at_most(limit: Duration, what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < limit, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Repeats a call for as long as the store is unavailable.
#[cfg(feature = "suites")]
#[track_caller]
pub fn persist<T>(
    call: impl AsyncFn() -> Result<T, duewheel::tasks::Error>,
) -> impl Future<Output = T> {
    within(PATIENCE, async move {
        loop {
            match call().await {
                Ok(answer) => return answer,
                Err(error) => assert!(error.is_unavailable(), "{error}"),
            }
            sleep(PATIENCE / LOOKS).await;
        }
    })
}
