//! Workloads in which a consumer awaits what falls due.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::hint::black_box;
use std::iter::once;
use std::pin::pin;
use std::time::Duration;

use cpu_time::{ProcessTime, ThreadTime};
use fastrand::Rng;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::{nanos, nanos_per_entry};
use crate::queue::Queue;
use crate::tally::Tally;

/// The points of the lateness curve: the percentage of entries that came later still.
pub const PERCENT_LATER: [f64; 16] = [
    99.0, 90.0, 75.0, 50.0, 35.0, 20.0, 10.0, 5.0, 3.0, 2.0, 1.0, 0.5, 0.2, 0.1, 0.03, 0.01,
];

const DRAIN_SPAN: Duration = Duration::from_millis(300);
const LATENESS_SPAN: Duration = Duration::from_secs(1);
pub const CPU_SPAN: Duration = Duration::from_secs(1);
const HOLD_SPAN: Duration = Duration::from_millis(200);
/// About as long as the slower queue takes to insert a million orders and remove the paid ones.
const ORDER_TIMEOUT: Duration = Duration::from_millis(500);
const PAID_PERCENT: usize = 80;
/// A first guess at the time that filling a queue needs, about twice the usual.
const LEAD_NANOS_PER_ENTRY: u64 = 300;

pub async fn drain<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::overdue(entries, rng).await;
    let started = Instant::now();
    burst.consume().await;
    nanos_per_entry(started.elapsed(), entries)
}

pub async fn drain_many<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::overdue(entries, rng).await;
    let started = Instant::now();
    let delivered = burst.queue.take_all_in_batches().await;
    let elapsed = started.elapsed();
    assert_eq!(delivered, burst.inserted);
    nanos_per_entry(elapsed, entries)
}

/// The longest single poll, in CPU time, of a consumer that starts to wait before anything is due.
pub async fn longest_hold<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::new(entries, HOLD_SPAN, rng);
    // The first timed poll should begin a poll of the task, as all later ones do.
    yield_now().await;
    let mut consumer = pin!(burst.consume());
    let mut longest = Duration::ZERO;
    poll_fn(|cx| {
        let started = ThreadTime::now();
        let poll = consumer.as_mut().poll(cx);
        longest = longest.max(started.elapsed());
        poll
    })
    .await;
    nanos(longest) as f64
}

/// How long after its deadline an entry arrives: the 99th percentile, then one figure for each of
/// `PERCENT_LATER`.
pub async fn lateness<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    // Written now, so that the list's page faults do not delay the consumer.
    let mut late = black_box(vec![u64::MAX; entries]);
    let mut burst = Burst::<Q>::new(entries, LATENESS_SPAN, rng);
    let mut delivered = Tally::default();
    for late in &mut late {
        let due = burst.queue.next().await.expect("an entry was lost");
        let now = nanos(burst.begins.elapsed());
        *late = now.checked_sub(due).expect("a value came early");
        delivered.add(due);
    }
    assert_eq!(delivered, burst.inserted);

    late.sort_unstable_by_key(|&late| Reverse(late));
    once(1.0)
        .chain(PERCENT_LATER)
        .map(|percent| late[(entries as f64 * percent / 100.0) as usize] as f64)
        .collect()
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

/// CPU time per entry for a consumer that starts to wait before anything is due.
pub async fn expiry_cpu<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let mut burst = Burst::<Q>::new(entries, CPU_SPAN, rng);
    let started = ProcessTime::now();
    burst.consume().await;
    nanos_per_entry(started.elapsed(), entries)
}

/// Times at which a burst could begin, each twice as far ahead as the last. A fill that ends after
/// its time tries the next: entries overdue on insertion would make a different workload.
pub fn start_times(entries: usize, lead_nanos_per_entry: u64) -> impl FnMut() -> Instant {
    let mut lead = Duration::from_nanos(lead_nanos_per_entry * entries as u64);
    move || {
        let begins = Instant::now() + lead;
        lead *= 2;
        begins
    }
}

/// A queue whose entries fall due at random times in a span that begins after the last insert.
pub struct Burst<Q> {
    pub queue: Q,
    pub begins: Instant,
    inserted: Tally,
}

impl<Q: Queue> Burst<Q> {
    /// Every deadline was ahead when inserted and has now passed, with no poll in between.
    pub async fn overdue(entries: usize, rng: &mut Rng) -> Self {
        let burst = Self::new(entries, DRAIN_SPAN, rng);
        sleep_until(burst.begins + DRAIN_SPAN).await;
        burst
    }

    fn new(entries: usize, span: Duration, rng: &mut Rng) -> Self {
        let mut next_start = start_times(entries, LEAD_NANOS_PER_ENTRY);
        loop {
            let mut queue = Q::default();
            let begins = next_start();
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
        }
    }

    async fn consume(&mut self) {
        let mut delivered = Tally::default();
        delivered.consume(&mut self.queue, self.begins).await;
        assert_eq!(delivered, self.inserted);
    }
}
