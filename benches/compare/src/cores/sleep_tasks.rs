//! One spawned `sleep` per item. It reads the real clock, so its expiry cannot be timed alike.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use stats_alloc::Region;
use tokio::task::yield_now;
use tokio::time::sleep_until;

use super::workloads::{Load, held, key_slots};
use crate::sample::ALLOCATOR;

/// Yielding this often finds each task still in the cache, and keeps the run queue short.
const BATCH: usize = 32;

static ARMED: AtomicUsize = AtomicUsize::new(0);

pub fn round(load: Load) -> Vec<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime
        .expect("a runtime with only a timer needs nothing")
        .block_on(insert_then_cancel(load))
}

async fn insert_then_cancel(mut load: Load) -> Vec<f64> {
    let epoch = tokio::time::Instant::now();
    let input = |&tick| (epoch + Duration::from_millis(tick), tick);
    let inputs: Vec<_> = load.deadlines.iter().map(input).collect();
    let mut tasks = key_slots(inputs.len());
    ARMED.store(0, Relaxed);
    let region = Region::new(ALLOCATOR);

    let started = Instant::now();
    for batch in inputs.chunks(BATCH) {
        tasks.extend(batch.iter().map(|&(deadline, value)| {
            tokio::spawn(async move {
                ARMED.fetch_add(1, Relaxed);
                sleep_until(deadline).await;
                black_box(value)
            })
        }));
        // A sleep has no timer until its first poll.
        while ARMED.load(Relaxed) < tasks.len() {
            yield_now().await;
        }
    }
    let insert = load.nanos_each(started);
    let heap = load.bytes_each(held(&region));

    load.rng.shuffle(&mut tasks);
    let started = Instant::now();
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
    vec![insert, load.nanos_each(started), heap]
}
