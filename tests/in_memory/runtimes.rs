//! Only polling needs a runtime, and it need not be the same one each time.

use std::future::poll_fn;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, timeout};
use tokio_test::task;

use crate::kinds::{Map, Queue, Shared, Timers};
use crate::support::{PATIENCE, millis, secs};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Awaits an item on the real clock. Returns how many polls that took.
async fn receive(timers: &mut impl Timers, parked: impl Fn()) -> usize {
    let (start, mut polls) = (Instant::now(), 0);
    let next = poll_fn(|cx| {
        polls += 1;
        let polled = timers.poll_item(cx);
        parked();
        polled
    });
    let item = timeout(PATIENCE, next).await.unwrap().unwrap();
    // A timeout polls once more as it ends, which would hide a lost wake-up.
    assert!(start.elapsed() < PATIENCE, "the consumer was never woken");
    assert!(item.deadline <= Instant::now(), "delivered early");
    polls
}

/// Starts a consumer on a thread and runtime of its own, and returns once it has polled.
fn consumer_elsewhere(map: &Shared) -> JoinHandle<usize> {
    let mut map = map.clone();
    let (polled, first_poll) = mpsc::channel();
    let consumer =
        thread::spawn(move || runtime().block_on(receive(&mut map, || _ = polled.send(()))));
    first_poll.recv().unwrap();
    consumer
}

#[test]
fn everything_but_polling_works_without_a_runtime() {
    fn check(mut timers: impl Timers) {
        timers.add(0, secs(600));
        timers.add(1, Duration::MAX);
        assert_eq!(timers.take_all().len(), 2);
        timers.add(2, secs(600));
        timers.add(3, secs(600));
        assert!(timers.delay(2, millis(5)));
        assert_eq!(timers.take_out(3), Some(3));
        timers.shrink();
        drop(timers.wait());
        runtime().block_on(receive(&mut timers, || ()));
    }
    check(Queue::new());
    check(Map::new());
    check(Shared::new());
}

#[test]
fn an_item_fires_on_a_second_runtime_whether_the_first_is_gone_or_idle() {
    fn check(mut timers: impl Timers) {
        for (keep_first, edit_between) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let first = runtime();
            timers.add(0, if edit_between { secs(600) } else { millis(40) });
            let polled = first.block_on(async { task::spawn(&mut timers).poll_next() });
            if polled.is_ready() {
                // A stalled machine let the deadline pass before the first poll.
                timers.add(0, millis(40));
            }
            let _idle = keep_first.then_some(first);
            if edit_between {
                assert!(timers.delay(0, millis(10)));
            }
            runtime().block_on(receive(&mut timers, || ()));
        }
    }
    check(Queue::new());
    check(Map::new());
    check(Shared::new());
}

#[test]
fn consumers_on_two_runtimes_are_both_served_without_busy_polling() {
    let mut map = Shared::new();
    let consumers = [consumer_elsewhere(&map), consumer_elsewhere(&map)];
    map.add(0, millis(100));
    map.add(1, millis(200));
    for consumer in consumers {
        let polls = consumer.join().unwrap();
        assert!(polls <= 12, "{polls} polls");
    }
}

/// One consumer waits while a second polls once, last, on another runtime. `then` is given the
/// second consumer and its runtime, and returns whatever stays alive.
fn assert_served_after_another_polled<T>(then: fn(Shared, Runtime) -> T) {
    let mut map = Shared::new();
    map.add(0, millis(300));
    let first = consumer_elsewhere(&map);

    let (mut second, its_runtime) = (map.clone(), runtime());
    let polled = its_runtime.block_on(async { task::spawn(&mut second).poll_next() });
    if polled.is_ready() {
        // A stalled machine let the deadline pass, and this consumer took the item.
        map.add(0, millis(1));
    }
    let _alive = then(second, its_runtime);
    first.join().unwrap();
}

#[test]
fn a_consumer_dropped_on_another_runtime_delays_nobody() {
    assert_served_after_another_polled(|_consumer, _runtime| ());
    assert_served_after_another_polled(|_consumer, runtime| runtime);
}

#[test]
fn a_consumer_whose_runtime_shuts_down_delays_nobody() {
    assert_served_after_another_polled(|consumer, _runtime| consumer);
}

#[test]
fn a_consumer_that_stops_polling_on_an_idle_runtime_delays_nobody() {
    assert_served_after_another_polled(|consumer, runtime| (consumer, runtime));
}
