//! Durations, and short ways to put a task in each state and to look at it.

use std::fmt::Debug;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::{Added, Error, Lease, Options, State, Status, Task, TaskQueue};

use crate::stores::Fixture;
pub use crate::wait::{eventually, persist, until};

pub type Queue = TaskQueue<u32>;

/// A time that a test waits out. Nothing may be expected to happen within it on a real clock.
pub const BRIEF: Duration = millis(20);
/// A time that never passes on a real clock.
pub const FAR: Duration = secs(24 * 60 * 60);

pub const STATES: [State; 5] = [
    State::Waiting,
    State::Due,
    State::Leased,
    State::Done,
    State::Dead,
];

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn past(millis_since_1970: u64) -> SystemTime {
    UNIX_EPOCH + millis(millis_since_1970)
}

pub fn task(id: &str) -> Task<u32> {
    Task::new(id, 0)
}

/// Tasks that are due at once, each with its number as id and payload.
pub fn numbered(count: u32) -> impl Iterator<Item = Task<u32>> {
    (0..count).map(|number| Task::new(number.to_string(), number))
}

/// Options whose leases do not expire during a test.
pub fn lasting() -> Options {
    Options::default().lease(FAR)
}

pub fn brief() -> Options {
    Options::default().lease(BRIEF)
}

impl Fixture {
    pub async fn jobs(&self) -> Queue {
        self.jobs_with(lasting()).await
    }

    /// Another handle to the same queue.
    pub async fn jobs_with<T>(&self, options: Options) -> TaskQueue<T> {
        self.store.queue("jobs", options).await.unwrap()
    }

    /// Claims the first due task, and lets its lease run out.
    pub async fn expired_lease(&self) -> Lease<u32> {
        let lease = claim(&self.jobs_with(brief()).await).await;
        self.pass(BRIEF).await;
        lease
    }
}

pub async fn add(queue: &Queue, task: Task<u32>) -> Added {
    queue.add(task).await.unwrap()
}

pub async fn claim(queue: &Queue) -> Lease<u32> {
    queue.claim().await.unwrap().expect("a task is due")
}

pub async fn lease(queue: &Queue, task: Task<u32>) -> Lease<u32> {
    add(queue, task).await;
    claim(queue).await
}

/// Adds a task and takes it to `state`. From `Leased` on, it must rank first among due tasks.
pub async fn put(queue: &Queue, task: Task<u32>, state: State) {
    match state {
        State::Waiting => assert_eq!(add(queue, task.after(FAR)).await, Added::New),
        State::Due => assert_eq!(add(queue, task).await, Added::New),
        State::Leased => drop(lease(queue, task).await),
        State::Done => lease(queue, task).await.ack().await.unwrap(),
        State::Dead => lease(queue, task).await.bury("broken").await.unwrap(),
        _ => panic!("no way to reach {state:?}"),
    }
}

/// One task in each state, with the state's name as its id.
pub async fn put_in_every_state(queue: &Queue) {
    for (state, priority) in STATES.into_iter().zip(1..) {
        let task = Task::new(name(state), 7).priority(priority).version(3);
        put(queue, task, state).await;
    }
}

pub fn name(state: State) -> String {
    format!("{state:?}")
}

/// It is [`timeless`].
pub async fn status(queue: &Queue, id: &str) -> Status {
    timeless(queue.status(id).await.unwrap().expect("the id is held"))
}

pub async fn state(queue: &Queue, id: &str) -> Option<State> {
    queue.status(id).await.unwrap().map(|status| status.state)
}

/// Every task, [`timeless`] and sorted by id.
pub async fn everything(queue: &Queue) -> Vec<Status> {
    let mut all = Vec::new();
    for state in STATES {
        let page = queue.list(state, None, usize::MAX).await.unwrap();
        all.extend(page.tasks.into_iter().map(timeless));
    }
    all.sort_by(|a, b| a.id.cmp(&b.id));
    all
}

/// Without the time remaining, so that two looks at an unchanged task are equal.
pub fn timeless(mut status: Status) -> Status {
    status.remaining = Duration::ZERO;
    status.successor = status.successor.map(|next| Box::new(timeless(*next)));
    status
}

/// In the order of `STATES`.
pub async fn counts(queue: &Queue) -> [u64; 5] {
    let counts = queue.counts().await.unwrap();
    [
        counts.waiting,
        counts.due,
        counts.leased,
        counts.done,
        counts.dead,
    ]
}

/// Claims and acknowledges until nothing is due, and returns the ids.
pub async fn drain(queue: &Queue) -> Vec<String> {
    let mut ids = Vec::new();
    while let Some(lease) = queue.claim().await.unwrap() {
        lease.ack().await.unwrap();
        ids.push(lease.id().to_owned());
    }
    ids
}

/// Claims `count` tasks with many calls in flight, so that a durable store can share its commits.
pub async fn claim_many(queue: &Queue, count: u32) -> Vec<Lease<u32>> {
    let mut leases = Vec::new();
    for first in (0..count).step_by(500) {
        let claims = (first..count.min(first + 500)).map(|_| claim(queue));
        leases.extend(futures::future::join_all(claims).await);
    }
    leases
}

pub async fn assert_nothing_due(queue: &Queue) {
    let claimed = queue.claim().await.unwrap();
    assert!(claimed.is_none(), "claimed {claimed:?}");
}

#[track_caller]
pub fn assert_lost(result: Result<(), Error>) {
    let error = result.unwrap_err();
    assert!(error.is_lease_lost(), "{error}");
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Error>, naming: &str) {
    let error = result.unwrap_err();
    assert!(error.is_invalid_input(), "{error}");
    assert!(error.to_string().contains(naming), "{error}");
}
