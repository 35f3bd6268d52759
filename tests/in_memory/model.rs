//! Seeded random use, compared with a `BTreeMap` after every step.

use std::collections::{BTreeMap, HashMap};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::unconstrained;
use tokio::time::{Instant, advance};
use tokio_test::task::{self, Spawn};

use crate::kinds::{Id, Item, Owned, Timers};
use crate::support::{TICK, years};

test_on_all!(the_stream_matches_the_model);
test_on_owned!(peek_pop_iter_and_clear_match_the_model);

/// Entries by deadline and then by order of insert.
#[derive(Default)]
struct Model {
    order: BTreeMap<(Instant, u64), Id>,
    places: HashMap<Id, (Instant, u64)>,
    inserts: u64,
}

impl Model {
    fn insert(&mut self, id: Id, deadline: Instant) {
        self.remove(id);
        self.inserts += 1;
        self.order.insert((deadline, self.inserts), id);
        self.places.insert(id, (deadline, self.inserts));
    }

    fn remove(&mut self, id: Id) -> Option<Id> {
        self.order.remove(&self.places.remove(&id)?)
    }

    fn deadline_of(&self, id: Id) -> Option<Instant> {
        self.places.get(&id).map(|place| place.0)
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        self.order
            .iter()
            .map(|(&(deadline, _), &id)| Item { id, deadline })
    }

    fn pop_due(&mut self) -> Option<Item> {
        let item = self
            .items()
            .next()
            .filter(|item| item.deadline <= Instant::now())?;
        self.remove(item.id);
        Some(item)
    }
}

struct Run<T> {
    timers: Spawn<T>,
    model: Model,
    rng: Rng,
    ids: Id,
    /// Whether the last poll returned `Pending`, so that the consumer is owed a wake-up.
    parked: bool,
}

impl<T: Timers> Run<T> {
    /// Up to `2^max_bits` nanoseconds, with every order of magnitude equally likely.
    fn span(&mut self, max_bits: u32) -> Duration {
        let bits = self.rng.u32(..=max_bits);
        Duration::from_nanos(self.rng.u64(..1 << bits))
    }

    fn deadline(&mut self) -> Instant {
        let now = Instant::now();
        let other = self.model.deadline_of(self.rng.u32(..self.ids));
        match (self.rng.u8(..8), other) {
            (0 | 1, Some(tie)) => tie,
            (2, _) => now - self.span(61),
            (3, _) => now + self.span(61),
            _ => now + self.span(40),
        }
    }

    fn add(&mut self, id: Id, deadline: Instant) {
        self.timers.add_at(id, deadline);
        self.model.insert(id, deadline);
    }

    fn add_never(&mut self, id: Id) {
        self.timers.add(id, Duration::MAX);
        let never = self.timers.deadline_of(id).unwrap();
        assert!(never > Instant::now() + years(150));
        self.model.insert(id, never);
    }

    fn add_crowd(&mut self) {
        let start = Instant::now() + self.span(36);
        for id in 0..self.rng.u32(..self.ids) {
            let deadline = start + self.span(24);
            self.add(id, deadline);
        }
    }

    fn reset(&mut self, id: Id) {
        let deadline = self.deadline();
        let present = self.model.remove(id).is_some();
        assert_eq!(self.timers.move_to(id, deadline), present);
        if present {
            self.model.insert(id, deadline);
        }
    }

    /// Polls for as long as the stream wakes itself, as it does while it sorts a crowd.
    fn settle(&mut self) -> Poll<Option<Item>> {
        for _ in 0..10_000 {
            let polled = self.timers.poll_next();
            if polled.is_ready() || !self.timers.is_woken() {
                return polled.map(|item| item.map(Into::into));
            }
        }
        panic!("the stream keeps waking itself");
    }

    fn consume(&mut self) {
        for _ in 0..self.rng.u8(1..12) {
            let polled = self.settle();
            self.parked = polled.is_pending();
            match self.model.pop_due() {
                Some(item) => assert_eq!(polled, Poll::Ready(Some(item))),
                None if self.parked => break,
                None => assert_eq!((polled, self.model.order.len()), (Poll::Ready(None), 0)),
            }
        }
    }

    async fn step(&mut self) {
        let id = self.rng.u32(..self.ids);
        match self.rng.u16(..1_000) {
            0 => {
                let model = std::mem::take(&mut self.model);
                assert_eq!(self.timers.take_all(), model.items().collect::<Vec<_>>());
            }
            1..4 => self.add_crowd(),
            4..10 => self.timers.shrink(),
            10..20 => self.add_never(id),
            20..350 => {
                let deadline = self.deadline();
                self.add(id, deadline);
            }
            350..550 => self.reset(id),
            550..700 => assert_eq!(self.timers.take_out(id), self.model.remove(id)),
            700..704 => advance(self.span(54)).await,
            704..820 => advance(self.span(38)).await,
            _ => self.consume(),
        }
        assert_eq!(self.timers.size(), self.model.order.len());
        assert_eq!(self.timers.deadline_of(id), self.model.deadline_of(id));
        let first = self.model.items().next();
        if self.parked && first.is_some_and(|item| item.deadline + TICK <= Instant::now()) {
            assert!(
                self.timers.is_woken(),
                "the consumer sleeps through {first:?}"
            );
        }
    }
}

async fn compare<T: Timers>(timers: T, seeds: std::ops::Range<u64>, also: fn(&mut Run<T>)) {
    let mut run = Run {
        timers: task::spawn(timers),
        model: Model::default(),
        rng: Rng::with_seed(0),
        ids: 1,
        parked: false,
    };
    for (seed, ids) in seeds.zip([3, 40, 1_500].into_iter().cycle()) {
        println!("seed {seed}, {ids} ids");
        (run.rng, run.ids, run.model) = (Rng::with_seed(seed), ids, Model::default());
        run.timers.take_all();
        for _ in 0..3_000 {
            // Polls by hand would otherwise use up the budget of the test's own task.
            unconstrained(run.step()).await;
            also(&mut run);
        }
    }
}

async fn the_stream_matches_the_model(timers: impl Timers) {
    compare(timers, 0..12, |_| ()).await;
}

async fn peek_pop_iter_and_clear_match_the_model(timers: impl Owned) {
    compare(timers, 12..21, |run| {
        assert_eq!(run.timers.first(), run.model.items().next());
        match run.rng.u16(..1_000) {
            0 => {
                run.timers.empty();
                run.model = Model::default();
            }
            1..10 => {
                let mut items = run.timers.items();
                items.sort_by_key(|item| run.model.places[&item.id]);
                assert_eq!(items, run.model.items().collect::<Vec<_>>());
            }
            10..200 => assert_eq!(run.timers.pop(), run.model.pop_due()),
            _ => {}
        }
    })
    .await;
}
