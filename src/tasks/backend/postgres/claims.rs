//! A round's claims and its calls on leases, as one call of `duewheel.work`, and the bookmark that keeps a
//! claim quick. The head of `sql/claim.sql` explains that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::announcements;
use super::answers::read_text;
use super::batch::{self, Rows};
use super::connection::{Connection, column};
use super::failure::{Failure, wrong_shape};
use super::place::Place;
use super::queue::Queue;
use super::records::{bytea, read_headers, retention_ms};
use crate::error::Error;
use crate::tasks::backend::server::{Lane, Receipt};
use crate::tasks::backend::{Claim, Claimed, ClaimedTask, LeaseId, MAX_CALL_TASKS};

/// Twice what other stores give. A long call holds up no other client here, and has a fixed cost to spread.
pub(super) const LARGEST_CLAIM: usize = 2 * MAX_CALL_TASKS;
/// A bookmark is thrown away this often, so that rows which were edited by hand are found too.
const BOOKMARK_LIFE: Duration = Duration::from_secs(5 * 60);
/// One that was slow to make lasts this many times as long as that took.
const LIFE_PER_WALK: u32 = 100;
/// Lapsed done and dead rows are deleted this often, along with a claim.
const FORGET_EVERY: Duration = Duration::from_millis(500);
/// The search for them starts this far before the last one ended, for acks that were in flight.
const FORGET_OVERLAP_MS: i64 = 1_000;

pub(super) struct ClaimRequest {
    pub queue: Arc<Queue>,
    pub claim: Claim,
    pub lane: Lane,
    pub receipt: Receipt,
    /// Its statement may take this many time limits.
    pub patience: u32,
}

/// What came of sending a claim once.
pub(super) enum Step {
    Done(Claimed),
    /// It had other work to do first.
    Again,
    /// Another instance's claim has kept the queue's lock, for its rate limit or its groups.
    Busy,
    Failed(Error),
}

/// What one claim leaves for the next.
#[derive(Clone)]
pub(super) struct Bookmark {
    created: Instant,
    life: Duration,
    snapshot: Option<String>,
    heads: Vec<i64>,
    forget_from_ms: i64,
    forget_at: Instant,
}

impl Bookmark {
    fn new() -> Self {
        Self {
            created: Instant::now(),
            life: BOOKMARK_LIFE,
            snapshot: None,
            heads: Vec::new(),
            forget_from_ms: 0,
            forget_at: Instant::now(),
        }
    }

    /// A newer connection may lead to another server.
    fn is_valid(&self, connection: &Connection) -> bool {
        self.created >= connection.opened && self.created.elapsed() < self.life
    }
}

impl ClaimRequest {
    pub fn load(&self) -> f32 {
        match self.lane {
            Lane::Slow => 1.0,
            _ => self.claim.limit as f32 / (2 * LARGEST_CLAIM) as f32,
        }
    }

    /// Claims with the same terms can be made as one.
    fn terms(&self) -> impl PartialEq {
        let claim = &self.claim;
        let schedules = (claim.schedule_floor_ms, claim.stops_for_schedules);
        (
            self.queue.key,
            &*claim.instance,
            claim.policy,
            claim.groups,
            claim.suspects,
            claim.rate_limit,
            schedules,
        )
    }
}

/// The requests that share one call of `duewheel.claim`, each with its place in the round.
struct Joined<'a> {
    requests: Vec<(usize, &'a ClaimRequest)>,
    /// One for each task that is wanted.
    tokens: Vec<i64>,
    bookmark: Bookmark,
    forgets: bool,
    greets: bool,
}

