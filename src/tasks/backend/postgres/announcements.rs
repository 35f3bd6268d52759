//! What a `NOTIFY` says, and how it keeps many instances from all claiming for one task.
//!
//! The instance whose claim last took tasks *leads*: it claims as soon as one is due. The others wait a moment, in
//! which the leader's claim calls them off. If it is full or gone, the first of them to claim leads in its place.
//! `NOTIFY` makes commits take turns, so an instance calls rivals off only once it has heard of any.
//!
//! | Payload | Sent by |
//! | --- | --- |
//! | `KEY` | A change to the queue or its schedules |
//! | `KEY CALLER` | Now and then, a claim that found nothing, so that the leader hears of it |
//! | `KEY WAIT_US TRANSACTION` | A transaction that wrote a task which is due soon |
//! | `KEY WAIT_US SNAPSHOT CALLER` | A claim that left nothing due. A wait of -1 means that nothing is near. |

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::queue::Queue;
use crate::tasks::backend::next_token;
use crate::tasks::backend::server::Lookout;

/// How much longer than the leader another instance waits. The least is about what a claim and its commit take.
const FOLLOWING: Range<Duration> = Duration::from_millis(4)..Duration::from_millis(24);
/// An older one has long been seen by every claim.
const MOST_UNSEEN: usize = 64;

const GREET_EVERY: Duration = Duration::from_secs(2);
const RIVALS_ARE_GONE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Announcements {
    /// Tells this instance's claims from its rivals'.
    pub own_id: u64,
    heard: Mutex<Heard>,
}

struct Heard {
    /// The transactions that announced a task, and that no claim is known to have seen.
    unseen: VecDeque<u64>,
    rival: Option<Instant>,
    own_greeting: Instant,
}

impl Announcements {
    pub fn new() -> Self {
        Self {
            own_id: next_token(),
            heard: Mutex::new(Heard {
                unseen: VecDeque::new(),
                rival: None,
                own_greeting: Instant::now(),
            }),
        }
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_rivals(&self) -> bool {
        (self.heard().rival).is_some_and(|time| time.elapsed() < RIVALS_ARE_GONE_AFTER)
    }

    pub fn note_greeting(&self) {
        self.heard().own_greeting = Instant::now();
    }

    /// The first wait spares thousands of idle workers a `NOTIFY` each as they start.
    pub fn greets(&self) -> bool {
        self.heard().own_greeting.elapsed() > GREET_EVERY
    }
}

pub(super) fn lead(queue: &Queue) {
    queue.alarm.set_spread(Duration::ZERO..Duration::ZERO);
}

/// `None` if the payload concerns none of these queues.
pub(super) fn hear(lookout: &Lookout<Queue>, payload: &str) -> Option<()> {
    let mut words = payload.split(' ');
    let queue = lookout.find::<i64>(&words.next()?.parse().ok()?)?;
    let wait = |wait_us: &str| wait_us.parse().map_or(Duration::MAX, Duration::from_micros);
    let is_own = |caller: &str| caller.parse() == Ok(queue.announcements.own_id);
    let mut heard = queue.announcements.heard();
    match [words.next(), words.next(), words.next()] {
        [None, ..] => queue.alarm.ring(),
        [Some(caller), None, _] if is_own(caller) => {}
        [Some(_), None, _] => heard.rival = Some(Instant::now()),
        [Some(wait_us), Some(transaction), None] => {
            if heard.unseen.len() == MOST_UNSEEN {
                heard.unseen.pop_front();
            }
            heard.unseen.push_back(transaction.parse().ok()?);
            queue.alarm.hear(wait(wait_us), false);
        }
        [Some(wait_us), Some(snapshot), Some(caller)] => {
            // A task that committed while the claim ran is still to be claimed.
            (heard.unseen).retain(|&transaction| has_seen(snapshot, transaction) != Some(true));
            if !is_own(caller) {
                heard.rival = Some(Instant::now());
                queue.alarm.set_spread(FOLLOWING);
                queue.alarm.hear(wait(wait_us), heard.unseen.is_empty());
            }
        }
    }
    Some(())
}

/// A snapshot is `XMIN:XMAX:` and the transactions that were open, separated by commas.
fn has_seen(snapshot: &str, transaction: u64) -> Option<bool> {
    let (next, open) = snapshot.split_once(':')?.1.split_once(':')?;
    let was_open = open.split(',').any(|open| open.parse() == Ok(transaction));
    Some(transaction < next.parse().ok()? && !was_open)
}
