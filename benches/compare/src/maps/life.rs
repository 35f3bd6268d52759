//! An order's life: placed under a string id, then paid (four in five) or expired.

use std::ops::Range;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use fastrand::Rng;
use tokio::task::spawn_blocking;

use super::contenders::Orders;
use crate::tally::Tally;

const UNPAID_TIMEOUT: Duration = Duration::from_millis(100);
/// Long enough that every payment is in time, however slow the map.
const PAID_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// One producer's ids, made before the timing starts.
struct Script {
    placed: Vec<(String, u64)>,
    paid: Vec<(String, u64)>,
}

fn is_paid(number: u64) -> bool {
    !number.is_multiple_of(5)
}

impl Script {
    fn new(numbers: Range<u64>) -> Self {
        let order = |number| (format!("order-{number:010}"), number);
        let mut paid: Vec<_> = numbers.clone().filter(|&n| is_paid(n)).collect();
        Rng::with_seed(numbers.start).shuffle(&mut paid);
        Self {
            placed: numbers.map(order).collect(),
            paid: paid.into_iter().map(order).collect(),
        }
    }

    fn play(&mut self, map: &mut impl Orders) {
        for (id, number) in self.placed.drain(..) {
            let timeout = if is_paid(number) {
                PAID_TIMEOUT
            } else {
                UNPAID_TIMEOUT
            };
            map.place(id, number, timeout);
        }
        for (id, number) in &self.paid {
            assert_eq!(map.pay(id), Some(*number));
        }
    }
}

async fn await_unpaid(map: &mut impl Orders, orders: u64) {
    let expected = Tally::of((0..orders).filter(|&number| !is_paid(number)));
    let mut seen = Tally::default();
    while seen.count() < expected.count() {
        seen.add(map.expired().await);
    }
    assert_eq!(seen, expected);
}

/// CPU time, with one task doing everything.
pub async fn in_one_task<M: Orders>(orders: u64) -> Duration {
    let (mut map, mut script) = (M::default(), Script::new(0..orders));
    let started = ProcessTime::now();
    script.play(&mut map);
    await_unpaid(&mut map, orders).await;
    started.elapsed()
}

/// Wall time, with two producer threads and this task consuming meanwhile.
pub async fn shared<M: Orders + Clone>(orders: u64) -> Duration {
    let mut map = M::default();
    let scripts = [0..orders / 2, orders / 2..orders].map(Script::new);
    let started = Instant::now();
    let producers = scripts.map(|mut script| {
        let mut map = map.clone();
        spawn_blocking(move || {
            script.play(&mut map);
            (script, Instant::now())
        })
    });
    await_unpaid(&mut map, orders).await;
    let mut ended = Instant::now();
    for producer in producers {
        ended = ended.max(producer.await.expect("no wrong result").1);
    }
    ended - started
}