/// Gives the answers to the rows, which run first, and a step for each claim.
pub(super) async fn run(
    connection: &Connection,
    rows: &[&Rows],
    claims: &[&ClaimRequest],
) -> Result<(Vec<Vec<String>>, Vec<Step>), Failure> {
    let joined = join(connection, claims);
    let terms = Value::from_iter(joined.iter().map(Joined::to_json)).to_string();
    let columns = batch::columns(rows);
    let mut arguments = batch::as_arguments(&columns);
    arguments.push((&terms, Type::TEXT));
    let sql = "select * from duewheel.work($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
    let patience = claims.iter().map(|claim| claim.patience).max().unwrap_or(1);
    let results = connection
        .query_patiently(sql, &arguments, patience)
        .await?;
    if results.len() != joined.len() {
        return Err(wrong_shape().into());
    }
    let answers = batch::read_answers(rows, &results[0])?;
    let mut steps = Vec::from_iter(claims.iter().map(|_| Step::Busy));
    for (joined, result) in joined.into_iter().zip(&results) {
        let places = Vec::from_iter(joined.requests.iter().map(|(place, _)| *place));
        // The round has committed, so one queue's damaged row must not fail the rest of it.
        if let Err(error) = joined.read(result, &mut steps) {
            (places.iter()).for_each(|&place| steps[place] = Step::Failed(error.clone()));
        }
    }
    Ok((answers, steps))
}

fn join<'a>(connection: &Connection, claims: &[&'a ClaimRequest]) -> Vec<Joined<'a>> {
    let mut all: Vec<Joined> = Vec::new();
    for (place, &request) in claims.iter().enumerate() {
        request.receipt.mark_sent();
        let same = (all.iter()).position(|joined| joined.first().terms() == request.terms());
        let same = same.unwrap_or_else(|| {
            let kept = bookmark_of(&request.queue).clone();
            let kept = kept.filter(|bookmark| bookmark.is_valid(connection));
            let bookmark = kept.unwrap_or_else(Bookmark::new);
            all.push(Joined {
                requests: Vec::new(),
                tokens: Vec::new(),
                greets: request.queue.announcements.greets(),
                forgets: bookmark.forget_at <= Instant::now(),
                bookmark,
            });
            all.len() - 1
        });
        let Claim { limit, token, .. } = request.claim;
        all[same].requests.push((place, request));
        (all[same].tokens).extend(std::iter::repeat_n(token.cast_signed(), limit));
    }
    // A claim under a rate limit or on groups locks its queue until the commit. So they go in one order.
    all.sort_by_key(|joined| joined.first().queue.key);
    all
}

