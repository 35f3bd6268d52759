//! A store's open queues by name, so that the handles to one share what the client knows of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub(crate) struct Registry<Q>(Mutex<HashMap<String, Weak<Q>>>);

impl<Q> Registry<Q> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn find_or_open(&self, name: &str, open: impl FnOnce() -> Q) -> Arc<Q> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(queue) = queues.get(name).and_then(Weak::upgrade) {
            return queue;
        }
        // Only when the map would grow, so that opening many queues is not quadratic.
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::new(open());
        queues.insert(name.to_owned(), Arc::downgrade(&queue));
        queue
    }
}
