//! One spawned `sleep` per item, on the real clock.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cpu_time::ProcessTime;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep_until};

use super::workloads::{Load, key_slots};
use crate::allocator::Counting;
use crate::sample::in_task;
use crate::tally::Tally;
use crate::workloads::{CPU_SPAN, nanos, nanos_per_entry, start_times};

/// Yielding this often finds each task still in the cache, and keeps the run queue short.
const BATCH: usize = 32;
/// A first guess at the time that spawning needs.
const LEAD_NANOS_PER_TASK: u64 = 1_500;
/// Puts every deadline off, so that none comes while millions of tasks are being cancelled.
const GRACE_PER_TASK: Duration = Duration::from_micros(10);

/// Tasks that have not had their first poll.
static UNARMED: AtomicUsize = AtomicUsize::new(0);
static ALL_EXPIRED: Notify = Notify::const_new();

thread_local! {
    static EXPIRED: RefCell<Tally> = RefCell::default();
}

pub fn round(load: Load) -> Vec<f64> {
    let (mut figures, load) = in_task(insert_then_cancel(load));
    figures.push(in_task(async move {
        let inputs = inputs(&load);
        let counting = Counting::start();
        spawn_all(&inputs, |value| _ = black_box(value), drop).await;
        load.bytes_each(counting)
    }));
    figures
}

/// CPU time per task, on the load of `expiry_cpu`. The tasks are detached, which is cheapest.
pub fn expiry_round(mut load: Load) -> Vec<f64> {
    in_task(async move {
        let entries = load.deadlines.len();
        let offsets: Vec<_> = (0..entries)
            .map(|_| load.rng.u64(..nanos(CPU_SPAN)))
            .collect();
        let expire = move |value| {
            EXPIRED.with_borrow_mut(|expired| {
                expired.add(value);
                if expired.count() == entries {
                    ALL_EXPIRED.notify_one();
                }
            });
        };
        let mut next_start = start_times(entries, LEAD_NANOS_PER_TASK);
        loop {
            let begins = next_start();
            let input = |&offset| (begins + Duration::from_nanos(offset), offset);
            let inputs: Vec<_> = offsets.iter().map(input).collect();
            spawn_all(&inputs, expire, drop).await;
            let in_time = Instant::now() < begins;

            let started = ProcessTime::now();
            ALL_EXPIRED.notified().await;
            let spent = started.elapsed();
            assert_eq!(EXPIRED.take(), Tally::of(offsets.iter().copied()));
            if in_time {
                return vec![nanos_per_entry(spent, entries)];
            }
        }
    })
}

fn inputs(load: &Load) -> Vec<(Instant, u64)> {
    let epoch = Instant::now() + GRACE_PER_TASK * load.deadlines.len() as u32;
    let input = |&tick| (epoch + Duration::from_millis(tick), tick);
    load.deadlines.iter().map(input).collect()
}

async fn spawn_all(
    inputs: &[(Instant, u64)],
    expire: impl Fn(u64) + Copy + Send + 'static,
    mut keep: impl FnMut(JoinHandle<()>),
) {
    for batch in inputs.chunks(BATCH) {
        UNARMED.store(batch.len(), Relaxed);
        for &(deadline, value) in batch {
            keep(tokio::spawn(async move {
                UNARMED.fetch_sub(1, Relaxed);
                sleep_until(deadline).await;
                expire(value);
            }));
        }
        // A sleep has no timer until its first poll.
        while UNARMED.load(Relaxed) > 0 {
            yield_now().await;
        }
    }
}

async fn insert_then_cancel(mut load: Load) -> (Vec<f64>, Load) {
    let inputs = inputs(&load);
    let mut tasks = key_slots(inputs.len());

    let started = std::time::Instant::now();
    spawn_all(
        &inputs,
        |value| _ = black_box(value),
        |task| tasks.push(task),
    )
    .await;
    let insert = load.nanos_each(started);

    load.rng.shuffle(&mut tasks);
    let started = std::time::Instant::now();
    while !tasks.is_empty() {
        let batch = tasks.len().saturating_sub(BATCH)..;
        tasks[batch.clone()].iter().for_each(|task| task.abort());
        for task in tasks.drain(batch) {
            assert!(
                task.await.is_err_and(|error| error.is_cancelled()),
                "a sleep ended first"
            );
        }
    }
    (vec![insert, load.nanos_each(started)], load)
}
