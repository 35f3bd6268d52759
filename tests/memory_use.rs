//! Memory follows the peak of live entries, and `compact` gives a burst's memory back.
//!
//! This is a binary of its own because it replaces the global allocator. Counts are per thread.

use std::time::Duration;

use allocation_counter::measure;
use duewheel::delay_queue::Key;
use duewheel::{DelayMap, DelayQueue, SharedDelayMap};
use fastrand::Rng;
use futures::{FutureExt, Stream, StreamExt};
use tokio::runtime::Builder;
use tokio::time::{Instant, advance};

const LIVE: u64 = 1_000;
const CHURN: u64 = 100_000;
/// Generous for `LIVE` entries, yet passed by a leak of four bytes for each step of churn.
const CHURN_BOUND: u64 = 300_000;
const BURST: u64 = 50_000;

trait Container: Default + Stream + Unpin {
    type Handle: Copy;
    fn add(&mut self, id: u64, deadline: Instant) -> Self::Handle;
    fn move_to(&mut self, handle: Self::Handle, deadline: Instant) -> bool;
    fn take_out(&mut self, handle: Self::Handle) -> Option<u64>;
    fn shrink(&mut self);
}

impl Container for DelayQueue<u64> {
    type Handle = Key;
    fn add(&mut self, id: u64, deadline: Instant) -> Key {
        self.insert_at(id, deadline)
    }
    fn move_to(&mut self, key: Key, deadline: Instant) -> bool {
        self.try_reset_at(&key, deadline)
    }
    fn take_out(&mut self, key: Key) -> Option<u64> {
        self.try_remove(&key).map(|expired| expired.into_inner())
    }
    fn shrink(&mut self) {
        self.compact();
    }
}

macro_rules! map_container {
    ($($map:ident),+) => {$(
        impl Container for $map<u64, u64> {
            type Handle = u64;
            fn add(&mut self, id: u64, deadline: Instant) -> u64 {
                let _ = self.insert_at(id, id, deadline);
                id
            }
            fn move_to(&mut self, id: u64, deadline: Instant) -> bool {
                self.reset_at(&id, deadline)
            }
            fn take_out(&mut self, id: u64) -> Option<u64> {
                self.remove(&id)
            }
            fn shrink(&mut self) {
                self.compact();
            }
        }
    )+};
}
map_container!(DelayMap, SharedDelayMap);

macro_rules! test_on_all {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::*;
            #[test]
            fn queue() {
                $test::<DelayQueue<u64>>();
            }
            #[test]
            fn map() {
                $test::<DelayMap<u64, u64>>();
            }
            #[test]
            fn shared() {
                $test::<SharedDelayMap<u64, u64>>();
            }
        }
    )+};
}
test_on_all!(
    cancelled_and_reset_entries_leave_nothing_behind,
    bursts_in_different_slots_reuse_the_same_memory,
    compact_gives_back_a_burst_and_keeps_the_survivors,
);

/// The most heap that `work` holds at once, on paused time.
fn peak_bytes(work: impl Future<Output = ()>) -> u64 {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    measure(|| runtime.block_on(work)).bytes_max
}

fn within_half_an_hour(rng: &mut Rng) -> Instant {
    Instant::now() + Duration::from_millis(rng.u64(60_000..1_800_000))
}

fn cancelled_and_reset_entries_leave_nothing_behind<C: Container>() {
    let now = Instant::now();
    type Deadlines<'a> = &'a dyn Fn(&mut Rng) -> Instant;
    let patterns: [(&str, Deadlines); 3] = [
        ("spread", &within_half_an_hour),
        ("one deadline", &|_| now + Duration::from_secs(600)),
        ("overdue", &|rng| {
            now - Duration::from_millis(rng.u64(1..1_000))
        }),
    ];
    for (pattern, deadline) in patterns {
        let peak = peak_bytes(async {
            let (mut container, mut rng) = (C::default(), Rng::with_seed(1));
            let mut live: Vec<_> = (0..LIVE)
                .map(|id| container.add(id, deadline(&mut rng)))
                .collect();
            for id in LIVE..LIVE + CHURN {
                // The first entry is never touched, so its slot never empties.
                let handle = &mut live[rng.usize(1..LIVE as usize)];
                if id < CHURN / 2 {
                    assert!(container.move_to(*handle, deadline(&mut rng)));
                } else {
                    assert!(container.take_out(*handle).is_some());
                    *handle = container.add(id, deadline(&mut rng));
                }
            }
        });
        assert!(
            peak < CHURN_BOUND,
            "{pattern}: {peak} bytes for {LIVE} entries"
        );
    }
}

fn bursts_in_different_slots_reuse_the_same_memory<C: Container>() {
    let peak_of = |bursts| {
        peak_bytes(async move {
            let mut container = C::default();
            for burst in 1..=bursts {
                let delay = Duration::from_secs(burst * burst);
                for id in 0..LIVE {
                    container.add(
                        burst * LIVE + id,
                        Instant::now() + delay + Duration::from_micros(id),
                    );
                }
                advance(delay + Duration::from_secs(1)).await;
                for _ in 0..LIVE {
                    assert!(container.next().await.is_some());
                }
            }
        })
    };
    let (one, many) = (peak_of(1), peak_of(60));
    assert!(
        many < 2 * one,
        "{one} bytes for one burst, {many} for 60 in turn"
    );
}

