//! One interface over the three containers, so that a promise is written once and run on each.

use std::collections::HashMap;
use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use duewheel::delay_queue::{Expired, Key};
use duewheel::{DelayMap, DelayQueue, Due, SharedDelayMap};
use futures::{Stream, StreamExt};
use tokio::time::Instant;

/// Runs each generic `async fn` on paused time, once for every listed container.
macro_rules! test_on {
    ([$($module:ident: $kind:ident),+] $($test:ident),+ $(,)?) => {
        test_on!(@each [$($module: $kind),+] ($($test),+));
    };
    (@each [$($module:ident: $kind:ident),+] $tests:tt) => {
        $(test_on!(@one $module $kind $tests);)+
    };
    (@one $module:ident $kind:ident ($($test:ident),+)) => {
        mod $module {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(<crate::kinds::$kind>::new()).await;
            }
        )+}
    };
}

macro_rules! test_on_all {
    ($($tests:tt)+) => { test_on!([queue: Queue, map: Map, shared: Shared] $($tests)+); };
}

macro_rules! test_on_owned {
    ($($tests:tt)+) => { test_on!([owned_queue: Queue, owned_map: Map] $($tests)+); };
}

pub type Id = u32;
pub type Map = DelayMap<Id, Id>;
pub type Shared = SharedDelayMap<Id, Id>;

/// A `DelayQueue` addressed by id. Spent keys are kept, so every miss also tries a stale key.
pub struct Queue {
    queue: DelayQueue<Id>,
    keys: HashMap<Id, Key>,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            queue: DelayQueue::new(),
            keys: HashMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    pub id: Id,
    pub deadline: Instant,
}

impl From<Expired<Id>> for Item {
    fn from(expired: Expired<Id>) -> Self {
        Self {
            deadline: expired.deadline(),
            id: expired.into_inner(),
        }
    }
}

impl From<Due<Id, Id>> for Item {
    fn from(due: Due<Id, Id>) -> Self {
        assert_eq!(due.key, due.value, "a value came out under another's key");
        Self {
            id: due.key,
            deadline: due.deadline,
        }
    }
}

/// What all three containers do. Adding an id that is present replaces it.
pub trait Timers: Stream<Item: Into<Item> + Debug> + Unpin {
    fn add(&mut self, id: Id, delay: Duration);
    fn add_at(&mut self, id: Id, deadline: Instant);
    fn delay(&mut self, id: Id, delay: Duration) -> bool;
    fn move_to(&mut self, id: Id, deadline: Instant) -> bool;
    fn take_out(&mut self, id: Id) -> Option<Id>;
    fn take_all(&mut self) -> Vec<Item>;
    fn deadline_of(&self, id: Id) -> Option<Instant>;
    fn size(&self) -> usize;
    fn shrink(&mut self);
    /// Polls the stream.
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        self.poll_next_unpin(cx).map(|item| item.map(Into::into))
    }
    /// The future that waits while the container is empty: `next_due` or `recv`.
    async fn wait(&mut self) -> Item;
    /// `recv_many`.
    async fn wait_for_many(&mut self, limit: usize) -> Vec<Item>;
}

/// What only the two containers with a single owner do.
pub trait Owned: Timers {
    fn pop(&mut self) -> Option<Item>;
    /// `peek` and `next_deadline` together.
    fn first(&self) -> Option<Item>;
    fn items(&self) -> Vec<Item>;
    fn empty(&mut self);
}

impl Stream for Queue {
    type Item = Expired<Id>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.queue.poll_next_unpin(cx)
    }
}

