//! The ledger's entries, sorted by task. Every `usize` here is a position in the ledger.

use std::collections::{BTreeMap, HashMap};

use crate::clock_history::ClockHistory;
use crate::ledger::{Entry, FinalState, Id, Operation};

#[derive(Default)]
pub struct History {
    pub tasks: BTreeMap<Id, TaskHistory>,
    pub clock: ClockHistory,
    /// Each group's tasks.
    pub groups: HashMap<Id, Vec<Id>>,
    /// From where each instance's leases may have been given back.
    pub stops: HashMap<u64, usize>,
}

#[derive(Default)]
pub struct TaskHistory {
    pub group: Option<Id>,
    pub calls: Vec<Call>,
    pub deliveries: Vec<Delivery>,
    /// Its state and attempts at the end, unless the store no longer had it.
    pub found: Option<(FinalState, u32)>,
}

pub struct Call {
    pub at: usize,
    pub operation: Operation,
    pub lease: Option<Id>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Applied { at: usize },
    Refused { at: usize },
    Unknown,
}

pub struct Delivery {
    pub at: usize,
    pub lease: Id,
    pub attempt: u32,
    pub due_ms: u64,
}

impl History {
    pub fn new(entries: &[Entry]) -> Self {
        let mut history = Self::default();
        let mut open_calls = HashMap::new();
        for (at, &entry) in entries.iter().enumerate() {
            match entry {
                Entry::Clock { ms } => history.clock.push(at, ms),
                Entry::Stopping { instance } => _ = history.stops.entry(instance).or_insert(at),
                Entry::Member { task, group } => {
                    history.task(task).group = Some(group);
                    history.groups.entry(group).or_default().push(task);
                }
                Entry::Call {
                    call,
                    task,
                    lease,
                    operation,
                } => {
                    let calls = &mut history.task(task).calls;
                    open_calls.insert(call, (task, calls.len()));
                    calls.push(Call {
                        at,
                        operation,
                        lease,
                        outcome: Outcome::Unknown,
                    });
                }
                Entry::Answer { call, applied } => {
                    let (task, index) = open_calls.remove(&call).expect("an answer has a call");
                    history.task(task).calls[index].outcome = match applied {
                        true => Outcome::Applied { at },
                        false => Outcome::Refused { at },
                    };
                }
                Entry::Delivery {
                    lease,
                    task,
                    attempt,
                    due_ms,
                } => {
                    let delivery = Delivery {
                        at,
                        lease,
                        attempt,
                        due_ms,
                    };
                    history.task(task).deliveries.push(delivery);
                }
                Entry::Found {
                    task,
                    state,
                    attempts,
                } => {
                    history.task(task).found = Some((state, attempts));
                }
                Entry::Fault { .. } | Entry::Dropped | Entry::Unavailable => {}
            }
        }
        history
    }

    /// The other tasks of this one's group.
    pub fn siblings<'a>(
        &'a self,
        task: &'a TaskHistory,
    ) -> impl Iterator<Item = (Id, &'a TaskHistory)> {
        let ids = task.group.iter().flat_map(|group| &self.groups[group]);
        let members = ids.map(|&id| (id, &self.tasks[&id]));
        members.filter(move |&(_, member)| !std::ptr::eq(member, task))
    }

    fn task(&mut self, id: Id) -> &mut TaskHistory {
        self.tasks.entry(id).or_default()
    }
}

impl TaskHistory {
    /// The call that added it, and its delay.
    pub fn add(&self) -> Option<(&Call, u64)> {
        self.calls.iter().find_map(|call| match call.operation {
            Operation::Add { delay_ms } => Some((call, delay_ms)),
            _ => None,
        })
    }

    /// The calls that the store acknowledged as applied.
    pub fn applied(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.applied_by().is_some())
    }

    pub fn calls_on(&self, delivery: &Delivery) -> impl Iterator<Item = &Call> {
        let lease = Some(delivery.lease);
        self.calls.iter().filter(move |call| call.lease == lease)
    }

    /// The deliveries whose lease the store went on to honour, each with the last call that it
    /// applied. Such a lease was in force from its delivery until that call.
    ///
    /// Any other delivery may be stale: a process that is frozen just after a claim reports it
    /// when the lease has long expired. So its position says nothing about the order of leases.
    pub fn live_deliveries(&self) -> impl Iterator<Item = (&Delivery, &Call)> {
        self.deliveries.iter().filter_map(|delivery| {
            let applied = self
                .calls_on(delivery)
                .filter(|call| call.applied_by().is_some());
            Some((delivery, applied.last()?))
        })
    }

    pub fn final_state(&self) -> Option<FinalState> {
        self.found.map(|(state, _)| state)
    }
}

impl Call {
    /// The position of the answer, if that said that the call was applied.
    pub fn applied_by(&self) -> Option<usize> {
        match self.outcome {
            Outcome::Applied { at } => Some(at),
            Outcome::Refused { .. } | Outcome::Unknown => None,
        }
    }

    pub fn ends_lease(&self) -> bool {
        self.lease.is_some() && self.operation != Operation::Renew
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.operation, Operation::Fail { .. })
    }
}
