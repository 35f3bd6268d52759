//! What a queue allocates while it works, and what it keeps once empty.

use std::time::Duration;

use fastrand::Rng;
use stats_alloc::Region;
use tokio::time::Instant;

use super::nanos;
use super::tally::Tally;
use crate::queue::Queue;
use crate::sample::ALLOCATOR;

const WARM_UP_ROUNDS: usize = 10;
const COUNTED_ROUNDS: usize = 10;
const SPAN: Duration = Duration::from_millis(50);

/// Allocations and reallocations per million items, in a queue that has done the same work before.
pub async fn allocations<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let (mut queue, mut keys) = (Q::default(), Vec::new());
    let mut region = Region::new(ALLOCATOR);
    for round in 0..WARM_UP_ROUNDS + COUNTED_ROUNDS {
        if round == WARM_UP_ROUNDS {
            region.reset();
        }
        fill_and_empty(&mut queue, &mut keys, entries, rng).await;
    }
    let change = region.change();
    (change.allocations + change.reallocations) as f64 * 1e6 / (COUNTED_ROUNDS * entries) as f64
}

/// Bytes of an empty queue: new, after one entry, after `entries`, and shrunk after `entries`.
pub async fn empty<Q: Queue>(entries: usize, rng: &mut Rng) -> Vec<f64> {
    let mut sizes = vec![footprint(Q::default())];
    for (entries, shrink) in [(1, false), (entries, false), (entries, true)] {
        let mut queue = Q::default();
        fill_and_empty(&mut queue, &mut Vec::new(), entries, rng).await;
        if shrink {
            queue.shrink_to_fit();
        }
        sizes.push(footprint(queue));
    }
    sizes
}

/// Counts what a drop frees, which leaves out whatever the runtime allocated meanwhile.
fn footprint<Q: Queue>(queue: Q) -> f64 {
    let region = Region::new(ALLOCATOR);
    drop(queue);
    (size_of::<Q>() + region.change().bytes_deallocated) as f64
}

/// Inserts the entries, resets them all, removes half and awaits the rest.
async fn fill_and_empty<Q: Queue>(
    queue: &mut Q,
    keys: &mut Vec<Q::Key>,
    entries: usize,
    rng: &mut Rng,
) {
    let epoch = Instant::now();
    let mut deadline = || Instant::now() + Duration::from_nanos(rng.u64(..nanos(SPAN)));
    keys.clear();
    keys.extend((0..entries).map(|_| queue.insert_at(0, deadline())));
    for key in keys.iter() {
        queue.reset_at(key, deadline());
    }
    let mut settled = Tally::of(keys[..entries / 2].iter().map(|key| queue.remove(key)));
    settled.consume(queue, epoch).await;
    assert_eq!(settled, Tally::of((0..entries).map(|_| 0)));
}
