//! What a cache or a table of sessions needs: touching, updating, evicting and visiting.

use std::collections::BTreeSet;
use std::hash::{BuildHasherDefault, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use duewheel::{DelayMap, SharedDelayMap};
use fastrand::Rng;
use futures::StreamExt;
use tokio::time::{Instant, advance};

use crate::kinds::Timers;
use crate::support::{crowd, expect_all, fill, on_time, secs};

/// The two maps share these methods by name only, so the tests are expanded once for each.
macro_rules! session_tests {
    ($module:ident, $map:ident) => {
        mod $module {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn touch_counts_from_now_and_never_revives() {
                let map = &mut $map::new();
                map.add(1, secs(10));
                advance(secs(10) - Duration::from_nanos(1)).await;
                assert!(map.touch(&1, secs(5)) && !map.touch(&2, secs(5)));
                let deadline = Instant::now() + secs(5);
                advance(secs(5)).await;
                assert!(!map.touch(&1, secs(5)));
                assert_eq!(map.next().await.unwrap().deadline, deadline);
            }

            #[tokio::test(start_paused = true)]
            async fn update_keeps_the_deadline_and_survives_a_panic() {
                let map = &mut $map::new();
                map.add(1, secs(10));
                let deadline = Instant::now() + secs(10);
                advance(secs(5)).await;
                assert_eq!(map.update(&1, |value| std::mem::replace(value, 7)), Some(1));
                assert_eq!(map.update(&2, |_| ()), None);
                assert!(catch_unwind(AssertUnwindSafe(|| map.update(&1, |_| panic!()))).is_err());
                assert_eq!(on_time(deadline, map.next()).await.unwrap().value, 7);
            }

            #[tokio::test(start_paused = true)]
            async fn touch_and_update_does_both_or_neither() {
                let map = &mut $map::new();
                map.add(1, secs(10));
                advance(secs(9)).await;
                let bump = |value: &mut _| std::mem::replace(value, *value + 1);
                assert_eq!(map.touch_and_update(&1, secs(5), bump), Some(1));
                assert_eq!(map.touch_and_update(&2, secs(5), bump), None);
                let deadline = Instant::now() + secs(5);
                advance(secs(5)).await;
                assert_eq!(map.touch_and_update(&1, secs(5), bump), None);
                let due = map.next().await.unwrap();
                assert_eq!((due.value, due.deadline), (2, deadline));
            }

            #[tokio::test(start_paused = true)]
            async fn get_or_insert_with_keeps_an_entry_even_if_it_is_overdue() {
                let map = &mut $map::new();
                let failing = || _ = map.get_or_insert_with(1, secs(1), || panic!());
                assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
                assert!(map.is_empty() && !map.contains_key(&1));
                let deadline = Instant::now() + secs(10);
                for value in [7, 8, 9] {
                    _ = map.get_or_insert_with(1, secs(10), || value);
                    advance(secs(6)).await;
                }
                let due = map.next().await.unwrap();
                assert_eq!((due.value, due.deadline, map.len()), (7, deadline, 0));
            }

            #[tokio::test(start_paused = true)]
            async fn evicting_and_inserting_keep_the_exact_order() {
                let (map, mut rng) = (&mut $map::new(), Rng::with_seed(1));
                let items = fill(map, crowd(Instant::now() + secs(600), 10_000));
                let mut model: BTreeSet<_> =
                    items.iter().map(|item| (item.deadline, item.id)).collect();
                for id in 10_000..30_000 {
                    assert_eq!(map.next_deadline(), model.first().map(|first| first.0));
                    if rng.bool() {
                        let first = map.pop_first().unwrap();
                        assert_eq!(Some((first.deadline, first.key)), model.pop_first());
                        assert!(!map.contains_key(&first.key));
                    } else {
                        let deadline =
                            Instant::now() + Duration::from_millis(rng.u64(599_900..600_100));
                        map.add_at(id, deadline);
                        model.insert((deadline, id));
                    }
                }
                let rest = std::iter::from_fn(|| map.pop_first());
                assert!(rest.map(|due| (due.deadline, due.key)).eq(model));
                assert_eq!(map.next_deadline(), None);
            }

            #[tokio::test(start_paused = true)]
            async fn a_look_at_a_distant_crowd_delays_no_nearer_entry() {
                let map = &mut $map::new();
                let mut items = fill(map, crowd(Instant::now() + secs(600), 5_000));
                for (id, deadline) in (5_000..).zip(crowd(Instant::now() + secs(60), 5_000)) {
                    if id % 2_000 == 1_000 {
                        let evicted = [(); 2].map(|()| map.pop_first().unwrap().key);
                        items.retain(|item| !evicted.contains(&item.id));
                    }
                    map.add_at(id, deadline);
                    items.push(crate::kinds::Item { id, deadline });
                }
                expect_all(map, items).await;
            }

            #[tokio::test(start_paused = true)]
            async fn retain_and_compact_keep_the_rest_findable_and_in_order() {
                let map = &mut $map::with_capacity(3_000);
                let mut items = fill(map, crowd(Instant::now() + secs(1), 20_000));
                map.reserve(15_000);
                let stops =
                    AssertUnwindSafe(|| map.retain(|&id, _| (assert!(id < 100), id % 5 == 0).1));
                assert!(catch_unwind(stops).is_err());
                map.retain(|id, _| id % 5 == 0);
                map.compact();
                assert!(
                    items
                        .iter()
                        .all(|item| map.contains_key(&item.id) == (item.id % 5 == 0))
                );
                items.retain(|item| item.id % 5 == 0);
                expect_all(map, items).await;
            }
        }
    };
}
session_tests!(owned, DelayMap);
session_tests!(shared, SharedDelayMap);

#[test]
fn updates_from_many_threads_are_all_kept() {
    let map = SharedDelayMap::new();
    map.insert("hits", 0, secs(3_600)).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope
                .spawn(|| (0..20_000).for_each(|_| map.update("hits", |hits| *hits += 1).unwrap()));
        }
    });
    assert_eq!(map.get("hits"), Some(80_000));
    assert!(map.cancel("hits").is_cancelled() && !map.cancel("hits").is_cancelled());
}

