//! Tells the other instances which workers this `Store` is running: one stored report, however many queues.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Shared;
use crate::error::Error;
use crate::tasks::WorkerStatus;
use crate::tasks::backend::{Backend, REPORT_LIFE_MS};
use crate::tasks::model::time::{floor_millis, system_time};
use crate::tasks::observe::Roster;

/// So that one report can be lost.
const REPORT_EVERY: Duration = Duration::from_millis(REPORT_LIFE_MS / 3);
/// Workers that start together share a report.
const SHORTEST_GAP: Duration = Duration::from_millis(50);
/// How long taking a worker off the list may hold up a shutdown. If it fails, the last report lapses.
const LEAVING_TIME: Duration = Duration::from_millis(300);

pub struct Reporter {
    backend: Arc<dyn Backend>,
    /// Tells this `Store`'s report from the others, whatever their instances are called. It fits every store's integers.
    id: u64,
    is_running: AtomicBool,
    /// The roster's revision in the last report that was tried.
    reported: watch::Sender<u64>,
}

/// As it is stored.
#[derive(Serialize, Deserialize)]
struct Report {
    instance: String,
    /// Each one's queue, concurrency and running handlers.
    workers: Vec<(String, usize, usize)>,
}

impl Report {
    fn of(roster: &Roster) -> Self {
        let workers = roster.workers().into_iter();
        let workers =
            workers.map(|worker| (worker.queue.clone(), worker.concurrency(), worker.running()));
        Self {
            instance: roster.instance().to_string(),
            workers: workers.collect(),
        }
    }

    fn into_statuses(self, seen_ms: u64) -> impl Iterator<Item = WorkerStatus> {
        (self.workers.into_iter()).map(move |(queue, concurrency, running)| WorkerStatus {
            queue,
            instance: self.instance.clone(),
            concurrency,
            running,
            last_seen: system_time(seen_ms),
        })
    }
}

impl Reporter {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            id: RandomState::new().hash_one(()) >> 1,
            is_running: AtomicBool::new(false),
            reported: watch::Sender::new(0),
        }
    }
}

impl Shared {
    /// Reports go on for as long as the roster has workers. No other instance can reach a `memory:` store, which makes none.
    pub fn start_reporting(self: &Arc<Self>) {
        if self.background.has_own_thread() && !self.reporter.is_running.swap(true, SeqCst) {
            self.background
                .spawn_before_close(self.clone().keep_reporting());
        }
    }

    async fn keep_reporting(self: Arc<Self>) {
        let Reporter {
            backend,
            id,
            is_running,
            reported,
        } = &self.reporter;
        let (mut changes, mut closing) = (self.roster.revision(), self.background.closing.watch());
        let mut has_warned = false;
        loop {
            let (revision, report) = (*changes.borrow_and_update(), Report::of(&self.roster));
            let is_last = report.workers.is_empty() || *closing.borrow();
            let json = (!is_last)
                .then(|| serde_json::to_string(&report).expect("a report always encodes"));
            let give_up = async {
                match is_last {
                    true => sleep(LEAVING_TIME).await,
                    false => drop(closing.wait_for(|closing| *closing).await),
                }
            };
            let outcome = tokio::select! {
                outcome = backend.report_workers(*id, json) => outcome,
                () = give_up => Ok(()),
            };
            // An outage has a warning of its own.
            if let Err(error) = outcome
                && !(error.is_unavailable() || error.is_closed() || has_warned)
            {
                tracing::warn!(%error, "could not list this instance's workers");
                has_warned = true;
            }
            reported.send_replace(revision);
            if is_last {
                is_running.store(false, SeqCst);
                // A worker that started meanwhile found this still running.
                if !*closing.borrow() && !self.roster.workers().is_empty() {
                    self.start_reporting();
                }
                return;
            }
            tokio::select! {
                _ = async { tokio::join!(changes.changed(), sleep(SHORTEST_GAP)) } => {}
                _ = closing.wait_for(|closing| *closing) => {}
                () = sleep(REPORT_EVERY) => {}
            }
        }
    }

    /// Waits, briefly, until the other instances can see the roster as it is now.
    pub async fn until_reported(&self) {
        let (wanted, mut reported) = (
            *self.roster.revision().borrow(),
            self.reporter.reported.subscribe(),
        );
        if self.reporter.is_running.load(SeqCst) {
            tokio::select! {
                _ = reported.wait_for(|revision| *revision >= wanted) => {}
                () = self.background.sleep(LEAVING_TIME) => {}
            }
        }
    }

    /// This `Store`'s own come from its roster, so they are never out of date.
    pub async fn list_workers(&self) -> Result<Vec<WorkerStatus>, Error> {
        let Reporter { backend, id, .. } = &self.reporter;
        let (mut workers, own) = (Vec::new(), Report::of(&self.roster));
        for stored in backend.worker_reports().await? {
            let report = serde_json::from_str::<Report>(&stored.json).ok();
            let report = report.filter(|_| stored.reporter != *id).into_iter();
            workers.extend(report.flat_map(|report| report.into_statuses(stored.seen_ms)));
        }
        if !own.workers.is_empty() {
            workers.extend(own.into_statuses(floor_millis(backend.now().await?)));
        }
        workers.sort_by(|left, right| {
            (&left.queue, &left.instance).cmp(&(&right.queue, &right.instance))
        });
        Ok(workers)
    }
}
