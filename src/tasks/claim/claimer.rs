//! The loop that the consumer and the worker share: claim, and wait until it is worth claiming again.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Claimant, Found, claim};
use crate::client::backoff::Backoff;
use crate::error::Error;
use crate::tasks::handle::Handle;
use crate::tasks::model::Suspects;
use crate::tasks::schedules::Ticker;

pub struct Claimer {
    handle: Arc<Handle>,
    claimant: Option<Claimant>,
    wake_ups: watch::Receiver<()>,
    pause: Option<Pause>,
    failures: u32,
    ticker: Ticker,
}

#[derive(Clone, Copy)]
enum Pause {
    /// Nothing could be claimed. A wake-up ends it early.
    Idle {
        until: Option<Instant>,
        passed_over_suspects: bool,
    },
    Outage {
        until: Instant,
    },
}

impl Claimer {
    pub fn new(handle: Arc<Handle>, claimant: Option<Claimant>) -> Self {
        Self {
            wake_ups: handle.store.wake_ups(),
            ticker: Ticker::start(&handle),
            handle,
            claimant,
            pause: None,
            failures: 0,
        }
    }

    /// Waits until a claim is worth making. Cancel-safe.
    pub async fn pause(&mut self) {
        match self.pause {
            Some(Pause::Idle {
                until,
                passed_over_suspects,
            }) => {
                let time_is_up = async {
                    match until {
                        Some(until) => sleep_until(until).await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    // Closing the store also ends this.
                    _ = self.wake_ups.changed() => {}
                    () = self.handle.shared.suspects.until_over(), if passed_over_suspects => {}
                    () = time_is_up => {}
                }
            }
            Some(Pause::Outage { until }) => sleep_until(until).await,
            None => {}
        }
        self.pause = None;
    }

    /// Claims up to `limit` tasks that are no suspects, and sets the next pause. `None` once the store is
    /// closed.
    pub async fn claim(&mut self, limit: usize) -> Option<Result<Found, Error>> {
        let suspects = match self.handle.shared.suspects.is_taken() {
            true => Suspects::PassOver,
            false => Suspects::StopBefore,
        };
        self.ask(limit, suspects).await
    }

    /// After [`Found::SuspectIsNext`], claims that task with a turn of up to `longest`. It may be an
    /// ordinary task or none by now, since someone else can have been first.
    pub async fn claim_suspect(&mut self, longest: Duration) -> Option<Result<Found, Error>> {
        let Some(turn) = self.handle.shared.suspects.try_take(longest) else {
            return self.ask(1, Suspects::PassOver).await;
        };
        let claimed = self.ask(1, Suspects::Claim).await;
        if let Some(Ok(Found::Tasks(tasks))) = &claimed
            && tasks[0].is_suspect()
        {
            tasks[0].keep_turn(turn);
        }
        claimed
    }

    async fn ask(&mut self, limit: usize, suspects: Suspects) -> Option<Result<Found, Error>> {
        // Cleared before the claim, so that a change which the claim misses still wakes us.
        self.wake_ups.mark_unchanged();
        self.ticker.note_claim();
        let claimed = match claim(&self.handle, limit, suspects, self.claimant.as_ref()).await {
            // Redis passes over only so many.
            Ok(Found::SuspectIsNext) if suspects == Suspects::PassOver => Ok(Found::Nothing {
                wait: Duration::from_secs(1),
            }),
            claimed => claimed,
        };
        let (queue, failures) = (&self.handle.name, std::mem::take(&mut self.failures));
        match &claimed {
            Ok(Found::Nothing { wait }) => {
                self.pause = Some(Pause::Idle {
                    until: Instant::now().checked_add(*wait),
                    passed_over_suspects: suspects == Suspects::PassOver,
                });
            }
            Ok(Found::Tasks(_) | Found::SuspectIsNext) => {}
            Err(_) if self.handle.shared.background.closing.is_set() => return None,
            Err(error) => {
                tracing::warn!(queue, %error, "could not claim");
                if error.is_closed() {
                    return None;
                }
                self.failures = failures.saturating_add(1);
                let until = Instant::now() + Backoff::OUTAGE.after(self.failures);
                self.pause = Some(Pause::Outage { until });
            }
        }
        Some(claimed)
    }
}
