//! One lane's dealings with PostgreSQL: joins the calls of a round into statements, and sends those together.

use std::sync::Arc;
use std::time::Duration;

use futures_core::future::BoxFuture;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_postgres::Row;

use super::batch::{self, Rows};
use super::claims::{self, ClaimRequest, Step};
use super::connection::Connection;
use super::failure::{Failure, Recovery};
use super::settings::Settings;
use super::statement::Statement;
use super::{Client, inspection, schema};
use crate::client::backoff::Backoff;
use crate::client::batcher::{self, fail};
use crate::error::Error;
use crate::tasks::backend::server::{self, Lane, Outcome};

pub(super) enum Request {
    Rows(Rows),
    Claim(ClaimRequest),
    /// Of the queue with this key.
    Stats(i64),
    Statement(Statement),
}

pub(super) enum Reply {
    /// One for each of the `Rows`.
    Answers(Vec<String>),
    Claim(Step),
    /// For `Stats` or a `Statement`.
    Rows(Vec<Row>),
    /// The server rolled it back. Its caller tries again, so that the lane is not held up meanwhile.
    Later(Request, Error),
}

impl batcher::Request for Request {
    fn load(&self) -> f32 {
        match self {
            Self::Rows(rows) => rows.load(),
            Self::Claim(claim) => claim.load(),
            Self::Stats(_) => 1.0 / inspection::STATS_AT_ONCE,
            Self::Statement(_) => 1.0,
        }
    }

    fn is_urgent(&self) -> bool {
        matches!(self, Self::Rows(rows) if rows.is_on_lease())
    }
}

pub(super) struct Session {
    pub settings: Arc<Settings>,
    /// `duewheel.store_id`, as the latest connection found it.
    pub store_id: watch::Sender<Arc<str>>,
}

type Call = server::Call<Session>;
/// Calls that shared a statement, which failed.
type Failed = (Vec<Call>, Failure);

impl server::Session for Session {
    type Request = Request;
    type Answer = Reply;
    type Connection = Arc<Connection>;
    type Round = Vec<Failed>;

    /// An idle connection also costs the server a process.
    const IDLE_LIMIT: Duration = Duration::from_secs(60);
    const RETRIES_WITHOUT_PAUSE: u32 = 0;

    async fn connect(&mut self) -> Result<Arc<Connection>, Error> {
        let connection = Connection::open(&self.settings, None).await?;
        self.store_id
            .send_replace(schema::check(&connection).await?.into());
        Ok(Arc::new(connection))
    }

    fn is_usable(&mut self, connection: &Arc<Connection>) -> bool {
        !connection.is_closed()
    }

    /// Each round costs a commit, so one large round beats two small ones.
    fn can_overlap(&self) -> bool {
        false
    }

    fn send(
        &self,
        connection: Arc<Connection>,
        calls: Vec<Call>,
    ) -> BoxFuture<'static, Vec<Failed>> {
        Box::pin(async move {
            let statements = by_statement(calls)
                .into_iter()
                .map(|calls| run(&connection, calls));
            join_all(statements).await.into_iter().flatten().collect()
        })
    }

    fn finish(&mut self, failed: Vec<Failed>) -> Outcome<Self> {
        let mut outcome = Outcome {
            service: failed.is_empty().then_some(Ok(())),
            ..Outcome::default()
        };
        for (calls, Failure { error, recovery }) in failed {
            match recovery {
                Recovery::Retry => {
                    for Call { request, responder } in calls {
                        responder.answer(Ok(Reply::Later(request, error.clone())));
                    }
                }
                Recovery::ReconnectAndRetry => outcome.retry.extend(calls),
                Recovery::Fail | Recovery::ReconnectAndFail => fail(calls, &error),
            }
            if !recovery.keeps_connection() {
                outcome.service = Some(Err(error));
                outcome.must_reconnect = true;
            }
        }
        outcome
    }

    async fn close(connection: Arc<Connection>) {
        if let Some(connection) = Arc::into_inner(connection) {
            connection.close().await;
        }
    }
}

/// Sends a request, and again within the time limit while the server rolls it back.
pub(super) async fn call(
    client: &Client,
    lane: Lane,
    mut request: Request,
) -> Result<Reply, Error> {
    let (started, mut tries) = (Instant::now(), 0);
    loop {
        request = match client.call(lane, request).await? {
            Reply::Later(_, cause) if started.elapsed() >= client.time_limit => return Err(cause),
            Reply::Later(request, _) => request,
            reply => return Ok(reply),
        };
        tries += 1;
        sleep(Backoff::OUTAGE.after(tries)).await;
    }
}

/// All the rows and claims share one statement, and so do all the stats.
fn by_statement(calls: Vec<Call>) -> Vec<Vec<Call>> {
    let mut statements = vec![Vec::new(), Vec::new()];
    for call in calls {
        match call.request {
            Request::Rows(_) | Request::Claim(_) => statements[0].push(call),
            Request::Stats(_) => statements[1].push(call),
            Request::Statement(_) => statements.push(vec![call]),
        }
    }
    statements.retain(|calls| !calls.is_empty());
    statements
}

/// Answers the calls, unless their statement fails.
async fn run(connection: &Connection, mut calls: Vec<Call>) -> Vec<Failed> {
    let failure = match query(connection, &calls).await {
        Ok(replies) => {
            for (call, reply) in calls.into_iter().zip(replies) {
                call.responder.answer(Ok(reply));
            }
            return Vec::new();
        }
        Err(failure) => failure,
    };
    let is_claim = |call: &mut Call| matches!(call.request, Request::Claim(_));
    if !failure.recovery.keeps_connection() || calls.len() == 1 || !calls.iter_mut().any(is_claim) {
        return vec![(calls, failure)];
    }
    // One queue's claim must not cost the others their claims, or anyone an acknowledgement.
    let mut apart = Vec::from_iter(calls.extract_if(.., is_claim).map(|claim| vec![claim]));
    if !calls.is_empty() {
        apart.insert(0, calls);
    }
    let runs = apart.into_iter().map(|calls| run(connection, calls));
    Box::pin(join_all(runs))
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// Runs one statement, and gives one reply for each call.
async fn query(connection: &Connection, calls: &[Call]) -> Result<Vec<Reply>, Failure> {
    let (mut rows, mut claims, mut keys) = (Vec::new(), Vec::new(), Vec::new());
    for call in calls {
        match &call.request {
            Request::Rows(request) => rows.push(request),
            Request::Claim(request) => claims.push(request),
            Request::Stats(key) => keys.push(*key),
            Request::Statement(statement) => {
                return Ok(vec![Reply::Rows(statement.run(connection).await?)]);
            }
        }
    }
    if !keys.is_empty() {
        let rows = inspection::query_stats(connection, &keys).await?;
        return Ok(rows.into_iter().map(|row| Reply::Rows(vec![row])).collect());
    }
    let (answers, steps) = match claims.is_empty() {
        true => (batch::run(connection, &rows).await?, Vec::new()),
        false => claims::run(connection, &rows, &claims).await?,
    };
    let (mut answers, mut steps) = (answers.into_iter(), steps.into_iter());
    let reply = |call: &Call| match call.request {
        Request::Claim(_) => steps.next().map(Reply::Claim),
        _ => answers.next().map(Reply::Answers),
    };
    Ok(calls.iter().filter_map(reply).collect())
}
