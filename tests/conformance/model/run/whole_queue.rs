//! The steps that concern the whole queue: pauses, bulk calls, stats, and moving to another store.

use duewheel::tasks::State;
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::STATES;

use super::super::clock::{millis, ms};
use super::{GROUPS, Run, open_handles};

impl Run<'_> {
    pub(super) async fn change_whole_queue(&mut self) {
        let (queue, _) = self.any_handle();
        if self.reference.is_paused {
            self.note("resume".to_owned());
            self.reference.is_paused = false;
            return self.record(queue.resume().await);
        }
        match self.rng.u8(..8) {
            0 => {
                self.note("pause".to_owned());
                self.reference.is_paused = true;
                self.record(queue.pause().await);
            }
            1..4 => self.revive_all().await,
            _ => {
                let id = self.any_id();
                let state = self.reference.status(id).map(|view| view.state);
                let state = state.unwrap_or_else(|| self.rng.choice(STATES).unwrap());
                self.note(format!("purge {state}"));
                let expected = self.reference.list(state);
                assert_eq!(self.record(queue.purge(state).await), expected.len() as u64);
                for (id, _) in expected {
                    self.reference.remove(&id);
                    self.reference.reached.insert("purged");
                }
            }
        }
    }

    pub(super) async fn remove_group(&mut self) {
        let (queue, _) = self.any_handle();
        let group = self.rng.choice(GROUPS).unwrap();
        self.note(format!("remove_group {group}"));
        let count = self.record(queue.remove_group(group).await);
        assert_eq!(count, self.reference.remove_group(group));
    }

    async fn revive_all(&mut self) {
        let (queue, _) = self.any_handle();
        self.note("revive_all".to_owned());
        let count = self.record(queue.revive_all().await);
        // A real clock may tick between two tasks, so the reference takes them in the store's order.
        let mut revived = Vec::new();
        for (id, _) in self.reference.list(State::Dead) {
            revived.push((self.status(&id).await.map(|view| view.job.due), id));
        }
        revived.sort();
        assert_eq!(count, revived.len() as u64);
        for (_, id) in revived {
            self.read_due_time(&id, 0).await;
            self.reference.revive(&id);
            self.reference.reached.insert("revived in bulk");
        }
    }

    pub(super) async fn compare_stats(&mut self) {
        let (queue, _) = self.any_handle();
        let stats = self.record(queue.stats().await);
        let after = millis(self.fixture.now().await);
        let first_due = |state| {
            let tasks = self.reference.list(state).into_iter();
            tasks.map(|(_, view)| view.job.due).min()
        };
        let lag_at = |now: u64| ms(first_due(State::Due).map_or(0, |due| now - due));
        let earliest = self.reference.now.min(after);
        assert!((lag_at(earliest)..=lag_at(after)).contains(&stats.lag));
        assert_eq!(stats.next_due.map(millis), first_due(State::Waiting));
        assert_eq!(stats.paused, self.reference.is_paused);
        assert_eq!(stats.counts, queue.counts().await.unwrap());
        assert!(!stats.estimated && !stats.copying);
    }

    /// Copies the store to `target`, where the later steps then run.
    pub async fn move_to(&mut self, target: Fixture) {
        self.note(format!("copy to {:?}", target.store));
        self.fixture.store.copy_to(&target.store).await.unwrap();
        // The source is as it was.
        self.compare_counts_and_lists().await;

        self.leases.clear();
        self.reference.give_back_leases();
        self.handles = open_handles(&target, self.clock, self.seed).await;
        *self.fixture = target;
        self.compare_counts_and_lists().await;
        self.compare_stats().await;
    }
}
