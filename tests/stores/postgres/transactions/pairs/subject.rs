//! The task of one case in the store, and each call on it.

use std::time::{Duration, SystemTime};

use duewheel::tasks::{Error, Lease, Status, Task};
use tokio_postgres::Client;

use super::super::support::{HOUR, Queue};
use super::case::*;

pub struct Subject<'a> {
    pub id: String,
    pub started: SystemTime,
    queue: &'a Queue,
    lease: Option<Lease<u32>>,
}

impl<'a> Subject<'a> {
    /// The queue must be empty. A task that is to fall due does so `margin` after `started`.
    pub async fn create(queue: &'a Queue, id: String, start: Start, margin: Duration) -> Self {
        let started = SystemTime::now();
        let due = match start {
            Start::Waiting => started + HOUR * START.hours,
            Start::FallingDue => started + margin,
            _ => started - Duration::from_secs(1),
        };
        if start != Start::Absent {
            let task = Task::new(&id, START.payload).version(1).at(due);
            queue.add(task).await.unwrap();
        }
        let mut lease = None;
        if start.has_lease() {
            let lease = lease.insert(queue.claim().await.unwrap().expect("the task is due"));
            match start {
                Start::Done => lease.ack().await.unwrap(),
                Start::Dead => lease.bury("broken").await.unwrap(),
                _ => {}
            }
        }
        Self {
            id,
            started,
            queue,
            lease,
        }
    }

    pub async fn call_in(&self, tx: &mut Client, call: Call, with: Arguments) -> Answer {
        let (queue, id, delay) = (self.queue, &self.id, HOUR * with.hours);
        let answer = match call {
            Call::Add(_) | Call::AddHigherVersion => queue
                .add_in(tx, self.task(call, with))
                .await
                .map(Answer::Added),
            Call::Cancel => queue.cancel_in(tx, id).await.map(Answer::Cancel),
            Call::Postpone => queue.postpone_in(tx, id, delay).await.map(Answer::Applied),
            Call::Reschedule => queue
                .reschedule_in(tx, id, delay)
                .await
                .map(Answer::Applied),
            Call::Remove => queue.remove_in(tx, id).await.map(|it| self.removed(it)),
            Call::Ack => self
                .lease()
                .ack_in(tx)
                .await
                .map(|()| Answer::Applied(true)),
            Call::Claim => unreachable!("there is no claim_in"),
        };
        answer.unwrap_or_else(refusal)
    }

    pub async fn call(&self, call: Call, with: Arguments) -> Answer {
        let (queue, id, delay) = (self.queue, &self.id, HOUR * with.hours);
        let answer = match call {
            Call::Add(_) | Call::AddHigherVersion => {
                queue.add(self.task(call, with)).await.map(Answer::Added)
            }
            Call::Cancel => queue.cancel(id).await.map(Answer::Cancel),
            Call::Postpone => queue.postpone(id, delay).await.map(Answer::Applied),
            Call::Reschedule => queue.reschedule(id, delay).await.map(Answer::Applied),
            Call::Remove => queue.remove(id).await.map(|it| self.removed(it)),
            Call::Ack => self.lease().ack().await.map(|()| Answer::Applied(true)),
            Call::Claim => {
                (queue.claim().await).map(|lease| Answer::Claimed(lease.map(Lease::into_payload)))
            }
        };
        answer.unwrap_or_else(refusal)
    }

    pub fn summarize(&self, status: Status) -> Summary {
        let due_in = status.due.duration_since(self.started).unwrap_or_default();
        Summary {
            state: status.state,
            version: status.version,
            payload: status.payload.map(|json| json.parse().unwrap()),
            attempts: status.attempts,
            due_in_hours: (due_in + HOUR / 2).as_secs() / HOUR.as_secs(),
            successor: status.successor.map(|it| Box::new(self.summarize(*it))),
        }
    }

    fn task(&self, call: Call, with: Arguments) -> Task<u32> {
        let task = Task::new(&self.id, with.payload).after(HOUR * with.hours);
        match call {
            Call::Add(rule) => task.version(1).on_duplicate(rule),
            _ => task.version(2),
        }
    }

    fn lease(&self) -> &Lease<u32> {
        self.lease.as_ref().expect("the task was claimed")
    }

    fn removed(&self, status: Option<Status>) -> Answer {
        Answer::Removed(status.map(|status| self.summarize(status)))
    }
}

fn refusal(error: Error) -> Answer {
    match error {
        _ if error.is_lease_lost() => Answer::Applied(false),
        _ if error.is_conflict() => Answer::Conflict,
        _ => Answer::Failed(error.to_string()),
    }
}