fn bookmark_of(queue: &Queue) -> MutexGuard<'_, Option<Bookmark>> {
    (queue.bookmark.lock()).unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Joined<'a> {
    fn first(&self) -> &'a ClaimRequest {
        self.requests[0].1
    }

    fn to_json(&self) -> Value {
        let ClaimRequest { queue, claim, .. } = self.first();
        json!({
            "key": queue.key,
            "tokens": self.tokens,
            "instance": bytea(&*claim.instance),
            "lease_ms": claim.policy.lease_ms,
            "max_attempts": i32::try_from(claim.policy.max_attempts).unwrap_or(i32::MAX),
            "remember_ms": retention_ms(claim.policy.remember_ms),
            "keep_dead_ms": retention_ms(claim.policy.keep_dead_ms),
            "on_suspect": claim.suspects.name(),
            "snapshot": self.bookmark.snapshot,
            "bookmark": self.bookmark.heads,
            "forget_from_ms": self.forgets.then_some(self.bookmark.forget_from_ms),
            "schedule_floor_ms": claim.schedule_floor_ms,
            "stop_for_schedules": claim.stops_for_schedules,
            "rate": claim.rate_limit.map(|limit| limit.count),
            "window_us": claim.rate_limit.map(|limit| limit.window_us),
            "caller": queue.announcements.own_id,
            "has_rivals": queue.announcements.has_rivals(),
            "greets": self.greets,
            "groups": {
                "concurrency": claim.groups.concurrency,
                "is_ordered": claim.groups.is_ordered,
                "rate": claim.groups.rate_limit.map(|(count, _)| count),
                "window_ms": claim.groups.rate_limit.map(|(_, window_ms)| window_ms),
            },
        })
    }

    /// Saves the bookmark, and shares out the tasks.
    fn read(self, row: &Row, steps: &mut [Step]) -> Result<(), Error> {
        let stopped: Option<&str> = column(row, "stopped")?;
        if stopped == Some("busy") {
            return Ok(());
        }
        let (queue, mut bookmark) = (&self.first().queue, self.bookmark);
        if bookmark.snapshot.is_none() {
            bookmark.life = BOOKMARK_LIFE.max(bookmark.created.elapsed() * LIFE_PER_WALK);
        }
        bookmark.snapshot = column(row, "snapshot")?;
        bookmark.heads = column(row, "bookmark")?;
        let wait_us: Option<i64> = column(row, "wait_us")?;
        let mut wait = wait_us.map_or(Duration::MAX, |us| {
            Duration::from_micros(us.cast_unsigned())
        });
        if let Some(from_ms) = column(row, "more_to_forget_from_ms")? {
            (bookmark.forget_from_ms, wait) = (from_ms, Duration::ZERO);
        } else if self.forgets && stopped != Some("again") {
            bookmark.forget_from_ms = column::<i64>(row, "now_ms")? - FORGET_OVERLAP_MS;
            bookmark.forget_at = Instant::now() + FORGET_EVERY;
        }
        *bookmark_of(queue) = Some(bookmark);
        queue.walks_cut_short.store(0, Relaxed);
        queue.report_expiries(row)?;

        let mut tasks = read_tasks(row, &self.tokens)?.into_iter();
        if tasks.len() > 0 {
            queue.last_claim_size.store(tasks.len(), Relaxed);
            queue.note_tasks_claimed();
            announcements::lead(queue);
        } else if self.greets {
            queue.announcements.note_greeting();
        }
        for (place, request) in self.requests {
            let share: Vec<_> = tasks.by_ref().take(request.claim.limit).collect();
            steps[place] = match stopped {
                _ if !share.is_empty() => Step::Done(Claimed::Tasks(share)),
                Some("suspect") => Step::Done(Claimed::SuspectIsNext),
                Some("schedule") => Step::Done(Claimed::ScheduleIsDue),
                Some(_) => Step::Again,
                None => Step::Done(Claimed::Nothing { wait }),
            };
        }
        Ok(())
    }
}

/// The tasks come as one array for each field, or as nulls if there are none.
fn read_tasks(row: &Row, tokens: &[i64]) -> Result<Vec<ClaimedTask>, Error> {
    let Some(ids) = column::<Option<Vec<Vec<u8>>>>(row, "ids")? else {
        return Ok(Vec::new());
    };
    let (payloads, versions): (Vec<&str>, Vec<&str>) =
        (column(row, "payloads")?, column(row, "versions")?);
    let (priorities, attempts): (Vec<i16>, Vec<i32>) =
        (column(row, "priorities")?, column(row, "attempts_")?);
    let (dues_ms, suspects): (Vec<i64>, Vec<bool>) =
        (column(row, "dues_ms")?, column(row, "suspects")?);
    let headers: Vec<Option<&str>> = column(row, "headers_")?;
    let groups: Vec<Option<&[u8]>> = column(row, "group_names")?;
    let places: Vec<Place> = column(row, "places")?;
    let task = |(index, id): (usize, Vec<u8>)| {
        Some(ClaimedTask {
            lease: LeaseId {
                task: read_text(id).ok()?.into(),
                token: tokens.get(index)?.cast_unsigned(),
                place: Some(places.get(index)?.0),
            },
            payload: (*payloads.get(index)?).into(),
            headers: read_headers(*headers.get(index)?)?,
            group: (groups.get(index)?.map(str::from_utf8).transpose().ok()?).map(Arc::from),
            version: versions.get(index)?.parse().ok()?,
            priority: (*priorities.get(index)?).try_into().ok()?,
            attempt: attempts.get(index)?.cast_unsigned(),
            due_ms: dues_ms.get(index)?.cast_unsigned(),
            is_suspect: *suspects.get(index)?,
        })
    };
    let tasks: Option<_> = ids.into_iter().enumerate().map(task).collect();
    tasks.ok_or_else(wrong_shape)
}
