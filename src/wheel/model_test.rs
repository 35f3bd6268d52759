//! Random operations on a wheel and on a `BTreeMap`, with every invariant checked along the way.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::blocks::BLOCK;
use super::levels::Levels;
use super::{Key, NotYet, Wheel, WorkBudget};

/// Deadline, then order of arrival.
type Rank = (u64, u64);

/// Counts the hard cases that the random runs hit, so that the test fails if they stop hitting one.
#[derive(Debug, Default)]
struct Coverage {
    edits_in_mid_cascade: u32,
    compactions_in_mid_cascade: u32,
    edits_beside_a_run: u32,
    runs_cascaded: u32,
    compactions_with_a_run: u32,
    with_two_runs: u32,
    with_records_to_erase: u32,
    cascades_ahead_of_time: u32,
    with_entries_in_all_three_places: u32,
    peeks_that_ran_out_of_budget: u32,
    ties: u32,
    first_ticks: u32,
    last_ticks: u32,
}

struct Run<'a> {
    rng: Rng,
    wheel: Wheel<u64>,
    model: BTreeMap<Rank, (Key, u64)>,
    stale_keys: Vec<Key>,
    now: u64,
    /// Most deadlines fall within two to the power of this many ticks from now.
    spread_bits: u32,
    arrivals: u64,
    coverage: &'a mut Coverage,
}

impl<'a> Run<'a> {
    fn new(seed: u64, coverage: &'a mut Coverage) -> Self {
        let mut rng = Rng::with_seed(seed);
        let starts = [0, 63, (1 << 36) - 9, (1 << 63) - 1, u64::MAX - 100_000];
        let now = starts[seed as usize % starts.len()];
        let mut wheel = Wheel::starting_at(if rng.bool() { now } else { 0 });
        wheel.slab.skip_to_last_stamps(rng.u32(1..2_000));
        Self {
            spread_bits: [3, 8, 14, 20, 33, 62][rng.usize(..6)],
            rng,
            wheel,
            model: BTreeMap::new(),
            stale_keys: Vec::new(),
            now,
            arrivals: 0,
            coverage,
        }
    }

    fn offset(&mut self) -> u64 {
        self.rng.u64(..1 << self.spread_bits)
    }

    fn any_rank(&mut self) -> Option<Rank> {
        // Half of the edits go to the front, where the sorting and cascading happen.
        let within = if self.rng.bool() { 4 } else { usize::MAX };
        let within = self.model.len().clamp(1, within);
        self.model.keys().nth(self.rng.usize(..within)).copied()
    }

    fn any_deadline(&mut self) -> u64 {
        match self.rng.u8(..20) {
            0 => self.rng.u64(..2),
            1 => u64::MAX - self.rng.u64(..2),
            2 => self.rng.u64(..),
            3..=4 => self.now.saturating_sub(self.offset()),
            5..=9 => self.any_rank().map_or(self.now, |rank| rank.0),
            _ => self.now.saturating_add(self.offset()),
        }
    }

    fn rank(&mut self, deadline: u64) -> Rank {
        self.arrivals += 1;
        (deadline, self.arrivals)
    }

    fn insert(&mut self, deadline: u64) {
        let (rank, value) = (self.rank(deadline), self.rng.u64(..));
        let key = self.wheel.insert(deadline, value);
        self.model.insert(rank, (key, value));
    }

    fn insert_burst(&mut self, count: usize) {
        let start = self.now.saturating_add(self.offset());
        let narrowing = self.rng.u32(..=self.spread_bits.min(12));
        for _ in 0..count {
            let deadline = start.saturating_add(self.offset() >> narrowing);
            self.insert(deadline);
        }
    }

    fn reset(&mut self, rank: Rank, deadline: u64) {
        let (key, value) = self.model.remove(&rank).unwrap();
        assert_eq!(self.wheel.deadline(&key), Some(rank.0));
        assert!(self.wheel.reset(&key, deadline));
        let rank = self.rank(deadline);
        self.model.insert(rank, (key, value));
    }

    fn remove(&mut self, rank: Rank) {
        let (key, value) = self.model.remove(&rank).unwrap();
        assert_eq!(self.wheel.remove(&key), Some(value));
        self.stale_keys.push(key);
    }

