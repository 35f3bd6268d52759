//! A full cache, which edits entries and looks at the front while nothing is due, beside a `BTreeMap`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use duewheel::DelayQueue;
use fastrand::Rng;
use tokio::time::Instant;

use crate::report::{Report, time};
use crate::sample::{SEED, cli_name, rerun, take_turns};
use crate::workloads::{distant_deadlines, nanos_per_entry};

/// Entries are numbered, and `keys[number]` names each.
trait Cache: Default {
    type Key: Copy;
    fn insert(&mut self, number: usize, deadline: Instant) -> Self::Key;
    fn remove(&mut self, key: &Self::Key);
    fn reset(&mut self, key: &mut Self::Key, deadline: Instant);
    fn first(&self) -> usize;
    /// Gives the entry's number.
    fn evict(&mut self) -> usize;
}

impl Cache for DelayQueue<usize> {
    type Key = duewheel::delay_queue::Key;

    fn insert(&mut self, number: usize, deadline: Instant) -> Self::Key {
        self.insert_at(number, deadline)
    }

    fn remove(&mut self, key: &Self::Key) {
        DelayQueue::remove(self, key);
    }

    fn reset(&mut self, key: &mut Self::Key, deadline: Instant) {
        self.reset_at(key, deadline);
    }

    fn first(&self) -> usize {
        *self
            .peek()
            .and_then(|key| self.get(&key))
            .expect("an entry")
    }

    fn evict(&mut self) -> usize {
        let key = self.peek().expect("an entry");
        DelayQueue::remove(self, &key).into_inner()
    }
}

/// Keyed by deadline and order of arrival, so that it gives the same order.
#[derive(Default)]
struct Tree {
    entries: BTreeMap<(Instant, u64), usize>,
    arrivals: u64,
}

impl Cache for Tree {
    type Key = (Instant, u64);

    fn insert(&mut self, number: usize, deadline: Instant) -> Self::Key {
        self.arrivals += 1;
        self.entries.insert((deadline, self.arrivals), number);
        (deadline, self.arrivals)
    }

    fn remove(&mut self, key: &Self::Key) {
        self.entries.remove(key).expect("an entry");
    }

    fn reset(&mut self, key: &mut Self::Key, deadline: Instant) {
        let number = self.entries.remove(key).expect("an entry");
        *key = self.insert(number, deadline);
    }

    fn first(&self) -> usize {
        *self.entries.first_key_value().expect("an entry").1
    }

    fn evict(&mut self) -> usize {
        self.entries.pop_first().expect("an entry").1
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Mix {
    Evict,
    ResetFirst,
    ReplaceAny,
    Waves,
}

impl Mix {
    fn label(self) -> &'static str {
        match self {
            Self::Evict => "`peek`, remove that entry, insert another",
            Self::ResetFirst => "`peek`, reset that entry",
            Self::ReplaceAny => "Remove any entry, insert another, `peek`",
            Self::Waves => "Evict a quarter of the entries, insert as many, repeat",
        }
    }

    /// Gives the time of a step, and a checksum of the entries that were at the front.
    fn run<C: Cache>(self, entries: usize) -> [f64; 2] {
        let (mut cache, mut rng) = (C::default(), Rng::with_seed(SEED));
        let deadlines = distant_deadlines(3 * entries, &mut rng);
        let (first, later) = deadlines.split_at(entries);
        let fill = |(number, &deadline)| cache.insert(number, deadline);
        let mut keys: Vec<_> = first.iter().enumerate().map(fill).collect();
        let (mut evicted, mut checksum) = (Vec::with_capacity(entries), 0_u32);

        let started = Instant::now();
        for (step, &deadline) in later.iter().enumerate() {
            let front = match self {
                Self::Evict => {
                    let number = cache.evict();
                    cache.insert(number, deadline);
                    number
                }
                Self::ResetFirst => {
                    let number = cache.first();
                    cache.reset(&mut keys[number], deadline);
                    number
                }
                Self::ReplaceAny => {
                    let number = rng.usize(..entries);
                    cache.remove(&keys[number]);
                    keys[number] = cache.insert(number, deadline);
                    cache.first()
                }
                Self::Waves => {
                    if step % entries.div_ceil(4) == 0 {
                        evicted.extend((0..entries.div_ceil(4)).map(|_| cache.evict()));
                    }
                    let number = evicted.pop().expect("an evicted entry");
                    cache.insert(number, deadline);
                    number
                }
            };
            checksum = checksum.wrapping_mul(31).wrapping_add(front as u32);
        }
        [
            nanos_per_entry(started.elapsed(), later.len()),
            checksum.into(),
        ]
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Design {
    Duewheel,
    Tree,
}

#[derive(clap::Args)]
pub struct Sample {
    mix: Mix,
    design: Design,
    #[arg(default_value = "1000000")]
    entries: usize,
}

impl Sample {
    pub fn run(self) -> Result<()> {
        let [step, checksum] = match self.design {
            Design::Duewheel => self.mix.run::<DelayQueue<usize>>(self.entries),
            Design::Tree => self.mix.run::<Tree>(self.entries),
        };
        println!("{step} {checksum}");
        Ok(())
    }
}

pub fn report(report: &Report) -> Result<()> {
    let (entries, mut rows) = (report.entries(), Vec::new());
    for &mix in Mix::value_variants() {
        let sample = |design| {
            rerun([
                "cache-sample",
                &cli_name(mix),
                &cli_name(design),
                &entries.to_string(),
            ])
        };
        let figures = take_turns(Design::value_variants(), entries, report.samples(), sample)?;
        let (ours, theirs) = (&figures[0], &figures[1]);
        ensure!(
            ours[1] == theirs[1],
            "the two had different entries at the front"
        );
        let ratio = format!("{:.1}x", theirs[0] / ours[0]);
        rows.push(vec![
            mix.label().to_owned(),
            time(ours[0]),
            time(theirs[0]),
            ratio,
        ]);
    }
    report.table(
        "caches",
        &["Each step", "duewheel", "`BTreeMap`", "Ratio"],
        &rows,
    )
}