fn compact_gives_back_a_burst_and_keeps_the_survivors<C: Container>() {
    // Survivors at the far end of the burst are the hard case: their keys pin their places.
    for survivors in [[0, 1, 2], [0, BURST / 2, BURST - 1]] {
        let (mut container, mut kept) = (C::default(), Vec::new());
        let heap = measure(|| {
            let mut rng = Rng::with_seed(2);
            let handles: Vec<_> = (0..BURST)
                .map(|id| (id, container.add(id, within_half_an_hour(&mut rng))))
                .collect();
            for (id, handle) in handles {
                if survivors.contains(&id) {
                    kept.push(handle);
                } else {
                    assert_eq!(container.take_out(handle), Some(id));
                }
            }
            container.shrink();
        });
        let (held, peak) = (heap.bytes_current, heap.bytes_max as i64);
        assert!(
            held < peak / 20,
            "{held} of {peak} bytes still held for {survivors:?}"
        );
        let found: Vec<_> = kept
            .into_iter()
            .map(|handle| container.take_out(handle))
            .collect();
        assert_eq!(found, survivors.map(Some));
    }
}

#[test]
fn consumers_that_come_and_go_leave_nothing_behind() {
    let peak = peak_bytes(tokio::task::unconstrained(async {
        let map = SharedDelayMap::new();
        map.insert(0, 0, Duration::from_secs(60)).unwrap();
        for _ in 0..20_000 {
            assert!(map.recv().now_or_never().is_none());
            assert!(map.clone().next().now_or_never().is_none());
        }
    }));
    assert!(peak < 50_000, "{peak} bytes for one entry");
}

#[test]
fn compact_never_takes_more_memory() {
    for survivors in [10_000, 20_000, 32_000, 50_000] {
        let mut queue = DelayQueue::new();
        let insert = |id| queue.insert(id, Duration::from_secs(60));
        let keys: Vec<_> = (0..65_000_u64).map(insert).collect();
        for key in &keys[..keys.len() - survivors] {
            queue.remove(key);
        }
        let change = measure(|| queue.compact()).bytes_current;
        assert!(change < 0, "{change} more bytes for {survivors} entries");
    }
}

#[test]
fn no_insert_moves_or_allocates_in_proportion_to_the_entries() {
    let (mut map, mut rng) = (DelayMap::new(), Rng::with_seed(3));
    for step in 0..3_000_u64 {
        // Growing a `Vec` or a hash table counts as allocating all of its new size.
        let allocated = measure(|| {
            for id in 100 * step..100 * (step + 1) {
                map.insert_at(id, id, within_half_an_hour(&mut rng));
            }
        });
        assert!(
            allocated.bytes_total < 500_000,
            "{allocated:?} at step {step}"
        );
    }
}

#[test]
fn large_values_make_no_insert_allocate_much_more_than_one() {
    let mut wheel = duewheel::wheel::Wheel::new();
    for tick in 0..2_100 {
        let allocated = measure(|| _ = wheel.insert(tick, [0_u8; 20_000]));
        assert!(allocated.bytes_total < 150_000, "{allocated:?} at {tick}");
    }
}

#[test]
fn an_entry_takes_at_most_34_bytes_at_every_size() {
    let (mut queue, mut rng, mut held) = (DelayQueue::new(), Rng::with_seed(4), 0);
    while queue.len() < 300_000 {
        let insert = |_| _ = queue.insert_at(0_u64, within_half_an_hour(&mut rng));
        held += measure(|| (0..1_000).for_each(insert)).bytes_current as usize;
        assert!(
            queue.len() < 100_000 || held <= 34 * queue.len(),
            "{held} for {}",
            queue.len()
        );
    }
}

#[test]
fn looking_at_distant_deadlines_does_not_make_nearer_ones_larger() {
    const ENTRIES: usize = 200_000;
    let (mut wheel, mut rng) = (duewheel::wheel::Wheel::new(), Rng::with_seed(5));
    // Looks between edits move one cursor to the first group, and the other to the second.
    for ahead in [1 << 50, 1 << 45] {
        for step in 0..100 {
            wheel.insert(ahead + rng.u64(..1 << 30), 0_u64);
            if step % 3 == 2 {
                wheel.remove(&wheel.peek().unwrap());
            }
        }
    }
    let held = measure(|| (0..ENTRIES as u64).for_each(|at| _ = wheel.insert(at, 0))).bytes_current;
    assert!(held as usize <= 34 * ENTRIES, "{held} bytes");
}

#[test]
fn reserving_before_each_insert_allocates_little_more() {
    let fill = |room| {
        let (mut map, deadline) = (DelayMap::new(), Instant::now() + Duration::from_secs(60));
        let insert = |id: u64| {
            map.reserve(room);
            map.insert_at(id, id, deadline);
        };
        measure(|| (0..50_000).for_each(insert)).bytes_total
    };
    let (reserving, plain) = (fill(1), fill(0));
    assert!(reserving < 3 * plain, "{reserving} and {plain} bytes");
}

