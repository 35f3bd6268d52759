//! A file to which every process appends what it is about to do, and what it was told.
//!
//! An entry is one `write` in append mode. So it outlives its process, and its position orders it
//! against all the others without any clock.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Names a task, a call or a lease. No id is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u64);

impl Id {
    const PER_INSTANCE: u64 = 1_000_000_000;

    pub fn new(instance: u64, serial: u64) -> Self {
        Self(instance * Self::PER_INSTANCE + serial)
    }

    /// The instance that made it.
    pub fn instance(self) -> u64 {
        self.0 / Self::PER_INSTANCE
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Entry {
    /// Written both before and after the store's clock is set to this time.
    Clock {
        ms: u64,
    },
    /// Written before the fault is injected.
    Fault {
        fault: Fault,
        instance: u64,
    },
    /// Written before the task is added. A group is named after its first task.
    Member {
        task: Id,
        group: Id,
    },
    /// Written before the call is made. With no `Answer`, it may take effect at any later time.
    Call {
        call: Id,
        task: Id,
        lease: Option<Id>,
        operation: Operation,
    },
    Answer {
        call: Id,
        applied: bool,
    },
    /// A task reached a handler.
    Delivery {
        lease: Id,
        task: Id,
        attempt: u32,
        due_ms: u64,
    },
    /// The instance's leases may be given back from here on, by its shutdown or by a copy.
    Stopping {
        instance: u64,
    },
    /// A call's future was dropped before its answer.
    Dropped,
    /// A call failed with `is_unavailable()`.
    Unavailable,
    /// What the store holds at the end of the run.
    Found {
        task: Id,
        state: FinalState,
        attempts: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Add { delay_ms: u64 },
    Cancel,
    Postpone { delay_ms: u64 },
    Renew,
    Ack,
    Snooze { delay_ms: u64 },
    Fail { delay_ms: u64 },
    Bury,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FinalState {
    Done,
    Dead,
    /// Waiting, due or leased.
    Unfinished,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    KillWorker,
    StopWorker,
    FreezeWorker,
    DropFutures,
    ClockForward,
    ClockBack,
    HoldWriteLock,
    KillServer,
    FreezeServer,
    LoseRequests,
    LoseReplies,
    KillStandby,
    FailOver,
}

pub struct Ledger(File);

impl Ledger {
    pub fn open(path: &Path) -> Self {
        Self(
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .expect("the ledger opens"),
        )
    }

    pub fn write(&self, entry: Entry) {
        // The newline comes first, so that an entry cut short by SIGKILL cannot spoil the next.
        let line = format!("\n{}", serde_json::to_string(&entry).unwrap());
        let written = (&self.0)
            .write(line.as_bytes())
            .expect("the ledger has room");
        assert_eq!(written, line.len(), "the ledger has no room");
    }
}

/// Leaves out any entry that was cut short, since its process did not go on to act on it.
pub fn read(path: &Path) -> Vec<Entry> {
    let parse = |line| match serde_json::from_str(line) {
        Ok(entry) => Some(entry),
        Err(error) if error.is_eof() => None,
        Err(error) => panic!("the ledger has the line {line:?}: {error}"),
    };
    let text = fs::read_to_string(path).expect("the ledger can be read");
    text.lines().filter_map(parse).collect()
}
