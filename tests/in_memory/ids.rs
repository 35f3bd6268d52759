//! What the maps add to the queue: one entry per id, and a cancel that tells the truth.

use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use duewheel::{Cancel, DelayMap};
use tokio::time::{Instant, advance};

use crate::support::{millis, on_time, secs};

/// The two maps share these methods by name only, so the tests are expanded once for each.
macro_rules! map_tests {
    ($module:ident, $map:ident, $replaced:expr) => {
        mod $module {
            use duewheel::$map;
            use futures::StreamExt;

            use super::*;

            fn with_order(delay: Duration) -> $map<String, &'static str> {
                let map = &mut $map::new();
                map.try_insert("A1".to_owned(), "old", delay).unwrap();
                std::mem::take(map)
            }

            #[tokio::test(start_paused = true)]
            async fn inserting_an_id_again_gives_one_delivery_of_the_new_value() {
                for (first, wait, second) in [(1, 0, 60), (60, 0, 1), (1, 5, 60)] {
                    let map = &mut with_order(secs(first));
                    advance(secs(wait)).await;
                    let replaced = map.insert("A1".to_owned(), "new", secs(second));
                    assert_eq!($replaced(replaced), Some("old"));
                    let due = on_time(Instant::now() + secs(second), map.next())
                        .await
                        .unwrap();
                    assert_eq!((&*due.key, due.value, map.len()), ("A1", "new", 0));
                }
            }

            #[tokio::test(start_paused = true)]
            async fn try_insert_hands_back_a_duplicate_and_keeps_the_first() {
                let map = &mut with_order(secs(1));
                let error = map
                    .try_insert("A1".to_owned(), "new", secs(60))
                    .unwrap_err();
                assert!(error.is_occupied() && !error.is_full() && !error.is_closed());
                assert_eq!(error.into_inner(), ("A1".to_owned(), "new"));
                let due = on_time(Instant::now() + secs(1), map.next()).await;
                assert_eq!(due.unwrap().value, "old");
            }

            #[tokio::test(start_paused = true)]
            async fn cancel_wins_until_the_last_nanosecond_and_frees_the_id() {
                let map = &mut with_order(secs(1));
                advance(secs(1) - Duration::from_nanos(1)).await;
                assert!(matches!(map.cancel("A1"), Cancel::Cancelled("old")));
                assert!(matches!(map.cancel("A1"), Cancel::NotFound));
                map.try_insert("A1".to_owned(), "new", secs(5)).unwrap();
                let due = on_time(Instant::now() + secs(5), map.next()).await;
                assert_eq!(due.unwrap().value, "new");
            }

            #[tokio::test(start_paused = true)]
            async fn an_overdue_entry_cannot_be_cancelled_or_postponed_and_is_delivered() {
                for overdue_by in [Duration::ZERO, millis(1_500)] {
                    let deadline = Instant::now() + secs(1);
                    let map = &mut with_order(secs(1));
                    advance(secs(1) + overdue_by).await;
                    assert!(matches!(map.cancel("A1"), Cancel::TooLate));
                    assert!(!map.postpone("A1", secs(60)));
                    assert_eq!(map.remaining("A1"), Some(Duration::ZERO));
                    assert_eq!(
                        on_time(deadline, map.next()).await.unwrap().deadline,
                        deadline
                    );
                    assert!(matches!(map.cancel("A1"), Cancel::NotFound));
                }
            }

            #[tokio::test(start_paused = true)]
            async fn postpone_adds_to_the_deadline_and_reset_counts_from_now() {
                let map = &mut with_order(secs(10));
                advance(secs(4)).await;
                assert!(map.postpone("A1", secs(60)));
                assert_eq!(map.remaining("A1"), Some(secs(66)));
                assert!(map.reset("A1", secs(60)));
                assert_eq!(map.remaining("A1"), Some(secs(60)));
            }

            #[tokio::test(start_paused = true)]
            async fn postponing_for_ever_leaves_an_entry_that_can_be_cancelled() {
                let map = &mut with_order(secs(1));
                for by in [Duration::MAX, Duration::MAX, secs(1)] {
                    assert!(map.postpone("A1", by));
                }
                advance(crate::support::years(200)).await;
                assert!(matches!(map.cancel("A1"), Cancel::Cancelled("old")));
            }

            #[test]
            fn an_unknown_id_finds_nothing() {
                let map = &mut with_order(secs(60));
                assert!(map.contains_key("A1") && !map.contains_key("B2"));
                assert!(map.get("B2").is_none() && map.remove("B2").is_none());
                assert!(map.deadline("B2").is_none() && map.remaining("B2").is_none());
                assert!(!map.reset("B2", secs(1)) && !map.postpone("B2", secs(1)));
                assert_eq!(map.len(), 1);
            }
        }
    };
}

map_tests!(map, DelayMap, std::convert::identity);
map_tests!(shared, SharedDelayMap, Result::unwrap);

#[tokio::test(start_paused = true)]
async fn a_value_edited_in_place_is_delivered_under_a_key_that_cannot_be_cloned() {
    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Unique(u8);

    let mut map = DelayMap::new();
    map.insert(Unique(1), 10, secs(1));
    *map.get_mut(&Unique(1)).unwrap() += 1;
    let due = on_time(Instant::now() + secs(1), map.next_due()).await;
    assert_eq!((due.key, due.value), (Unique(1), 11));
}

#[test]
fn ids_stay_apart_when_all_their_hashes_collide() {
    #[derive(Default)]
    struct Constant;
    impl Hasher for Constant {
        fn write(&mut self, _: &[u8]) {}
        fn finish(&self) -> u64 {
            0
        }
    }

    let mut map = DelayMap::with_hasher(BuildHasherDefault::<Constant>::default());
    for id in 0..100_u64 {
        map.insert(id, id, secs(id % 2 * 600));
    }
    assert_eq!(std::iter::from_fn(|| map.pop_due()).count(), 50);
    for id in 0..100 {
        assert_eq!(map.get(&id), (id % 2 == 1).then_some(&id));
    }
}

#[test]
fn a_drain_that_is_dropped_early_frees_every_id() {
    let mut map = DelayMap::new();
    map.insert("late", (), secs(60));
    map.insert("soon", (), secs(1));
    assert_eq!(map.drain().next().unwrap().key, "soon");
    assert_eq!(map.len(), 0);
    assert!(map.try_insert("late", (), secs(1)).is_ok());
}
