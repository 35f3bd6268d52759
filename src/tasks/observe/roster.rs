//! The workers that one `Store` is running, and the name of its instance.

use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::watch;

use super::{Activity, Limits};

pub struct Roster {
    instance: Mutex<Arc<str>>,
    workers: Mutex<Slab<Arc<Activity>>>,
    /// Counts the changes to either.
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

    pub fn revision(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    fn note_change(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }

    /// The worker counts as running until the result is dropped.
    pub fn start(&self, activity: &Arc<Activity>, limits: Limits) -> Running<'_> {
        activity.set_limits(Some(limits));
        let key = lock(&self.workers).insert(activity.clone());
        self.note_change();
        Running { roster: self, key }
    }
}

pub struct Running<'a> {
    roster: &'a Roster,
    key: usize,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let activity = lock(&self.roster.workers).remove(self.key);
        activity.set_limits(None);
        self.roster.note_change();
    }
}
