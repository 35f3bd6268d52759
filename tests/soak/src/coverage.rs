//! Counts what really happened in a run, so that one in which nothing did cannot pass.

use std::fmt;
use std::ops::Range;

use crate::history::{Call, History, Outcome, TaskHistory};
use crate::ledger::{Entry, Fault, Operation};

pub struct Coverage(Vec<Row>);

struct Row {
    name: String,
    tried: usize,
    effective: usize,
}

type IsKind = fn(Operation) -> bool;

const OPERATIONS: [(&str, IsKind); 8] = [
    ("add", |it| matches!(it, Operation::Add { .. })),
    ("cancel", |it| it == Operation::Cancel),
    ("postpone", |it| matches!(it, Operation::Postpone { .. })),
    ("renew", |it| it == Operation::Renew),
    ("ack", |it| it == Operation::Ack),
    ("snooze", |it| matches!(it, Operation::Snooze { .. })),
    ("fail", |it| matches!(it, Operation::Fail { .. })),
    ("bury", |it| it == Operation::Bury),
];

impl Coverage {
    pub fn new(entries: &[Entry], history: &History, faults: &[Fault]) -> Self {
        let faults = faults.iter().map(|&fault| {
            let effects = injections(entries, fault)
                .map(|(instance, window)| took_effect(fault, instance, window, entries, history));
            Row::new(format!("{fault:?}"), effects)
        });
        let operations = OPERATIONS.iter().map(|(name, is_kind)| {
            let calls = history.tasks.values().flat_map(|task| &task.calls);
            let calls = calls.filter(|call| is_kind(call.operation));
            Row::new(
                name.to_string(),
                calls.map(|call| call.applied_by().is_some()),
            )
        });
        let members = history.tasks.values().filter(|task| task.group.is_some());
        let waits = members.map(|task| waited_for_group(task, history));
        let groups = Row::new("group".into(), waits);
        Self(faults.chain(operations).chain([groups]).collect())
    }

    /// The kinds of fault and of call that never took effect.
    pub fn missing(&self) -> Vec<&str> {
        let rows = self.0.iter().filter(|row| row.effective == 0);
        rows.map(|row| row.name.as_str()).collect()
    }
}

impl Row {
    fn new(name: String, effects: impl Iterator<Item = bool>) -> Self {
        let effects: Vec<_> = effects.collect();
        let effective = effects.iter().filter(|&&effect| effect).count();
        Self {
            name,
            tried: effects.len(),
            effective,
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<14}{:>8}{:>16}", "", "tried", "seen to act")?;
        for row in &self.0 {
            writeln!(f, "{:<14}{:>8}{:>16}", row.name, row.tried, row.effective)?;
        }
        Ok(())
    }
}

/// For each fault of this kind, the instance and the positions up to the next fault.
fn injections(entries: &[Entry], kind: Fault) -> impl Iterator<Item = (u64, Range<usize>)> {
    entries
        .iter()
        .enumerate()
        .filter_map(move |(at, entry)| match *entry {
            Entry::Fault { fault, instance } if fault == kind => {
                let later = entries[at + 1..].iter();
                let length = later
                    .take_while(|entry| !matches!(entry, Entry::Fault { .. }))
                    .count();
                Some((instance, at..at + 1 + length))
            }
            _ => None,
        })
}

fn took_effect(
    fault: Fault,
    instance: u64,
    window: Range<usize>,
    entries: &[Entry],
    history: &History,
) -> bool {
    let (mut entries, mut tasks) = (entries[window.clone()].iter(), history.tasks.values());
    let is_lost_lease = |call: &Call| {
        call.lease.is_some_and(|lease| lease.instance() == instance)
            && matches!(call.outcome, Outcome::Refused { at } if window.contains(&at))
    };
    match fault {
        Fault::KillWorker | Fault::StopWorker => {
            tasks.any(|task| was_interrupted(task, instance, window.start, history))
        }
        Fault::FreezeWorker => tasks.any(|task| task.calls.iter().any(is_lost_lease)),
        Fault::DropFutures => entries.any(|entry| matches!(entry, Entry::Dropped)),
        Fault::ClockForward | Fault::ClockBack => {
            tasks.any(|task| shows_clock(task, &window, history))
        }
        Fault::HoldWriteLock
        | Fault::KillServer
        | Fault::FreezeServer
        | Fault::LoseRequests
        | Fault::LoseReplies
        | Fault::KillStandby
        | Fault::FailOver => entries.any(|entry| matches!(entry, Entry::Unavailable)),
    }
}

/// Whether the instance took the task less than a lease before `fault_at`, and never ended that lease.
fn was_interrupted(task: &TaskHistory, instance: u64, fault_at: usize, history: &History) -> bool {
    task.live_deliveries().any(|(delivery, _)| {
        delivery.lease.instance() == instance
            && delivery.at < fault_at
            && !task.calls_on(delivery).any(Call::ends_lease)
            && history.clock.possible_expiries(delivery.at, fault_at) == 0
    })
}

/// Whether the task was already due at the last call on a lease of its group that came before its own.
fn waited_for_group(task: &TaskHistory, history: &History) -> bool {
    task.live_deliveries().any(|(delivery, _)| {
        let mut others =
            (history.siblings(task)).flat_map(|(_, sibling)| sibling.live_deliveries());
        others.any(|(_, call)| {
            call.at < delivery.at && delivery.due_ms < history.clock.earliest(call.at, call.at)
        })
    })
}

/// Whether the task was added within `window`, and its due time was counted from the stepped clock.
fn shows_clock(task: &TaskHistory, window: &Range<usize>, history: &History) -> bool {
    let (Some((add, delay_ms)), Some(delivery)) = (task.add(), task.deliveries.first()) else {
        return false;
    };
    window.contains(&add.at) && {
        let now_ms = history.clock.earliest(add.at, add.at);
        // Valkey reads a frozen clock a fraction of a millisecond ahead, and a due time rounds up.
        let expected = now_ms + delay_ms..=now_ms + delay_ms + 1;
        now_ms == history.clock.latest(add.at, add.at) && expected.contains(&delivery.due_ms)
    }
}
