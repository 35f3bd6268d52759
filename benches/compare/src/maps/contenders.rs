//! Maps from an order's id to its timeout. All hash with std's default.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use delay_map::HashMapDelay;
use duewheel::{Cancel, DelayMap, SharedDelayMap};
use futures_util::StreamExt;
use tokio_util::time::delay_queue::{DelayQueue, Key};

pub trait Orders: Default + Send + 'static {
    fn place(&mut self, id: String, value: u64, timeout: Duration);
    /// Takes a `&String` because `HashMapDelay` cannot look up a `&str`.
    #[expect(clippy::ptr_arg)]
    fn pay(&mut self, id: &String) -> Option<u64>;
    fn expired(&mut self) -> impl Future<Output = u64> + Send;
}

fn in_time(outcome: Cancel<u64>) -> Option<u64> {
    match outcome {
        Cancel::Cancelled(value) => Some(value),
        Cancel::TooLate | Cancel::NotFound => None,
    }
}

impl Orders for DelayMap<String, u64> {
    fn place(&mut self, id: String, value: u64, timeout: Duration) {
        self.insert(id, value, timeout);
    }

    fn pay(&mut self, id: &String) -> Option<u64> {
        in_time(self.cancel(id))
    }

    async fn expired(&mut self) -> u64 {
        self.next_due().await.value
    }
}

impl Orders for HashMapDelay<String, u64> {
    fn place(&mut self, id: String, value: u64, timeout: Duration) {
        self.insert_at(id, value, timeout);
    }

    fn pay(&mut self, id: &String) -> Option<u64> {
        self.remove(id)
    }

    async fn expired(&mut self) -> u64 {
        self.next().await.and_then(Result::ok).expect("an order").1
    }
}

impl Orders for SharedDelayMap<String, u64> {
    fn place(&mut self, id: String, value: u64, timeout: Duration) {
        self.insert(id, value, timeout).expect("an open map");
    }

    fn pay(&mut self, id: &String) -> Option<u64> {
        in_time(self.cancel(id))
    }

    async fn expired(&mut self) -> u64 {
        self.next().await.expect("an open map").value
    }
}

/// tokio-util's queue and an id map, as a service would share them.
#[derive(Clone, Default)]
pub struct BehindMutex(Arc<Mutex<QueueAndIds>>);

#[derive(Default)]
struct QueueAndIds {
    queue: DelayQueue<(String, u64)>,
    keys: HashMap<String, Key>,
}

impl Orders for BehindMutex {
    fn place(&mut self, id: String, value: u64, timeout: Duration) {
        let copy = id.clone();
        let mut state = self.0.lock().expect("no panic");
        let key = state.queue.insert((copy, value), timeout);
        if let Some(replaced) = state.keys.insert(id, key) {
            state.queue.remove(&replaced);
        }
    }

    fn pay(&mut self, id: &String) -> Option<u64> {
        let mut state = self.0.lock().expect("no panic");
        let (_id, key) = state.keys.remove_entry(id)?;
        let entry = state.queue.remove(&key);
        drop(state);
        Some(entry.into_inner().1)
    }

    async fn expired(&mut self) -> u64 {
        let (_ids, value) = poll_fn(|cx| {
            let mut state = self.0.lock().expect("no panic");
            // An empty queue has kept the waker, and an insert wakes it.
            let Poll::Ready(Some(entry)) = state.queue.poll_expired(cx) else {
                return Poll::Pending;
            };
            let (id, value) = entry.into_inner();
            Poll::Ready(((state.keys.remove_entry(&id), id), value))
        })
        .await;
        value
    }
}
