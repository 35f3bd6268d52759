//! The workers that one `Store` is running, and the name of its instance.

use std::collections::HashSet;
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::watch;

use super::{Activity, Limits};

pub struct Roster {
    instance: Mutex<Arc<str>>,
    workers: Mutex<Slab<Arc<Activity>>>,
    /// The queues that had a worker dropped without its shutdown, and none started since.
    abandoned: Mutex<HashSet<String>>,
    /// Counts the changes to the instance and the workers.
    revision: watch::Sender<u64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Roster {
    pub fn new() -> Self {
        let host = hostname::get().unwrap_or_default();
        let host = host.to_string_lossy();
        // Leaves room for the process id within a name's limit.
        let host = &host[..host.floor_char_boundary(100)];
        Self {
            instance: Mutex::new(format!("{host}:{}", process::id()).into()),
            workers: Mutex::default(),
            abandoned: Mutex::default(),
            revision: watch::Sender::new(0),
        }
    }

    pub fn instance(&self) -> Arc<str> {
        lock(&self.instance).clone()
    }

    pub fn set_instance(&self, name: &str) {
        *lock(&self.instance) = name.into();
        self.note_change();
    }

    pub fn workers(&self) -> Vec<Arc<Activity>> {
        lock(&self.workers)
            .iter()
            .map(|(_, worker)| worker.clone())
            .collect()
    }

    pub fn has_abandoned_queue(&self) -> bool {
        let workers = self.workers();
        let is_served = |queue: &String| workers.iter().any(|worker| worker.queue == *queue);
        !lock(&self.abandoned).iter().all(is_served)
    }

    pub fn revision(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    fn note_change(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }

    /// The worker counts as running until the result is dropped. `is_stopping` says whether its shutdown has begun.
    pub fn start(
        &self,
        activity: &Arc<Activity>,
        limits: Limits,
        is_stopping: watch::Receiver<bool>,
    ) -> Running<'_> {
        lock(&self.abandoned).remove(&activity.queue);
        activity.set_limits(Some(limits));
        let key = lock(&self.workers).insert(activity.clone());
        self.note_change();
        Running {
            roster: self,
            key,
            is_stopping,
        }
    }
}

pub struct Running<'a> {
    roster: &'a Roster,
    key: usize,
    is_stopping: watch::Receiver<bool>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let activity = lock(&self.roster.workers).remove(self.key);
        activity.set_limits(None);
        if !*self.is_stopping.borrow() {
            lock(&self.roster.abandoned).insert(activity.queue.clone());
        }
        self.roster.note_change();
    }
}
