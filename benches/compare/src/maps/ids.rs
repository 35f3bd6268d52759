//! Touching and cancelling by `String` id, beside a `HashMap` that keeps no order.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use duewheel::{Cancel, DelayMap};
use fastrand::Rng;
use tokio::time::Instant;

use crate::sample::SEED;
use crate::tally::Tally;
use crate::workloads::nanos_per_entry;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

trait Ids {
    fn insert(&mut self, id: String, value: u64);
    fn touch(&mut self, id: &str) -> bool;
    fn cancel(&mut self, id: &str) -> Option<u64>;
}

impl Ids for DelayMap<String, u64> {
    fn insert(&mut self, id: String, value: u64) {
        self.insert(id, value, TIMEOUT);
    }

    fn touch(&mut self, id: &str) -> bool {
        self.touch(id, TIMEOUT)
    }

    fn cancel(&mut self, id: &str) -> Option<u64> {
        match self.cancel(id) {
            Cancel::Cancelled(value) => Some(value),
            Cancel::TooLate | Cancel::NotFound => None,
        }
    }
}

impl Ids for HashMap<String, (Instant, u64)> {
    fn insert(&mut self, id: String, value: u64) {
        self.insert(id, (Instant::now() + TIMEOUT, value));
    }

    fn touch(&mut self, id: &str) -> bool {
        let now = Instant::now();
        let entry = self.get_mut(id).filter(|entry| entry.0 > now);
        entry.map(|entry| entry.0 = now + TIMEOUT).is_some()
    }

    fn cancel(&mut self, id: &str) -> Option<u64> {
        let now = Instant::now();
        Some(self.remove(id).filter(|entry| entry.0 > now)?.1)
    }
}

/// The nanoseconds of an insert, a touch and a cancel. Each id gets one of each.
fn run(mut map: impl Ids, entries: usize) -> [f64; 3] {
    let mut rng = Rng::with_seed(SEED);
    let mut numbers: Vec<_> = (0..entries as u64).collect();
    let [inserted, touched, cancelled] = [(); 3].map(|()| {
        rng.shuffle(&mut numbers);
        Vec::from_iter(numbers.iter().map(|number| format!("order-{number:010}")))
    });

    let started = Instant::now();
    for (id, value) in inserted.into_iter().zip(0..) {
        map.insert(id, value);
    }
    let insert = started.elapsed();

    let started = Instant::now();
    assert!(touched.iter().all(|id| map.touch(id)));
    let touch = started.elapsed();

    let started = Instant::now();
    let values = Tally::of(cancelled.iter().filter_map(|id| map.cancel(id)));
    let cancel = started.elapsed();

    assert_eq!(values, Tally::of(0..entries as u64));
    [insert, touch, cancel].map(|time| nanos_per_entry(time, entries))
}

#[derive(Clone, Copy, ValueEnum)]
enum Map {
    Delay,
    Floor,
}

#[derive(clap::Args)]
pub struct Sample {
    map: Map,
    #[arg(default_value = "1000000")]
    entries: usize,
}

impl Sample {
    pub fn run(self) -> Result<()> {
        let [insert, touch, cancel] = match self.map {
            Map::Delay => run(DelayMap::new(), self.entries),
            // Growing would hash every id again.
            Map::Floor => run(HashMap::with_capacity(self.entries), self.entries),
        };
        println!("{insert} {touch} {cancel}");
        Ok(())
    }
}
