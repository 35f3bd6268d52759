//! What the client knows of one queue, and how its calls wait out locked rows.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::Client;
use super::announcements::Announcements;
use super::answers::{self, BUSY};
use super::batch::{Row, Rows};
use super::claims::{Bookmark, ClaimRequest, LARGEST_CLAIM, Step};
use super::connection::column;
use super::failure::wrong_shape;
use super::place::Place;
use super::session::{Reply, Request, call};
use super::statement::{OwnedArgument, Statement, argument};
use crate::client::backoff::Backoff;
use crate::error::{Error, Kind};
use crate::tasks::backend::server::{Alarm, Lane, Pace, Receipt};
use crate::tasks::backend::{Answer, Claim, Claimed, LeaseId, Observer};
use crate::tasks::model::time::When;

/// Between tries on a locked row. Most locks are a rival claim's, and last a millisecond.
const LOCKED: Backoff = Backoff {
    first: Duration::from_millis(1),
    longest: Duration::from_millis(200),
};

/// With the default time limit, a walk past dead rows may take five minutes.
const MOST_DOUBLINGS: u32 = 6;

/// After a claim of this many tasks, their acks cost far more than a commit. They then take another connection, so
/// that a second process of the server works on them while the first claims.
const FLOOD: usize = 128;

pub(super) struct Queue {
    pub client: Arc<Client>,
    pub store_id: watch::Sender<Arc<str>>,
    pub name: String,
    /// As `duewheel.queue_key` gives it.
    pub key: i64,
    pub observer: Observer,
    pub bookmark: Mutex<Option<Bookmark>>,
    /// How many claims in a row have ended without a bookmark.
    pub walks_cut_short: AtomicU32,
    pub last_claim_size: AtomicUsize,
    pub alarm: Alarm,
    pub announcements: Announcements,
    pub pace: Pace,
    /// Until then the queue is left to its own claims: see `inspection.rs`.
    pub next_look: Mutex<Instant>,
}

pub(super) fn row(action: &'static str, id: impl Into<Arc<str>>) -> Row {
    Row {
        action,
        id: id.into(),
        ..Row::default()
    }
}

impl Queue {
    pub fn new(
        client: Arc<Client>,
        store_id: watch::Sender<Arc<str>>,
        name: &str,
        observer: Observer,
    ) -> Self {
        let hash = Sha256::digest(name);
        Self {
            name: name.to_owned(),
            key: i64::from_be_bytes(std::array::from_fn(|place| hash[place])),
            observer,
            bookmark: Mutex::new(None),
            walks_cut_short: AtomicU32::new(0),
            last_claim_size: AtomicUsize::new(0),
            alarm: Alarm::default(),
            announcements: Announcements::new(),
            pace: Pace::new(client.time_limit, LARGEST_CLAIM),
            next_look: Mutex::new(Instant::now()),
            client,
            store_id,
        }
    }

    /// Reports the leases that a claim or a catch-up ended.
    pub fn report_expiries(&self, row: &tokio_postgres::Row) -> Result<(), Error> {
        let ids = column::<Option<Vec<Vec<u8>>>>(row, "expired_ids")?.unwrap_or_default();
        let transitions = column::<Option<Vec<&str>>>(row, "transitions")?.unwrap_or_default();
        for (id, transitions) in ids.into_iter().zip(&transitions) {
            let id = answers::read_text(id)?.into();
            (self.observer)(&answers::read_events(&id, transitions)?);
        }
        Ok(())
    }

    /// Gives an answer for each row. Rows that are locked are tried again, within the time limit.
    pub async fn run(self: &Arc<Self>, rows: Vec<Arc<Row>>) -> Result<Vec<String>, Error> {
        let started = Instant::now();
        let mut answers = self.send(rows.clone()).await?;
        for tries in 1.. {
            let busy: Vec<_> = (0..answers.len())
                .filter(|&index| answers[index] == BUSY)
                .collect();
            let Some(&first) = busy.first() else {
                break;
            };
            let held = format!("the task {:?}", rows[first].id);
            self.wait_for_lock(&held, started, tries).await?;
            let again = self.send(busy.iter().map(|&index| rows[index].clone()).collect());
            for (index, answer) in busy.into_iter().zip(again.await?) {
                answers[index] = answer;
            }
        }
        (answers.iter()).try_for_each(|answer| answers::refuse_if_copying(answer))?;
        Ok(answers)
    }