#[test]
fn threads_that_race_to_make_a_value_all_get_the_same_one() {
    let map = &SharedDelayMap::new();
    let get_all = |thread| {
        let get = |id| map.get_or_insert_with(id, secs(3_600), || thread).unwrap();
        Vec::from_iter((0..10_000).map(get))
    };
    let seen = std::thread::scope(|scope| {
        let threads = [0, 1, 2].map(|thread| scope.spawn(move || get_all(thread)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(seen.iter().all(|values| *values == seen[0]));
    assert_eq!(map.len(), 10_000);
}

#[test]
fn a_full_or_closed_map_gives_its_values_and_makes_no_more() {
    let map = SharedDelayMap::with_limit(1);
    assert_eq!(map.get_or_insert_with("a", secs(60), || 1).unwrap(), 1);
    let get = |id| map.get_or_insert_with(id, secs(60), || unreachable!());
    assert!(get("b").unwrap_err().is_full());
    map.close();
    let refused = get("b").unwrap_err();
    assert!(refused.is_closed() && refused.into_inner() == ("b", ()));
    assert_eq!(get("a").unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn visit_shows_every_entry_once_and_survives_a_panic() {
    let map = &mut SharedDelayMap::new();
    let items = fill(map, crowd(Instant::now(), 5_000));
    advance(secs(1)).await;
    assert!(catch_unwind(AssertUnwindSafe(|| map.visit(|_, _, _| panic!()))).is_err());
    let mut seen = BTreeSet::new();
    map.visit(|&id, deadline, &value| assert!(id == value && seen.insert((id, deadline))));
    assert_eq!(
        seen,
        items.iter().map(|item| (item.id, item.deadline)).collect()
    );
}

#[test]
fn a_value_that_retain_drops_may_use_the_shared_map() {
    struct Counts(SharedDelayMap<u8, Counts>);
    impl Drop for Counts {
        fn drop(&mut self) {
            assert_eq!(self.0.len(), 0);
        }
    }
    let map = SharedDelayMap::new();
    map.insert(1, Counts(map.clone()), secs(60)).unwrap();
    map.retain(|_, _| false);
}

#[test]
fn ids_with_one_hash_are_all_found_as_the_index_grows() {
    #[derive(Default)]
    struct Constant;
    impl Hasher for Constant {
        fn write(&mut self, _: &[u8]) {}
        fn finish(&self) -> u64 {
            7
        }
    }
    let mut map = DelayMap::<_, _, BuildHasherDefault<Constant>>::default();
    for id in 0..2_000 {
        assert_eq!(map.insert(id, id, secs(60)), None);
    }
    assert!((0..2_000).step_by(50).all(|id| map.remove(&id) == Some(id)));
}

#[test]
fn threads_may_peek_at_one_queue_together() {
    let mut map = DelayMap::new();
    let mut items = fill(&mut map, crowd(Instant::now() + secs(600), 20_000));
    items.sort_by_key(|item| item.deadline);
    map.remove(&items[0].id);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(map.peek(), Some(&items[1].id)));
        }
    });
}