    /// Returns whether another step at the same time could do more.
    fn step(&mut self, budget: WorkBudget) -> bool {
        let first = self.model.keys().next().map(|rank| rank.0);
        let last_reading = self.now * self.rng.u64(..2);
        match self
            .wheel
            .step_by_clock(last_reading, || self.now, &mut { budget })
        {
            Ok(due) => {
                let (rank, (key, value)) = self.model.pop_first().unwrap();
                assert_eq!((due.deadline, due.key, due.value), (rank.0, key, value));
                assert!(due.deadline <= self.now);
                self.stale_keys.push(key);
                let next = self.model.keys().next();
                self.coverage.ties += u32::from(next.is_some_and(|next| next.0 == rank.0));
                self.coverage.first_ticks += u32::from(rank.0 == 0);
                self.coverage.last_ticks += u32::from(rank.0 == u64::MAX);
                return true;
            }
            Err(NotYet::Busy) => {
                assert_ne!(budget.max_moves, usize::MAX);
                self.coverage.cascades_ahead_of_time += u32::from(first > Some(self.now));
                return true;
            }
            Err(NotYet::Until(tick)) => assert!(self.now < tick && Some(tick) <= first),
            Err(NotYet::Empty) => assert_eq!(first, None),
        }
        false
    }

    /// An operation of its own, since it can sort and move the cursor.
    fn peek(&mut self, budget: WorkBudget) {
        let first = self.model.first_key_value();
        match self.wheel.first(budget) {
            Err(NotYet::Busy) => self.coverage.peeks_that_ran_out_of_budget += 1,
            found => {
                assert_eq!(found, first.map(|(_, entry)| entry.0).ok_or(NotYet::Empty));
                assert_eq!(self.wheel.next_deadline(), first.map(|(rank, _)| rank.0));
            }
        }
    }

    /// How many sets of levels have entries in their run.
    fn runs(&mut self) -> u32 {
        let (slab, order) = self.wheel.parts();
        let has_run = |levels: &&Levels| levels.run.indices(slab).next().is_some();
        order.levels().filter(has_run).count() as u32
    }

    fn operate(&mut self) {
        let mid_cascade = u32::from(self.wheel.parts().1.levels().any(Levels::is_cascading));
        let runs = self.runs();
        self.coverage.with_two_runs += runs / 2;
        let is_erasing = (self.wheel.parts().1.levels()).any(Levels::has_records_to_erase);
        self.coverage.with_records_to_erase += u32::from(is_erasing);
        let slow = WorkBudget {
            max_moves: self.rng.usize(1..100),
            lead_ticks_per_entry: 1 << 20,
            lead_ticks: 1,
        };
        match (self.rng.u32(..400), self.any_rank()) {
            (0, _) => {
                self.wheel.clear();
                let cleared = std::mem::take(&mut self.model);
                self.stale_keys
                    .extend(cleared.values().map(|entry| entry.0));
            }
            (1..=8, _) => {
                let before = self.wheel.capacity();
                self.wheel.compact();
                assert!(self.wheel.capacity() <= before.min(self.wheel.len() * 5));
                self.coverage.compactions_in_mid_cascade += mid_cascade;
                self.coverage.compactions_with_a_run += runs;
            }
            (9..=11, _) => self.wheel.shrink_to_fit(),
            (12..=17, _) if self.model.len() < 500 => {
                let count = [100, 1_200, 2_400, 4_500][self.rng.usize(..4)];
                self.insert_burst(count);
            }
            (18..=20, _) => while self.step(WorkBudget::UNLIMITED) {},
            (21, _) => self.now = self.any_deadline(),
            (22..=40, _) => self.now = self.now.saturating_add(self.offset() / 8),
            (41..=50, Some(rank)) if rank.0 < u64::MAX - 1 => self.now = rank.0,
            (51..=110, Some(rank)) => {
                let deadline = self.any_deadline();
                self.reset(rank, deadline);
                self.coverage.edits_in_mid_cascade += mid_cascade;
                self.coverage.edits_beside_a_run += runs;
            }
            (111..=170, Some(rank)) => {
                self.remove(rank);
                self.coverage.edits_in_mid_cascade += mid_cascade;
                self.coverage.edits_beside_a_run += runs;
            }
            (171..=250, _) => {
                let deadline = self.any_deadline();
                self.insert(deadline);
                self.coverage.runs_cascaded += u32::from(self.runs() < runs);
            }
            (251..=255, _) => self.peek(WorkBudget::UNLIMITED),
            (256..=285, _) => self.peek(slow),
            (286..=300, Some(_)) => match self.wheel.pop_first(slow) {
                Ok(first) => {
                    assert_eq!((first.key, first.value), self.model.pop_first().unwrap().1)
                }
                Err(not_yet) => assert_eq!(not_yet, NotYet::Busy),
            },
            _ => _ = self.step(slow),
        }
    }