#[test]
fn a_reserved_map_hardly_allocates_as_it_fills() {
    for entries in [1_000, 7_000, 50_000_u64] {
        let fill = |mut map: DelayMap<u64, u64>| {
            let deadline = Instant::now() + Duration::from_secs(60);
            measure(|| (0..entries).for_each(|id| _ = map.insert_at(id, id, deadline))).bytes_total
        };
        let (reserved, plain) = (
            fill(DelayMap::with_capacity(entries as usize)),
            fill(DelayMap::new()),
        );
        assert!(
            reserved < plain / 10,
            "{reserved} and {plain} bytes for {entries}"
        );
    }
}

#[test]
fn a_queue_with_a_few_entries_stays_under_a_kilobyte() {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let mut queue = DelayQueue::new();
    let heap = measure(|| {
        for id in 0..100_u64 {
            let keys = [1, 60, 3_600].map(|secs| queue.insert(id, Duration::from_secs(secs)));
            assert!(queue.next().now_or_never().is_none());
            for key in keys {
                queue.remove(&key);
            }
        }
    });
    let bytes = heap.bytes_current as usize + size_of_val(&queue);
    assert!(bytes < 1_024, "{bytes} bytes");
}

mod task_store {
    use duewheel::tasks::{Options, State, Store, Task, TaskQueue};
    use tokio::time::timeout;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Checks that all but a tenth of the most heap that `work` held has come back.
    fn assert_gives_back<K>(work: impl AsyncFnOnce(&Store) -> K) {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let store = runtime.block_on(Store::open("memory:")).unwrap();
        let mut kept = None;
        let heap = measure(|| kept = Some(runtime.block_on(work(&store))));
        let (held, peak) = (heap.bytes_current, heap.bytes_max as i64);
        assert!(held < peak / 10, "{held} of {peak} bytes are still held");
    }

    async fn open(store: &Store, name: &str) -> TaskQueue<u64> {
        let options = Options::default().remember_done(MINUTE);
        store.queue(name, options).await.unwrap()
    }

    async fn add(queue: &TaskQueue<u64>, count: u64) {
        let tasks = (0..count).map(|id| Task::new(id.to_string(), id));
        queue.add_all(tasks).await.unwrap();
    }

    async fn run_all(queue: &TaskQueue<u64>) {
        while let Some(lease) = queue.claim().await.unwrap() {
            lease.ack().await.unwrap();
        }
    }

    #[test]
    fn forgotten_tasks_give_their_memory_back() {
        assert_gives_back(async |store| {
            let queue = open(store, "orders").await;
            add(&queue, 20_000).await;
            // At the far end of the burst, where it pins the most.
            let survivor = Task::new("survivor", 0).after(60 * MINUTE);
            queue.add(survivor).await.unwrap();
            run_all(&queue).await;
            advance(2 * MINUTE).await;
            assert_eq!(queue.counts().await.unwrap().done, 0);
            advance(60 * MINUTE).await;
            assert_eq!(queue.claim().await.unwrap().unwrap().id(), "survivor");
            queue
        });
    }

    #[test]
    fn abandoned_queues_are_freed_while_another_queue_idles() {
        assert_gives_back(async |store| {
            for tenant in 0..2_000 {
                let queue = open(store, &tenant.to_string()).await;
                add(&queue, tenant % 3).await;
                run_all(&queue).await;
            }
            advance(2 * MINUTE).await;
            let mut consumer = open(store, "idle").await.consumer();
            assert!(timeout(MINUTE, consumer.next()).await.is_err());
        });
    }

    #[tokio::test(start_paused = true)]
    async fn a_queue_with_a_record_or_a_handle_is_not_freed() {
        let store = Store::open("memory:").await.unwrap();
        add(&open(&store, "stored").await, 1).await;
        let mut consumer = open(&store, "held").await.consumer();
        assert!(timeout(MINUTE, consumer.next()).await.is_err());
        open(&store, "other").await.counts().await.unwrap();

        assert_eq!(open(&store, "stored").await.counts().await.unwrap().due, 1);
        add(&open(&store, "held").await, 1).await;
        assert!(timeout(MINUTE, consumer.next()).await.is_ok());
    }

    #[tokio::test]
    async fn a_cursor_outlives_the_return_of_memory() {
        let queue = open(&Store::open("memory:").await.unwrap(), "orders").await;
        add(&queue, 2_000).await;
        let first = queue.list(State::Due, None, 1_000).await.unwrap();
        for id in (0..2_000).filter(|id| id % 100 != 0) {
            queue.remove(&id.to_string()).await.unwrap();
        }
        let rest = queue.list(State::Due, first.next.as_deref(), 1_000).await;
        let ids = rest.unwrap().tasks.into_iter().map(|task| task.id);
        assert!(ids.eq((1_000..2_000).step_by(100).map(|id| id.to_string())));
    }
}
