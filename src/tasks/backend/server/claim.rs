//! What a claim needs on any server: a size and a lane that suit the link, an alarm if it finds nothing, and
//! telling a lost reply from a claim that was never sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Lane, Watched};
use crate::error::Error;
use crate::tasks::backend::{Claim, Claimed};

/// After a claim that carried this much and took this long, the queue's next goes in the slow lane.
const BULKY_BYTES: usize = 256 << 10;
const BULKY_TIME: Duration = Duration::from_millis(50);

/// What one queue's claims have shown of their cost.
pub(crate) struct Pace {
    time_limit: Duration,
    largest_claim: usize,
    /// It falls to one after a claim that ran out of time, and doubles with each that is quick.
    most_tasks: AtomicUsize,
    is_slow: AtomicBool,
}

impl Pace {
    pub fn new(time_limit: Duration, largest_claim: usize) -> Self {
        Self {
            time_limit,
            largest_claim,
            most_tasks: AtomicUsize::new(largest_claim),
            is_slow: AtomicBool::new(false),
        }
    }
}

/// Whether a claim has been sent.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<AtomicBool>);

impl Receipt {
    pub fn mark_sent(&self) {
        self.0.store(true, Relaxed);
    }
}

/// `send` makes the claim in the lane that it is given.
pub(crate) async fn claim<Q: Watched, Fut>(
    queue: &Arc<Q>,
    pace: &Pace,
    mut claim: Claim,
    send: impl FnOnce(Claim, Lane, Receipt) -> Fut,
) -> Result<Claimed, Error>
where
    Fut: Future<Output = Result<Claimed, Error>>,
{
    let mut lane = Lane::Work;
    if pace.is_slow.load(Relaxed) {
        // The answer shows that earlier results are stored, and that this claim's can be.
        Q::look(std::slice::from_ref(queue), Lane::Work).await?;
        lane = Lane::Slow;
    }
    let most_tasks = pace.most_tasks.load(Relaxed);
    claim.limit = claim.limit.min(most_tasks);
    let (receipt, started) = (Receipt::default(), Instant::now());
    let claimed = send(claim, lane, receipt.clone()).await;
    let was_quick = started.elapsed() < pace.time_limit / 4;
    match claimed {
        Ok(Claimed::Tasks(tasks)) => {
            let bytes: usize = tasks.iter().map(|task| task.payload.len()).sum();
            pace.is_slow.store(
                bytes >= BULKY_BYTES && started.elapsed() >= BULKY_TIME,
                Relaxed,
            );
            if was_quick {
                (pace.most_tasks).store(pace.largest_claim.min(2 * most_tasks), Relaxed);
            }
            Ok(Claimed::Tasks(tasks))
        }
        Ok(Claimed::Nothing { wait }) => {
            // The alarm does the waiting, since another process's claim can call it off.
            queue.alarm().ring_within(wait);
            Ok(Claimed::Nothing {
                wait: Duration::MAX,
            })
        }
        Err(error) if error.is_unavailable() && receipt.0.load(Relaxed) => {
            if !was_quick {
                pace.is_slow.store(true, Relaxed);
                pace.most_tasks.store(1, Relaxed);
            }
            Ok(Claimed::Unanswered(error))
        }
        claimed => claimed,
    }
}
