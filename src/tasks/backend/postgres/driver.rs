//! A task that sends one mailbox's calls over one connection, which it opens when it has calls.
//!
//! A call is sent again only if the server rolled it back. After a timeout or a broken connection
//! its outcome is unknown, and its caller is told so.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::connection::Connection;
use super::failure::{Failure, Recovery};
use super::schema;
use super::settings::Settings;
use crate::client::batcher::{Batcher, Request, ServerCall, fail};
use crate::client::closing::Closing;
use crate::client::mailbox::{self, Mailbox};
use crate::error::Error;
use crate::tasks::background::Background;

/// An idle connection is closed after this long. It costs the server a process, and a gateway may
/// drop it without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// One kind of call, and how to make it.
pub(super) trait Sender: Send + Sync + 'static {
    type Request: Request + Send + Sync;
    type Answer: Send;

    /// Whether the two can go in one statement.
    fn can_join(first: &Self::Request, other: &Self::Request) -> bool;

    /// Runs one statement, and gives one answer for each request.
    fn send(
        &self,
        connection: &Connection,
        requests: &[&Self::Request],
    ) -> impl Future<Output = Result<Vec<Self::Answer>, Failure>> + Send;
}

pub(super) type CallTo<S> = ServerCall<<S as Sender>::Request, <S as Sender>::Answer>;

pub(super) fn start<S: Sender>(
    sender: S,
    settings: &Arc<Settings>,
    closing: &Closing,
    background: &Background,
) -> Mailbox<CallTo<S>> {
    let (mailbox, inbox) = mailbox::open(closing, Some(settings.timeout));
    let driver = Driver {
        sender,
        batcher: Batcher::new(None, inbox, 0),
        settings: settings.clone(),
        connection: None,
    };
    background.spawn(driver.run());
    mailbox
}

struct Driver<S: Sender> {
    sender: S,
    batcher: Batcher<S::Request, S::Answer>,
    settings: Arc<Settings>,
    connection: Option<Connection>,
}

impl<S: Sender> Driver<S> {
    async fn run(mut self) {
        loop {
            let next = self.batcher.next_batch(|waiting| waiting);
            let mut calls = match timeout(IDLE_LIMIT, next).await {
                Ok(Some(calls)) => calls,
                Ok(None) => return self.disconnect().await,
                Err(_) => {
                    self.disconnect().await;
                    continue;
                }
            };
            while !calls.is_empty() {
                let mut group = vec![calls.remove(0)];
                let joins = |call: &mut CallTo<S>| S::can_join(&group[0].request, &call.request);
                let joined: Vec<_> = calls.extract_if(.., joins).collect();
                group.extend(joined);
                self.send(group).await;
            }
        }
    }

    async fn send(&mut self, mut calls: Vec<CallTo<S>>) {
        let connection = match self.connect().await {
            Ok(connection) => connection,
            Err(error) => return self.batcher.could_not_connect(calls, error),
        };
        calls.retain(|call| !call.responder.is_abandoned());
        let requests: Vec<_> = calls.iter().map(|call| &call.request).collect();
        let sent = match requests.is_empty() {
            true => Ok(Vec::new()),
            false => self.sender.send(&connection, &requests).await,
        };
        match sent {
            Ok(answers) => {
                self.connection = Some(connection);
                self.batcher.report_success();
                for (call, answer) in calls.into_iter().zip(answers) {
                    call.responder.answer(Ok(answer));
                }
            }
            Err(Failure { error, recovery }) => match recovery {
                Recovery::Fail => {
                    self.connection = Some(connection);
                    fail(calls, &error);
                }
                Recovery::ReconnectAndRetry => {
                    self.batcher.report_outage(error);
                    self.batcher.retry(calls);
                }
                Recovery::ReconnectAndFail => {
                    self.batcher.report_outage(error.clone());
                    fail(calls, &error);
                }
            },
        }
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        if let Some(connection) = self.connection.take().filter(|open| !open.is_closed()) {
            return Ok(connection);
        }
        let connection = Connection::open(&self.settings, None).await?;
        schema::check_format(&connection).await?;
        Ok(connection)
    }

    async fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }
}
