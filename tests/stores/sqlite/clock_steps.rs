//! After the system clock is stepped, every call on every store goes by the new time.

use std::env;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::Cancel;
use duewheel::tasks::{State, Store, Task};
use duewheel_support::frozen_clock::{FrozenClock, unlink_shared_memory};
use duewheel_support::redis_server::Redis;
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::support::{HOUR, Queue, Site, open, run_again, task};

const URL: &str = "DUEWHEEL_TEST_URL";
/// More than one bounded step of catching up.
const TASKS: u64 = 1_200;

/// Runs the calling test again, on `clock`.
fn run_on(clock: &FrozenClock, url: &str) {
    let mut command = Command::new(env::current_exe().unwrap());
    run_again(command.envs(clock.environment()).env(URL, url));
}

/// `counts` is asked first, so that no other call has put the store right for it.
async fn assert_all(queue: &Queue, state: State) {
    let counts = queue.counts().await.unwrap();
    let due = if state == State::Due { TASKS } else { 0 };
    assert_eq!((counts.waiting, counts.due), (TASKS - due, due));
    for (listed, count) in [(State::Waiting, TASKS - due), (State::Due, due)] {
        let page = queue.list(listed, None, usize::MAX).await.unwrap();
        assert_eq!(page.tasks.len() as u64, count, "{listed:?}");
    }
    assert_eq!(queue.status("7").await.unwrap().unwrap().state, state);
}

async fn assert_due_at_once(queue: &Queue, id: &str) {
    let now = task(id).at(SystemTime::now()).priority(255);
    queue.add(now).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    assert_eq!(lease.id(), id);
    lease.ack().await.unwrap();
}

async fn step_both_ways(clock: FrozenClock) {
    let (_store, queue) = open(&env::var(URL).unwrap()).await;
    // A whole second, since Redis reads only microseconds and a frozen clock never makes up the rest.
    let start = UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap().as_secs());
    clock.set(start);
    let numbered = |n: u64| {
        task(&n.to_string())
            .at(start + HOUR / 2)
            .priority((n % 3) as u8)
    };
    queue.add_all((0..TASKS).map(numbered)).await.unwrap();
    assert_all(&queue, State::Waiting).await;

    clock.set(start + HOUR);
    assert_all(&queue, State::Due).await;
    assert_eq!(queue.cancel("7").await.unwrap(), Cancel::TooLate);
    assert_due_at_once(&queue, "after a step forwards").await;

    clock.set(start - HOUR);
    assert_all(&queue, State::Waiting).await;
    assert!(queue.claim().await.unwrap().is_none());
    assert_due_at_once(&queue, "after a step backwards").await;
    let cancelled = queue.cancel("7").await.unwrap();
    assert_eq!(cancelled, Cancel::Cancelled("7".to_owned()));
    queue.add(task("soon").at(start - HOUR / 2)).await.unwrap();
    assert!(queue.claim().await.unwrap().is_none());

    let mut consumer = queue.consumer();
    assert!(
        timeout(Duration::from_millis(200), consumer.next())
            .await
            .is_err()
    );
    clock.set(start);
    let woken = timeout(Duration::from_secs(60), consumer.next()).await;
    assert_eq!(woken.unwrap().unwrap().unwrap().id(), "soon");
}

#[tokio::test]
async fn memory_follows_steps() {
    match FrozenClock::inherited() {
        Some(clock) => step_both_ways(clock).await,
        None => run_on(&FrozenClock::start(), "memory:"),
    }
}

#[tokio::test]
async fn sqlite_follows_steps() {
    match FrozenClock::inherited() {
        Some(clock) => step_both_ways(clock).await,
        None => run_on(&FrozenClock::start(), &Site::new().url()),
    }
}

#[tokio::test]
async fn redis_follows_steps() {
    if let Some(clock) = FrozenClock::inherited() {
        return step_both_ways(clock).await;
    }
    let clock = FrozenClock::start();
    let server = Redis::start_with_environment(clock.environment());
    unlink_shared_memory(server.process.as_ref().unwrap().group().as_raw());
    run_on(&clock, &server.url());
}

#[tokio::test(start_paused = true)]
async fn paused_time_takes_no_notice_of_steps() {
    let Some(clock) = FrozenClock::inherited() else {
        return run_on(&FrozenClock::start(), "memory:");
    };
    let store = Store::open("memory:").await.unwrap();
    let queue = store.queue("orders", Default::default()).await.unwrap();
    queue.add(Task::new("a", 0_u8).after(HOUR)).await.unwrap();
    clock.set(SystemTime::now() + 2 * HOUR);
    sleep(HOUR - Duration::from_millis(1)).await;
    assert!(queue.claim().now_or_never().unwrap().unwrap().is_none());
    sleep(Duration::from_millis(1)).await;
    assert!(queue.claim().await.unwrap().is_some());
}
