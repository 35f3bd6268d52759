//! `KeepBest` over many duplicates, checked against a sorted list of them all.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use duewheel::tasks::{Added, OnDuplicate, Options, Task, TaskQueue};
use duewheel_support::stores::Fixture;
use fastrand::Rng;

use super::clock::{HOUR, millis, ms};

on_every_store!(keep_best_matches_a_sorted_list_of_every_duplicate);

async fn keep_best_matches_a_sorted_list_of_every_duplicate(fixture: Fixture) {
    // A durable claim waits for its commit.
    let (operations, longest_batch, claims_per_round) = match fixture.is_durable() {
        true => (10_000, 100, 3),
        false => (300_000, 4, 1),
    };
    let options = Options::default().lease(ms(HOUR));
    let options = options.remember_done(Duration::MAX);
    let queue: TaskQueue<u32> = fixture.store.queue("best", options).await.unwrap();
    let mut rng = Rng::with_seed(4);
    let (mut sorted, mut ran) = (BTreeSet::new(), HashSet::new());
    let (mut made, mut skipped, mut answers) = (0, 0, HashSet::new());

    while made < operations {
        let (mut tasks, mut has_run) = (Vec::new(), Vec::new());
        for _ in 0..rng.u32(..=longest_batch) {
            made += 1;
            // The ids widen with the run, so that new, waiting and done ones all stay common.
            let (id, priority, due) = (rng.u32(..made / 2 + 5), rng.u8(..10), rng.u64(..200));
            sorted.insert((Reverse(priority), due, made, id));
            has_run.push(ran.contains(&id));
            let task = Task::new(id.to_string(), made).at(UNIX_EPOCH + ms(due));
            tasks.push(task.priority(priority).on_duplicate(OnDuplicate::KeepBest));
        }
        let added = queue.add_all(tasks).await.unwrap();
        let refused = added.iter().map(|added| *added == Added::AlreadyDone);
        assert_eq!(Vec::from_iter(refused), has_run, "operation {made}");
        answers.extend(added);

        for _ in 0..rng.u32(..=claims_per_round) {
            made += 1;
            let expected = std::iter::from_fn(|| sorted.pop_first())
                .inspect(|(.., id)| skipped += u32::from(ran.contains(id)))
                .find(|(.., id)| !ran.contains(id));
            ran.extend(expected.map(|(.., id)| id));
            let lease = queue.claim().await.unwrap();
            let claimed = lease.as_ref().map(|lease| {
                let (priority, id) = (Reverse(lease.priority()), lease.id().parse().unwrap());
                (priority, millis(lease.due()), *lease.payload(), id)
            });
            assert_eq!(claimed, expected, "operation {made}");
            if let Some(lease) = lease {
                lease.ack().await.unwrap();
            }
        }
    }

    let left = sorted.iter().map(|(.., id)| *id);
    let left: HashSet<u32> = left.filter(|id| !ran.contains(id)).collect();
    let counts = queue.counts().await.unwrap();
    assert_eq!(counts.due, left.len() as u64);
    assert_eq!(counts.done, ran.len() as u64);
    assert_eq!(answers.len(), 4, "only {answers:?}");
    assert!(skipped > 0, "no duplicate came up after its id had run");
}
