//! Claims, and the bookmark that keeps them quick. The head of `sql/claim.sql` explains it.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::answers::read_text;
use super::connection::{Connection, column};
use super::driver::Sender;
use super::failure::{Failure, wrong_shape};
use super::queue::Queue;
use super::records::{read_headers, retention_ms};
use crate::client::batcher::Request;
use crate::error::Error;
use crate::tasks::backend::{Claim, Claimed, ClaimedTask, LeaseId, MAX_CALL_TASKS};

/// A bookmark is thrown away this often, so that rows which were edited by hand are found too.
const BOOKMARK_LIFE: Duration = Duration::from_secs(5 * 60);
/// Lapsed done and dead rows are deleted this often, along with a claim.
const FORGET_EVERY: Duration = Duration::from_millis(500);
/// The search for them starts this far before the last one ended, for acks that were in flight.
const FORGET_OVERLAP_MS: i64 = 1_000;

pub(super) struct Claims;

pub(super) struct ClaimRequest {
    pub queue: Arc<Queue>,
    pub claim: Claim,
}

/// What one claim leaves for the next.
pub(super) struct Bookmark {
    /// The connection on which it was made. Another may lead to another server.
    connection: u64,
    created: Instant,
    snapshot: Option<String>,
    heads: Vec<i64>,
    forget_from_ms: i64,
    forget_at: Instant,
}

impl Bookmark {
    fn new(connection: &Connection) -> Self {
        Self {
            connection: connection.number,
            created: Instant::now(),
            snapshot: None,
            heads: Vec::new(),
            forget_from_ms: 0,
            forget_at: Instant::now(),
        }
    }

    fn is_valid(&self, connection: &Connection) -> bool {
        self.connection == connection.number && self.created.elapsed() < BOOKMARK_LIFE
    }
}

impl Request for ClaimRequest {
    fn load(&self) -> f32 {
        self.claim.limit as f32 / MAX_CALL_TASKS as f32
    }
}

impl Sender for Claims {
    type Request = ClaimRequest;
    /// `None` if the claim must be made again.
    type Answer = Option<Claimed>;

    fn can_join(first: &ClaimRequest, other: &ClaimRequest) -> bool {
        let terms = |request: &ClaimRequest| {
            (
                request.queue.key,
                request.claim.policy,
                request.claim.suspects,
                request.claim.rate_limit,
                request.claim.schedule_floor_ms,
                request.claim.stops_for_schedules,
            )
        };
        terms(first) == terms(other)
    }

    async fn send(
        &self,
        connection: &Connection,
        requests: &[&ClaimRequest],
    ) -> Result<Vec<Option<Claimed>>, Failure> {
        let ClaimRequest { queue, claim } = requests[0];
        let slot = || {
            queue
                .bookmark
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let bookmark = slot()
            .take()
            .filter(|bookmark| bookmark.is_valid(connection));
        let mut bookmark = bookmark.unwrap_or_else(|| Bookmark::new(connection));
        let mut tokens = Vec::new();
        for request in requests {
            tokens.resize(
                tokens.len() + request.claim.limit,
                request.claim.token.cast_signed(),
            );
        }
        let forgets = bookmark.forget_at <= Instant::now();
        let max_attempts = i32::try_from(claim.policy.max_attempts).unwrap_or(i32::MAX);
        let rate_limit =
            (claim.rate_limit).map(|limit| (i64::from(limit.count), limit.window_us.cast_signed()));
        let (rate, window_us) = rate_limit.unzip();
        let arguments = [
            (&queue.key as _, Type::INT8),
            (&tokens as _, Type::INT8_ARRAY),
            (&claim.policy.lease_ms.cast_signed() as _, Type::INT8),
            (&max_attempts as _, Type::INT4),
            (&retention_ms(claim.policy.remember_ms) as _, Type::INT8),
            (&retention_ms(claim.policy.keep_dead_ms) as _, Type::INT8),
            (&claim.suspects.name() as _, Type::TEXT),
            (&bookmark.snapshot as _, Type::TEXT),
            (&bookmark.heads as _, Type::INT8_ARRAY),
            (&forgets.then_some(bookmark.forget_from_ms) as _, Type::INT8),
            (&claim.schedule_floor_ms.cast_signed() as _, Type::INT8),
            (&claim.stops_for_schedules as _, Type::BOOL),
            (&rate as _, Type::INT8),
            (&window_us as _, Type::INT8),
        ];
        let sql = "select * from duewheel.claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        let row = connection.query_one(sql, &arguments).await?;

        bookmark.snapshot = column(&row, "snapshot")?;
        bookmark.heads = column(&row, "bookmark")?;
        let mut wait = Duration::from_micros(column::<i64>(&row, "wait_us")?.cast_unsigned());
        if let Some(from_ms) = column(&row, "more_to_forget_from_ms")? {
            (bookmark.forget_from_ms, wait) = (from_ms, Duration::ZERO);
        } else if forgets {
            bookmark.forget_from_ms = column::<i64>(&row, "now_ms")? - FORGET_OVERLAP_MS;
            bookmark.forget_at = Instant::now() + FORGET_EVERY;
        }
        *slot() = Some(bookmark);
        queue.report_expiries(&row)?;

        let stopped: Option<&str> = column(&row, "stopped")?;
        let mut tasks = read_tasks(&row, &tokens)?.into_iter();
        let share = |request: &&ClaimRequest| {
            let share: Vec<_> = tasks.by_ref().take(request.claim.limit).collect();
            match stopped {
                _ if !share.is_empty() => Some(Claimed::Tasks(share)),
                Some("suspect") => Some(Claimed::SuspectIsNext),
                Some("schedule") => Some(Claimed::ScheduleIsDue),
                Some(_) => None,
                None => Some(Claimed::Nothing { wait }),
            }
        };
        Ok(requests.iter().map(share).collect())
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
    let task = |(index, id): (usize, Vec<u8>)| {
        Some(ClaimedTask {
            lease: LeaseId {
                task: read_text(id).ok()?.into(),
                token: tokens.get(index)?.cast_unsigned(),
            },
            payload: (*payloads.get(index)?).into(),
            headers: read_headers(*headers.get(index)?)?,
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