impl Timers for Queue {
    fn add(&mut self, id: Id, delay: Duration) {
        self.take_out(id);
        self.keys.insert(id, self.queue.insert(id, delay));
    }
    fn add_at(&mut self, id: Id, deadline: Instant) {
        self.take_out(id);
        self.keys.insert(id, self.queue.insert_at(id, deadline));
    }
    fn delay(&mut self, id: Id, delay: Duration) -> bool {
        self.keys
            .get(&id)
            .is_some_and(|key| self.queue.try_reset(key, delay))
    }
    fn move_to(&mut self, id: Id, deadline: Instant) -> bool {
        self.keys
            .get(&id)
            .is_some_and(|key| self.queue.try_reset_at(key, deadline))
    }
    fn take_out(&mut self, id: Id) -> Option<Id> {
        self.queue
            .try_remove(self.keys.get(&id)?)
            .map(Expired::into_inner)
    }
    fn take_all(&mut self) -> Vec<Item> {
        self.queue.drain().map(Item::from).collect()
    }
    fn deadline_of(&self, id: Id) -> Option<Instant> {
        let key = self.keys.get(&id)?;
        self.queue.contains(key).then(|| self.queue.deadline(key))
    }
    fn size(&self) -> usize {
        self.queue.len()
    }
    fn shrink(&mut self) {
        self.queue.compact();
    }
    async fn wait(&mut self) -> Item {
        self.queue.next_due().await.into()
    }
    async fn wait_for_many(&mut self, limit: usize) -> Vec<Item> {
        let mut batch = Vec::new();
        assert_eq!(self.queue.recv_many(&mut batch, limit).await, batch.len());
        batch.into_iter().map(Item::from).collect()
    }
}

impl Owned for Queue {
    fn pop(&mut self) -> Option<Item> {
        self.queue.pop_due().map(Item::from)
    }
    fn first(&self) -> Option<Item> {
        let id = self.queue.peek().map(|key| self.queue.get(&key).unwrap());
        peeked(id, self.queue.next_deadline())
    }
    fn items(&self) -> Vec<Item> {
        let entries = self.queue.iter();
        entries
            .inspect(|(key, _, id)| assert_eq!(*key, self.keys[id]))
            .map(|(_, deadline, &id)| Item { id, deadline })
            .collect()
    }
    fn empty(&mut self) {
        self.queue.clear();
    }
}

/// The methods that the two maps spell alike.
macro_rules! map_methods {
    () => {
        fn delay(&mut self, id: Id, delay: Duration) -> bool {
            self.reset(&id, delay)
        }
        fn move_to(&mut self, id: Id, deadline: Instant) -> bool {
            self.reset_at(&id, deadline)
        }
        fn take_out(&mut self, id: Id) -> Option<Id> {
            self.remove(&id)
        }
        fn deadline_of(&self, id: Id) -> Option<Instant> {
            self.deadline(&id)
        }
        fn size(&self) -> usize {
            self.len()
        }
        fn shrink(&mut self) {
            self.compact();
        }
        async fn wait_for_many(&mut self, limit: usize) -> Vec<Item> {
            let mut batch = Vec::new();
            assert_eq!(self.recv_many(&mut batch, limit).await, batch.len());
            batch.into_iter().map(Item::from).collect()
        }
    };
}

impl Timers for Map {
    map_methods!();
    fn add(&mut self, id: Id, delay: Duration) {
        self.insert(id, id, delay);
    }
    fn add_at(&mut self, id: Id, deadline: Instant) {
        self.insert_at(id, id, deadline);
    }
    fn take_all(&mut self) -> Vec<Item> {
        self.drain().map(Item::from).collect()
    }
    async fn wait(&mut self) -> Item {
        self.next_due().await.into()
    }
}

impl Owned for Map {
    fn pop(&mut self) -> Option<Item> {
        self.pop_due().map(Item::from)
    }
    fn first(&self) -> Option<Item> {
        peeked(self.peek(), self.next_deadline())
    }
    fn items(&self) -> Vec<Item> {
        self.iter()
            .map(|(&id, deadline, _)| Item { id, deadline })
            .collect()
    }
    fn empty(&mut self) {
        self.clear();
    }
}

impl Timers for Shared {
    map_methods!();
    fn add(&mut self, id: Id, delay: Duration) {
        self.insert(id, id, delay).unwrap();
    }
    fn add_at(&mut self, id: Id, deadline: Instant) {
        self.insert_at(id, id, deadline).unwrap();
    }
    fn take_all(&mut self) -> Vec<Item> {
        self.drain().into_iter().map(Item::from).collect()
    }
    async fn wait(&mut self) -> Item {
        self.recv().await.unwrap().into()
    }
}

fn peeked(id: Option<&Id>, deadline: Option<Instant>) -> Option<Item> {
    assert_eq!(
        id.is_some(),
        deadline.is_some(),
        "`peek` and `next_deadline` disagree"
    );
    Some(Item {
        id: *id?,
        deadline: deadline?,
    })
}