    fn check(&mut self) {
        let wheel = &mut self.wheel;
        let (slab, order) = wheel.parts();
        slab.check();
        let counts = order.check(slab);
        self.coverage.with_entries_in_all_three_places += u32::from(!counts.contains(&0));
        assert_eq!(counts.iter().sum::<usize>(), self.model.len());
        assert_eq!(wheel.len(), self.model.len());
        if let Some(stale) = self.rng.choice(&self.stale_keys) {
            assert_eq!(wheel.get(stale), None);
            assert_eq!(wheel.remove(stale), None);
            assert!(!wheel.reset(stale, 0));
        }
    }

    fn finish(mut self) {
        assert_eq!(self.wheel.iter().count(), self.model.len());
        for (key, deadline, value) in self.wheel.iter() {
            assert_eq!(self.wheel.get(&key), Some(value));
            assert_eq!(self.wheel.deadline(&key), Some(deadline));
        }
        self.now = u64::MAX;
        while self.step(WorkBudget::UNLIMITED) {}
        self.check();
    }
}

/// `DUEWHEEL_SEEDS=5000 cargo test --release --lib` searches further.
#[test]
fn random_operations_match_a_btree_map() {
    let seeds = std::env::var("DUEWHEEL_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    let mut coverage = Coverage::default();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run::new(seed, &mut coverage);
        for _ in 0..500 {
            run.operate();
            // A check erases the pending records, so some operations must follow each other without one.
            if run.rng.bool() {
                run.check();
            }
        }
        run.finish();
    }
    let counts = [
        coverage.edits_in_mid_cascade,
        coverage.compactions_in_mid_cascade,
        coverage.edits_beside_a_run,
        coverage.runs_cascaded,
        coverage.compactions_with_a_run,
        coverage.with_two_runs,
        coverage.with_records_to_erase,
        coverage.cascades_ahead_of_time,
        coverage.with_entries_in_all_three_places,
        coverage.peeks_that_ran_out_of_budget,
        coverage.ties,
        coverage.first_ticks,
        coverage.last_ticks,
    ];
    assert!(counts.iter().all(|&count| count >= 5), "{coverage:?}");
}

#[test]
fn one_live_entry_in_each_block_keeps_the_pool_small_and_the_order_exact() {
    let mut coverage = Coverage::default();
    let mut run = Run::new(0, &mut coverage);
    for round in 0..1_500 {
        for offset in 0..BLOCK {
            let deadline = 1_000_000 + run.rng.u64(..50);
            run.insert(deadline);
            if offset != round % BLOCK {
                run.remove((deadline, run.arrivals));
            }
        }
        run.check();
    }
    // Without merging there would be a block for each of the 1,500 live entries.
    let mut levels = run.wheel.parts().1.levels();
    assert!(levels.all(|levels| levels.blocks.len() < 200));
    drop(levels);
    run.finish();
}

#[test]
fn a_step_moves_a_bounded_number_of_entries() {
    let mut coverage = Coverage::default();
    let mut run = Run::new(0, &mut coverage);
    for deadline in (0..20_000).rev() {
        run.insert((1 << 30) + deadline);
    }
    run.now = u64::MAX;
    let budget = WorkBudget {
        max_moves: 1_000,
        ..WorkBudget::UNLIMITED
    };
    let positions = |wheel: &Wheel<u64>| -> Vec<u32> {
        wheel
            .slab
            .iter()
            .map(|(_, entry)| entry.position())
            .collect()
    };
    let mut busy_steps = 0;
    while run.wheel.len() == 20_000 {
        let before = positions(&run.wheel);
        if run.wheel.step(run.now, budget) == Err(NotYet::Busy) {
            let after = positions(&run.wheel);
            let moved = before.iter().zip(after).filter(|(a, b)| *a != b).count();
            assert!(moved <= 1_000 + BLOCK as usize, "{moved}");
            busy_steps += 1;
        }
    }
    assert!(busy_steps >= 19);
}

#[test]
fn looking_at_entries_that_are_never_due_leaves_the_cursor_alone() {
    let mut wheel = Wheel::new();
    let keys: Vec<_> = (0..5_000).map(|_| wheel.insert(u64::MAX, ())).collect();
    for key in &keys[..100] {
        assert_eq!(wheel.peek().as_ref(), Some(key));
        wheel.remove(key);
    }
    assert!(wheel.parts().1.levels().all(|levels| levels.cursor() == 0));
    let budget = WorkBudget {
        lead_ticks: 1,
        ..WorkBudget::UNLIMITED
    };
    assert_eq!(wheel.step(1, budget), Err(NotYet::Until(u64::MAX)));
}
