//! A `Key` is small, and finds its own entry or nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use duewheel::DelayQueue;
use duewheel::delay_queue::Key;
use tokio::time::Instant;

use crate::support::secs;

type Queue = DelayQueue<&'static str>;

#[track_caller]
fn assert_finds_nothing(queue: &mut Queue, key: &Key) {
    let len = queue.len();
    assert!(!queue.contains(key));
    assert!(queue.get(key).is_none());
    assert!(queue.get_mut(key).is_none());
    assert!(!queue.try_reset(key, secs(1)));
    assert!(!queue.try_reset_at(key, Instant::now()));
    assert!(queue.try_remove(key).is_none());
    assert_eq!(queue.len(), len);
}

#[test]
fn a_key_and_an_optional_key_are_eight_bytes() {
    assert_eq!((size_of::<Key>(), size_of::<Option<Key>>()), (8, 8));
}

#[test]
fn a_spent_key_never_finds_the_entry_that_took_its_room() {
    let endings: [fn(&mut Queue, &Key); 4] = [
        |queue, key| assert_eq!(queue.pop_due().unwrap().key(), *key),
        |queue, key| assert_eq!(queue.remove(key).key(), *key),
        |queue, _| queue.clear(),
        |queue, _| drop(queue.drain()),
    ];
    let tidyings: [fn(&mut Queue); 3] = [|_| (), Queue::compact, Queue::shrink_to_fit];
    let mut queue = Queue::new();
    let mut spent = Vec::new();
    for end in endings.repeat(10) {
        for tidy in tidyings {
            let key = queue.insert("current", Duration::ZERO);
            spent
                .iter()
                .for_each(|old| assert_finds_nothing(&mut queue, old));
            assert_eq!(queue.get(&key), Some(&"current"));
            end(&mut queue, &key);
            tidy(&mut queue);
            spent.push(key);
        }
    }
}

#[test]
fn a_key_stays_spent_while_its_room_is_reused_many_times() {
    let mut queue = Queue::new();
    let spent = queue.insert("first", secs(1));
    queue.remove(&spent);
    for _ in 0..70_000 {
        let key = queue.insert("later", secs(1));
        assert!(!queue.contains(&spent));
        queue.remove(&key);
    }
}

#[test]
fn a_key_from_another_queue_finds_nothing() {
    let (mut ours, mut theirs) = (Queue::new(), Queue::new());
    for _ in 0..10 {
        ours.insert("ours", secs(1));
    }
    for _ in 0..20 {
        assert_finds_nothing(&mut ours, &theirs.insert("theirs", secs(1)));
    }
}

#[test]
fn the_panicking_methods_refuse_a_spent_key_and_harm_nothing() {
    let calls: [fn(&mut Queue, &Key); 4] = [
        |queue, key| _ = queue.remove(key),
        |queue, key| _ = queue.deadline(key),
        |queue, key| queue.reset(key, secs(1)),
        |queue, key| queue.reset_at(key, Instant::now()),
    ];
    let mut queue = Queue::new();
    let spent = queue.insert("gone", secs(1));
    queue.remove(&spent);
    let deadline = Instant::now() + secs(60);
    let key = queue.insert_at("stays", deadline);
    for call in calls {
        assert!(catch_unwind(AssertUnwindSafe(|| call(&mut queue, &spent))).is_err());
        assert_eq!(
            queue.iter().collect::<Vec<_>>(),
            [(key, deadline, &"stays")]
        );
    }
}

#[test]
fn a_drain_that_is_dropped_early_still_empties_the_queue() {
    let mut queue = Queue::new();
    let late = queue.insert("late", secs(60));
    queue.insert("soon", secs(1));
    assert_eq!(queue.drain().next().unwrap().into_inner(), "soon");
    assert!(queue.is_empty());
    assert_finds_nothing(&mut queue, &late);
}
