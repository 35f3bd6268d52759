//! What a queue allocates while it works, and what it keeps once empty.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::nanos;
use crate::allocator::Counting;
use crate::queue::Queue;
use crate::tally::Tally;

const WARM_UP_ROUNDS: usize = 10;
const COUNTED_ROUNDS: usize = 10;
const SPAN: Duration = Duration::from_millis(50);

/// Allocations and reallocations per million items, in a queue that has done the same work before.
pub async fn allocations<Q: Queue>(entries: usize, rng: &mut Rng) -> f64 {
    let (mut queue, mut keys) = (Q::default(), Vec::new());
    for _ in 0..WARM_UP_ROUNDS {
        fill_and_empty(&mut queue, &mut keys, entries, rng).await;
    }
    let counting = Counting::start();
    for _ in 0..COUNTED_ROUNDS {
        fill_and_empty(&mut queue, &mut keys, entries, rng).await;
    }
    counting.allocations() as f64 * 1e6 / (COUNTED_ROUNDS * entries) as f64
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
    let counting = Counting::start();
    drop(queue);
    size_of::<Q>() as f64 - counting.held()
}

/// Inserts the entries, resets them all, removes half and awaits the rest.
async fn fill_and_empty<Q: Queue>(
    queue: &mut Q,
    keys: &mut Vec<(Q::Key, u64)>,
    entries: usize,
    rng: &mut Rng,
) {
    let epoch = Instant::now();
    let after = |delay| Instant::now() + Duration::from_nanos(delay);
    keys.clear();
    keys.extend((0..entries).map(|_| {
        // The value is the delay that the reset will give it, and so a bound on its deadline.
        let (first_delay, value) = (rng.u64(..nanos(SPAN)), rng.u64(..nanos(SPAN)));
        (queue.insert_at(value, after(first_delay)), value)
    }));
    for (key, value) in keys.iter() {
        queue.reset_at(key, after(*value));
    }
    let mut settled = Tally::of(keys[..entries / 2].iter().map(|(key, _)| queue.remove(key)));
    settled.consume(queue, epoch).await;
    assert_eq!(settled, Tally::of(keys.iter().map(|&(_, value)| value)));
}
