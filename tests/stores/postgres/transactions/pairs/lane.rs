//! Runs one case at a time on the server, with a store and a queue of its own.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use duewheel::tasks::{Options, Store};
use duewheel_support::wait::within;
use futures::future::maybe_done;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use super::super::support::{HOUR, PATIENCE, Queue, run};
use super::case::*;
use super::subject::Subject;

const LOOK: Duration = Duration::from_millis(4);
/// An ordinary call may wait without the server showing it. Going on too soon only makes the case easier.
const UNSEEN_WAIT: Duration = Duration::from_millis(100);

pub struct Lane {
    queue: Queue,
    first: Client,
    second: Client,
    watcher: Watcher,
    cases: u32,
}

struct Watcher {
    client: Client,
    is_first_blocking: tokio_postgres::Statement,
}

impl Lane {
    pub async fn open(url: &str, number: usize) -> Self {
        let store = Store::open(&format!("{url}?timeout_ms=60000"))
            .await
            .unwrap();
        let (name, options) = (format!("lane-{number}"), Options::default().lease(HOUR));
        let first = connect(url).await;
        Self {
            queue: store.queue(&name, options).await.unwrap(),
            watcher: Watcher::of(&first, url).await,
            first,
            second: connect(url).await,
            cases: 0,
        }
    }

    /// `None` if the task fell due too soon, or if another lane's transaction caused a conflict.
    pub async fn run(&mut self, case: Case, margin: Duration) -> Option<Seen> {
        self.cases += 1;
        let subject =
            Subject::create(&self.queue, self.cases.to_string(), case.start, margin).await;
        let begin = match case.level {
            None | Some(Level::ReadCommitted) => "begin isolation level read committed",
            Some(Level::RepeatableRead) => "begin isolation level repeatable read; select 1",
            Some(Level::Serializable) => "begin isolation level serializable; select 1",
        };
        run(&self.first, begin).await;
        if case.level.is_some() {
            run(&self.second, begin).await;
        }

        let mut first = subject.call_in(&mut self.first, case.first, FIRST).await;
        let mut is_in_time = true;
        if case.start == Start::FallingDue {
            let left = (subject.started + margin).duration_since(SystemTime::now());
            is_in_time = left.is_ok();
            // The store rounds a due time up to a millisecond.
            let due = subject.started + margin + Duration::from_millis(2);
            while let Ok(left) = due.duration_since(SystemTime::now()) {
                sleep(left).await;
            }
        }

        let (mut second, waited) = {
            let mut call = pin!(maybe_done(async {
                match case.level {
                    Some(_) => subject.call_in(&mut self.second, case.second, SECOND).await,
                    None => subject.call(case.second, SECOND).await,
                }
            }));
            let may_wait_unseen =
                case.level.is_none() && case.second != Call::Claim && first.holds_the_task();
            let waited = case.overlap != Overlap::CommitThenCall
                && tokio::select! {
                    () = &mut call => false,
                    seen = within(PATIENCE, self.watcher.sees_a_wait(may_wait_unseen)) => seen,
                };
            end(&self.first, case.first_commits(), &mut first).await;
            within(PATIENCE, &mut call).await;
            (call.take_output().unwrap(), waited)
        };
        if case.level.is_some() {
            end(&self.second, true, &mut second).await;
        }

        let left = self.queue.remove(&subject.id).await.unwrap();
        let left = left.map(|status| subject.summarize(status));
        let has_no_cause = !(case.first_commits() && first.holds_the_task());
        let is_disturbed = case.is_serializable()
            && (first == Answer::Conflict || (second == Answer::Conflict && has_no_cause));
        let outcome = Outcome {
            first,
            second,
            left,
        };
        (is_in_time && !is_disturbed).then_some(Seen { outcome, waited })
    }
}

/// A commit that fails takes back the transaction's answer.
async fn end(transaction: &Client, commits: bool, answer: &mut Answer) {
    let commits = commits && *answer != Answer::Conflict;
    let ended = transaction.batch_execute(if commits { "commit" } else { "rollback" });
    if let Err(error) = ended.await {
        assert_eq!(
            error.code(),
            Some(&SqlState::T_R_SERIALIZATION_FAILURE),
            "{error:?}"
        );
        *answer = Answer::Conflict;
    }
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

impl Watcher {
    async fn of(first: &Client, url: &str) -> Self {
        let row = first.query_one("select pg_backend_pid()", &[]).await;
        let pid: i32 = row.unwrap().get(0);
        let sql = format!(
            "select exists (select from pg_stat_get_activity(null)
             where wait_event_type = 'Lock' and {pid} = any (pg_blocking_pids(pid)))"
        );
        let client = connect(url).await;
        let is_first_blocking = client.prepare(&sql).await.unwrap();
        Self {
            client,
            is_first_blocking,
        }
    }

    async fn sees_a_wait(&self, may_be_unseen: bool) -> bool {
        let started = Instant::now();
        while !may_be_unseen || started.elapsed() < UNSEEN_WAIT {
            sleep(LOOK).await;
            let row = self.client.query_one(&self.is_first_blocking, &[]).await;
            if row.unwrap().get(0) {
                return true;
            }
        }
        false
    }
}
