//! The schedules that were stored through one `Store`, which it puts back if another instance replaces them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// By the name of the queue.
#[derive(Default)]
pub struct Declared(Mutex<HashMap<String, OfQueue>>);

#[derive(Default)]
struct OfQueue {
    by_name: HashMap<String, Declaration>,
    checked: Option<Instant>,
}

#[derive(Clone)]
pub struct Declaration {
    pub version: u64,
    /// The definition.
    pub json: Arc<str>,
}

impl Declaration {
    /// Whether both come from the same call.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.json, &other.json)
    }
}

impl Declared {
    fn queues(&self) -> MutexGuard<'_, HashMap<String, OfQueue>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, queue: &str, name: &str, declaration: Declaration) {
        let mut queues = self.queues();
        let of_queue = queues.entry(queue.to_owned()).or_default();
        of_queue.by_name.insert(name.to_owned(), declaration);
    }

    pub fn has(&self, queue: &str, name: &str, declaration: &Declaration) -> bool {
        (self.queues().get(queue))
            .and_then(|of_queue| of_queue.by_name.get(name))
            .is_some_and(|present| present.is(declaration))
    }

    pub fn forget_if(&self, queue: &str, name: &str, is_over: impl FnOnce(&Declaration) -> bool) {
        let mut queues = self.queues();
        if let Some(OfQueue { by_name, .. }) = queues.get_mut(queue)
            && by_name.get(name).is_some_and(is_over)
        {
            by_name.remove(name);
            if by_name.is_empty() {
                queues.remove(queue);
            }
        }
    }

    /// The queue's declarations by name, or none if another handle has checked them within `gap`.
    pub fn start_check(&self, queue: &str, gap: Duration) -> HashMap<String, Declaration> {
        match self.queues().get_mut(queue) {
            Some(of_queue) if of_queue.checked.is_none_or(|then| then.elapsed() >= gap) => {
                of_queue.checked = Some(Instant::now());
                of_queue.by_name.clone()
            }
            _ => HashMap::new(),
        }
    }
}
