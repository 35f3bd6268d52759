//! Random operations on the index and on a `HashMap`, with hashes from well spread to all equal.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use fastrand::Rng;

use super::{IdIndex, IndexEntry};
use crate::id_hash::IdHash;
use crate::wheel::{Key, Wheel};

/// Runs `steps` operations on ids below `ids`, which share `hashes` between them. Returns the most
/// segments that the index had.
fn run(ids: u64, hashes: u64, steps: usize) -> usize {
    let hash_of = |id: u64| IdHash::of(&(id % hashes), &BuildHasherDefault::<DefaultHasher>::new());
    let (mut rng, mut index, mut most_segments) = (Rng::with_seed(hashes), IdIndex::default(), 0);
    let (mut items, mut model) = (Wheel::new(), HashMap::<u64, Key>::new());
    for step in 0..steps {
        let id = rng.u64(..ids);
        let (hash, expected) = (hash_of(id), model.get(&id).copied());
        let is_match = |key| items.get(&key) == Some(&id);
        assert_eq!(index.find(hash, is_match), expected);
        // The index fills and empties twice.
        let is_filling = (4 * step / steps).is_multiple_of(2);
        if (rng.u8(..10) == 0) != is_filling {
            match index.entry(model.len(), hash, is_match) {
                Ok(key) => assert_eq!(Some(key), expected),
                Err(vacant) => {
                    let key = items.insert(0, id);
                    vacant.insert(IndexEntry { hash, key });
                    assert_eq!(model.insert(id, key), None);
                }
            }
        } else if let Some(key) = model.remove(&id) {
            index.remove(hash, key);
            items.remove(&key);
        }
        if step.is_multiple_of(steps / 50) {
            match rng.u8(..4) {
                0 => index.shrink_to_fit(model.len()),
                1 => index.reserve(model.len(), rng.usize(..ids as usize)),
                _ => {}
            }
            let held: usize = index.segments.iter().map(|s| s.entries().count()).sum();
            assert_eq!(held, model.len());
            for (&id, &key) in &model {
                assert_eq!(index.find(hash_of(id), |found| found == key), Some(key));
            }
        }
        most_segments = most_segments.max(index.segments.len());
    }
    index.clear();
    assert!((0..ids).all(|id| index.find(hash_of(id), |_| true).is_none()));
    most_segments
}

#[test]
fn well_spread_hashes_match_a_hash_map() {
    assert_eq!(run(6, u64::MAX, 2_000), 1);
    assert!(run(20_000, u64::MAX, 160_000) > 8);
}

#[test]
fn colliding_hashes_match_a_hash_map() {
    assert!(run(8_000, 500, 64_000) > 2);
    assert_eq!(run(40, 3, 4_000), 1);
    assert!(run(2_400, 1, 16_000) > 1);
}