    async fn send(self: &Arc<Self>, rows: Vec<Arc<Row>>) -> Result<Vec<String>, Error> {
        let queue = self.clone();
        let rows = Rows { queue, rows };
        let is_flood = rows.rows[0].place.is_some() && self.last_claim_size.load(Relaxed) >= FLOOD;
        let lane = match rows.is_on_lease() {
            true if is_flood => Lane::Spare,
            true => Lane::Work,
            false => Lane::Calls,
        };
        match call(&self.client, lane, Request::Rows(rows)).await? {
            Reply::Answers(answers) => Ok(answers),
            _ => Err(wrong_shape()),
        }
    }

    pub async fn send_claim(
        self: &Arc<Self>,
        claim: Claim,
        lane: Lane,
        receipt: Receipt,
    ) -> Result<Claimed, Error> {
        let request = |claim, receipt, patience| {
            let queue = self.clone();
            Request::Claim(ClaimRequest {
                queue,
                claim,
                lane,
                receipt,
                patience,
            })
        };
        if lane == Lane::Slow {
            // Without a bookmark a claim must pass all the dead rows, which can outlast any time limit. So one that
            // asks for no task goes first, and has twice as long each time. Its bookmark is kept even if we give up.
            let patience = 1
                << self
                    .walks_cut_short
                    .fetch_add(1, Relaxed)
                    .min(MOST_DOUBLINGS);
            let walk = request(
                Claim {
                    limit: 0,
                    ..claim.clone()
                },
                Receipt::default(),
                patience,
            );
            call(&self.client, lane, walk).await?;
        }
        let (started, mut tries) = (Instant::now(), 0);
        loop {
            match call(
                &self.client,
                lane,
                request(claim.clone(), receipt.clone(), 1),
            )
            .await?
            {
                Reply::Claim(Step::Done(claimed)) => return Ok(claimed),
                Reply::Claim(Step::Failed(error)) => return Err(error),
                Reply::Claim(Step::Again) => {}
                Reply::Claim(Step::Busy) => {
                    tries += 1;
                    self.wait_for_lock("the queue's rate limit or groups", started, tries)
                        .await?;
                }
                _ => return Err(wrong_shape()),
            }
        }
    }

    async fn wait_for_lock(&self, held: &str, started: Instant, tries: u32) -> Result<(), Error> {
        let limit = self.client.time_limit;
        if started.elapsed() >= limit {
            let message = format!("another transaction has held {held} for over {limit:?}");
            return Err(Kind::Unavailable.error(message));
        }
        sleep(LOCKED.after(tries)).await;
        Ok(())
    }

    pub fn run_row<T>(
        self: &Arc<Self>,
        row: Row,
        read: impl FnOnce(&str) -> Result<T, Error> + Send + 'static,
    ) -> Answer<'_, T> {
        Box::pin(async move {
            let answers = self.run(vec![Arc::new(row)]).await?;
            read(answers.first().ok_or_else(wrong_shape)?)
        })
    }

    pub fn run_on_lease(
        self: &Arc<Self>,
        action: &'static str,
        lease: LeaseId,
        when: Option<When>,
        error: Option<String>,
    ) -> Answer<'_, bool> {
        let row = Row {
            token: Some(lease.token),
            place: lease.place.filter(|_| action == "ack").map(Place),
            when,
            detail: error.map(Arc::from),
            ..row(action, lease.task)
        };
        self.run_row(row, answers::read_accepted)
    }

    /// Runs a statement on the whole queue, which gives one row.
    pub async fn query(
        &self,
        sql: &'static str,
        arguments: Vec<OwnedArgument>,
    ) -> Result<tokio_postgres::Row, Error> {
        Statement::new(sql, arguments)
            .row(&self.client, Lane::Slow)
            .await
    }

    pub fn key_argument(&self) -> OwnedArgument {
        argument(self.key, Type::INT8)
    }

    pub fn name_argument(&self) -> OwnedArgument {
        argument(self.name.as_bytes().to_vec(), Type::BYTEA)
    }

    /// Ends the expired leases and forgets the lapsed dead tasks, a few in each statement.
    pub async fn catch_up(&self) -> Result<(), Error> {
        loop {
            let row = self
                .query(
                    "select * from duewheel.catch_up($1)",
                    vec![self.key_argument()],
                )
                .await?;
            self.report_expiries(&row)?;
            if !column(&row, "has_more")? {
                return Ok(());
            }
        }
    }
}
