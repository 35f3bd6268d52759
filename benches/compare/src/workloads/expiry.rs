//! Workloads in which a consumer awaits what falls due.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::time::Duration;

use cpu_time::ProcessTime;
use fastrand::Rng;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::tally::Tally;
use super::{nanos, nanos_per_entry};
use crate::queue::Queue;

const DRAIN_SPAN: Duration = Duration::from_millis(300);
const HOLD_SPAN: Duration = Duration::from_millis(200);
/// About as long as the slower queue takes to insert a million orders and remove the paid ones.
const ORDER_TIMEOUT: Duration = Duration::from_millis(500);
const PAID_PERCENT: usize = 80;
/// A first guess at the time that filling a queue needs, about twice the usual.
const LEAD_NANOS_PER_ENTRY: u64 = 200;

pub async fn drain<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::new(entries, DRAIN_SPAN, rng);
    sleep_until(burst.begins + DRAIN_SPAN).await;
    let started = Instant::now();
    burst.consume().await;
    nanos_per_entry(started.elapsed(), entries)
}

/// The longest single poll of a consumer that starts to wait before anything is due.
pub async fn longest_hold<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::new(entries, HOLD_SPAN, rng);
    // The first timed poll should begin a poll of the task, as all later ones do.
    yield_now().await;
    let mut consumer = pin!(burst.consume());
    let mut longest = Duration::ZERO;
    poll_fn(|cx| {
        let started = Instant::now();
        let poll = consumer.as_mut().poll(cx);
        longest = longest.max(started.elapsed());
        poll
    })
    .await;
    nanos(longest) as f64
}

/// CPU time per order, the runtime's and the kernel's share included.
pub async fn orders<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    // Filled with a spare key now, so that the list's page faults are not charged to the queue.
    let mut keys = vec![black_box(Q::default().insert(0, ORDER_TIMEOUT)); entries];
    let mut queue = Q::default();
    let epoch = Instant::now();
    // Order n is placed at least n ns after the epoch, so its value is a bound on its deadline.
    let values = nanos(ORDER_TIMEOUT)..nanos(ORDER_TIMEOUT) + entries as u64;

    let placing = ProcessTime::now();
    for (key, value) in keys.iter_mut().zip(values.clone()) {
        *key = queue.insert(value, ORDER_TIMEOUT);
    }
    let placing = placing.elapsed();

    rng.shuffle(&mut keys);
    let paid = &keys[..entries * PAID_PERCENT / 100];

    let settling = ProcessTime::now();
    let mut settled = Tally::of(paid.iter().map(|key| queue.remove(key)));
    settled.consume(&mut queue, epoch).await;
    let settling = settling.elapsed();

    assert_eq!(settled, Tally::of(values));
    nanos_per_entry(placing + settling, entries)
}

/// A queue whose entries fall due at random times in a span that has not yet begun.
struct Burst<Q> {
    queue: Q,
    begins: Instant,
    inserted: Tally,
}

impl<Q: Queue> Burst<Q> {
    fn new(entries: usize, span: Duration, rng: &mut Rng) -> Self {
        let mut lead = Duration::from_nanos(LEAD_NANOS_PER_ENTRY * entries as u64);
        loop {
            let mut queue = Q::default();
            let begins = Instant::now() + lead;
            let inserted = Tally::of((0..entries).map(|_| {
                let offset = rng.u64(..nanos(span));
                queue.insert_at(offset, begins + Duration::from_nanos(offset));
                offset
            }));
            if Instant::now() < begins {
                return Self {
                    queue,
                    begins,
                    inserted,
                };
            }
            // Entries that were overdue on insertion would make this a different workload.
            lead *= 2;
        }
    }

    async fn consume(&mut self) {
        let mut delivered = Tally::default();
        delivered.consume(&mut self.queue, self.begins).await;
        assert_eq!(delivered, self.inserted);
    }
}
