//! Writes the ledger of a task, or of a group, by hand.

use duewheel_soak::checks::CHECKS;
use duewheel_soak::history::History;
use duewheel_soak::ledger::{Entry, FinalState, Id, Operation};

#[derive(Clone)]
pub struct Story {
    pub entries: Vec<Entry>,
    now_ms: u64,
    /// The task that the next entries are about.
    task: Id,
    /// The latest delivery, on which lease calls are made.
    lease: Option<Id>,
}

impl Story {
    pub fn new() -> Self {
        let story = Self {
            entries: Vec::new(),
            now_ms: 1_000_000,
            task: Id(0),
            lease: None,
        };
        story.step(0)
    }

    /// The task was added with a delay of 100 ms.
    pub fn added() -> Self {
        Self::new().applied(Operation::Add { delay_ms: 100 })
    }

    /// The task fell due, and is in its first attempt.
    pub fn running() -> Self {
        Self::added().step(100).deliver(1)
    }

    /// Tasks 0 and 1 were added to one group with these delays, and both have fallen due.
    pub fn group(delays_ms: [u64; 2]) -> Self {
        let add = |story: Self, (task, delay_ms)| {
            let member = Entry::Member {
                task: Id(task),
                group: Id(0),
            };
            story
                .about(task)
                .with(member)
                .applied(Operation::Add { delay_ms })
        };
        (0..)
            .zip(delays_ms)
            .fold(Self::new(), add)
            .step(100)
            .about(0)
    }

    pub fn about(self, task: u64) -> Self {
        Self {
            task: Id(task),
            ..self
        }
    }

    pub fn with(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }

    fn new_id(&self) -> Id {
        Id::new(1, self.entries.len() as u64)
    }

    pub fn step(mut self, by_ms: i64) -> Self {
        self.now_ms = self.now_ms.strict_add_signed(by_ms);
        let entry = Entry::Clock { ms: self.now_ms };
        self.with(entry).with(entry)
    }

    pub fn unanswered(self, operation: Operation) -> Self {
        let lease = match operation {
            Operation::Add { .. } | Operation::Cancel | Operation::Postpone { .. } => None,
            _ => self.lease,
        };
        let (call, task) = (self.new_id(), self.task);
        self.with(Entry::Call {
            call,
            task,
            lease,
            operation,
        })
    }

    fn answered(self, operation: Operation, applied: bool) -> Self {
        let call = self.new_id();
        self.unanswered(operation)
            .with(Entry::Answer { call, applied })
    }

    pub fn applied(self, operation: Operation) -> Self {
        self.answered(operation, true)
    }

    pub fn refused(self, operation: Operation) -> Self {
        self.answered(operation, false)
    }

    /// A delivery that nothing shows to be live.
    pub fn report_delivery(mut self, attempt: u32, due_in_ms: u64) -> Self {
        let (lease, due_ms) = (self.new_id(), self.now_ms + due_in_ms);
        self.lease = Some(lease);
        let task = self.task;
        self.with(Entry::Delivery {
            lease,
            task,
            attempt,
            due_ms,
        })
    }

    pub fn deliver(self, attempt: u32) -> Self {
        self.report_delivery(attempt, 0).applied(Operation::Renew)
    }

    /// Lets `meanwhile` deliver a task, then goes back to the present lease.
    pub fn interleave(self, meanwhile: impl FnOnce(Self) -> Self) -> Self {
        let (task, lease) = (self.task, self.lease);
        Self {
            task,
            lease,
            ..meanwhile(self)
        }
    }

    pub fn found(self, state: FinalState, attempts: u32) -> Self {
        let task = self.task;
        self.with(Entry::Found {
            task,
            state,
            attempts,
        })
    }

    pub fn done(self) -> Self {
        self.applied(Operation::Ack).found(FinalState::Done, 1)
    }

    fn broken_promises(&self) -> Vec<&'static str> {
        let history = History::new(&self.entries);
        let broken = CHECKS
            .iter()
            .filter(|check| !check.violations(&history).is_empty());
        broken.map(|check| check.promise).collect()
    }

    #[track_caller]
    pub fn breaks_only(self, promise: &str) {
        assert_eq!(self.broken_promises(), [promise]);
    }

    #[track_caller]
    pub fn passes(self) {
        assert_eq!(self.broken_promises(), [""; 0]);
    }
}
