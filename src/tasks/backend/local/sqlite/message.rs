//! A call on its way to the writer thread. Each has its own result type, which the writer never
//! needs to know.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::super::calls::{QueueId, Urgency};
use super::super::context::Context;
use super::super::queue::Queue;
use crate::client::mailbox::{Call, Responder};
use crate::error::Error;

pub(super) enum Message {
    Queue(Box<dyn QueueCall>),
    /// Apart from the calls on a queue, so that it does not fail with their commit.
    Subscribe(Arc<str>, Responder<watch::Receiver<()>>),
    Names(Responder<Vec<String>>),
    Backup(PathBuf, Responder<()>),
}

/// A call is run at once, and answered after its transaction has committed or failed.
pub(super) trait QueueCall: Call + Send {
    fn queue(&self) -> &Arc<QueueId>;

    fn run(&mut self, queue: &mut Queue, context: &mut Context<'_>);

    fn answer(self: Box<Self>, committed: Result<(), Error>);
}

struct TypedCall<W, R> {
    queue: Arc<QueueId>,
    urgency: Urgency,
    /// Taken when it is run, which gives `result`.
    work: Option<W>,
    result: Option<R>,
    responder: Responder<R>,
}

impl Message {
    pub fn call<R: Send + 'static>(
        queue: Arc<QueueId>,
        urgency: Urgency,
        work: impl FnOnce(&mut Queue, &mut Context<'_>) -> R + Send + 'static,
        responder: Responder<R>,
    ) -> Self {
        Self::Queue(Box::new(TypedCall {
            queue,
            urgency,
            work: Some(work),
            result: None,
            responder,
        }))
    }
}

impl<W, R> QueueCall for TypedCall<W, R>
where
    W: FnOnce(&mut Queue, &mut Context<'_>) -> R + Send,
    R: Send,
{
    fn queue(&self) -> &Arc<QueueId> {
        &self.queue
    }

    fn run(&mut self, queue: &mut Queue, context: &mut Context<'_>) {
        self.result = self.work.take().map(|work| work(queue, context));
    }

    fn answer(self: Box<Self>, committed: Result<(), Error>) {
        let result = self.result.expect("a call is run before it is answered");
        self.responder.answer(committed.map(|()| result));
    }
}

impl<W, R> Call for TypedCall<W, R> {
    fn is_abandoned(&self) -> bool {
        self.responder.is_abandoned()
    }

    fn is_urgent(&self) -> bool {
        self.urgency == Urgency::Urgent
    }
}

impl Call for Message {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Queue(call) => call.is_abandoned(),
            Self::Subscribe(_, responder) => responder.is_abandoned(),
            Self::Names(responder) => responder.is_abandoned(),
            Self::Backup(_, responder) => responder.is_abandoned(),
        }
    }

    fn is_urgent(&self) -> bool {
        matches!(self, Self::Queue(call) if call.is_urgent())
    }
}
