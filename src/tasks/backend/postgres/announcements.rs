//! What a `NOTIFY` says, and how it keeps many instances from all claiming for one task.
//!
//! The instance whose claim last took tasks *leads*: it claims as soon as one is due. The others wait a moment, in
//! which the leader's claim calls them off. If it is full or gone, the first of them to claim leads in its place.
//!
//! | Payload | Sent by |
//! | --- | --- |
//! | `KEY` | A change to the queue or its schedules |
//! | `KEY WAIT_US TRANSACTION` | A transaction that wrote a task which is due soon |
//! | `KEY WAIT_US SNAPSHOT CALLER` | A claim that left nothing due. A wait of -1 means that nothing is near. |

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::queue::Queue;
use crate::tasks::backend::next_token;
use crate::tasks::backend::server::Lookout;

/// How much longer than the leader another instance waits. The least is about what a claim and its commit take.
const FOLLOWING: Range<Duration> = Duration::from_millis(4)..Duration::from_millis(24);
/// An older one has long been seen by every claim.
const MOST_UNSEEN: usize = 64;

pub(super) struct Announcements {
    /// Tells this instance's claims from its rivals'.
    pub own_id: u64,
    /// The transactions that announced a task, and that no claim is known to have seen.
    unseen: Mutex<VecDeque<u64>>,
}

impl Announcements {
    pub fn new() -> Self {
        Self {
            own_id: next_token(),
            unseen: Mutex::default(),
        }
    }
}

pub(super) fn lead(queue: &Queue) {
    queue.alarm.set_spread(Duration::ZERO..Duration::ZERO);
}

/// `None` if the payload concerns none of these queues.
pub(super) fn hear(lookout: &Lookout<Queue>, payload: &str) -> Option<()> {
    let mut words = payload.split(' ');
    let queue = lookout.find::<i64>(&words.next()?.parse().ok()?)?;
    let Some((wait_us, source)) = words.next().zip(words.next()) else {
        queue.alarm.ring();
        return Some(());
    };
    let wait = wait_us.parse().map_or(Duration::MAX, Duration::from_micros);
    let unseen = queue.announcements.unseen.lock();
    let mut unseen = unseen.unwrap_or_else(PoisonError::into_inner);
    let Some(caller) = words.next() else {
        if unseen.len() == MOST_UNSEEN {
            unseen.pop_front();
        }
        unseen.push_back(source.parse().ok()?);
        queue.alarm.hear(wait, false);
        return Some(());
    };
    // A task that committed while the claim ran is still to be claimed.
    unseen.retain(|&transaction| has_seen(source, transaction) != Some(true));
    if caller.parse() != Ok(queue.announcements.own_id) {
        queue.alarm.set_spread(FOLLOWING);
        queue.alarm.hear(wait, unseen.is_empty());
    }
    Some(())
}

/// A snapshot is `XMIN:XMAX:` and the transactions that were open, separated by commas.
fn has_seen(snapshot: &str, transaction: u64) -> Option<bool> {
    let (next, open) = snapshot.split_once(':')?.1.split_once(':')?;
    let was_open = open.split(',').any(|open| open.parse() == Ok(transaction));
    Some(transaction < next.parse().ok()? && !was_open)
}
