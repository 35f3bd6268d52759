//! Every design against a plain list: each value comes out once, at its own tick.

use duewheel::wheel::Wheel;
use fastrand::Rng;

use super::{FlatWheel, MinHeap, RoundsWheel};
use crate::cores::timers::Sleeping;

fn follows_the_model<T: Sleeping>() {
    // The short span makes ties and wraps the flat ring; the long one takes several rounds.
    for (seed, span) in [(1, 20), (2, 3_000), (3, 70_000)] {
        let mut rng = Rng::with_seed(seed);
        let mut timers = T::new(span);
        let mut model = Vec::new();
        let mut now = 0;
        let mut values = 0..3_000;
        while !(values.is_empty() && model.is_empty()) {
            let choice = rng.u8(..10);
            if choice < 6
                && let Some(value) = values.next()
            {
                let deadline = now + rng.u64(1..=span);
                model.push((deadline, value, timers.insert(deadline, value)));
            } else if model.is_empty() {
                continue;
            } else if choice == 6 {
                let (_, value, key) = model.swap_remove(rng.usize(..model.len()));
                assert_eq!(timers.cancel(key), value, "seed {seed}");
            } else {
                let mut emitted = Vec::new();
                let woke_at = timers.wake(|value| emitted.push(value));
                assert!(woke_at > now, "seed {seed}: the clock stood still");
                now = woke_at;
                let due = model.extract_if(.., |entry| entry.0 <= now);
                let mut due: Vec<_> = due.map(|(deadline, value, _)| (deadline, value)).collect();
                let mut emitted: Vec<_> = emitted.into_iter().map(|value| (now, value)).collect();
                due.sort_unstable();
                emitted.sort_unstable();
                assert_eq!(emitted, due, "seed {seed}");
            }
        }
    }
}

#[test]
fn min_heap_follows_the_model() {
    follows_the_model::<MinHeap>();
}

#[test]
fn flat_wheel_follows_the_model() {
    follows_the_model::<FlatWheel>();
}

#[test]
fn rounds_wheel_follows_the_model() {
    follows_the_model::<RoundsWheel>();
}

#[test]
fn duewheel_follows_the_model() {
    follows_the_model::<Wheel<u64>>();
}
