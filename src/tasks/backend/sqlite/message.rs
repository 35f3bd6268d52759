//! A call on its way to the writer thread. Each has its own result type, which the writer never
//! needs to know.

use std::sync::Arc;

use tokio::sync::watch;

use super::group::Group;
use super::sql::Result as Outcome;
use crate::client::mailbox::{self, Responder};
use crate::error::Error;
use crate::tasks::backend::{Event, Observer};

pub(super) enum Message {
    Call(Box<dyn Call>),
    /// Apart from the calls, so that it does not fail with their commit.
    Subscribe(Arc<str>, Responder<watch::Receiver<()>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// It is tried without the write lock first, so that no other connection holds it up or is held up.
    Reads,
    Writes,
    /// It writes to a lease. It goes ahead of the others, and waits for the lock for as long as that takes.
    OnLease,
}

/// A call is answered after its transaction has committed or failed.
pub(super) trait Call: Send {
    fn access(&self) -> Access;

    fn is_abandoned(&self) -> bool;

    /// It may be run again, in another transaction.
    fn run(&mut self, group: &mut Group<'_>) -> Outcome<()>;

    fn answer(self: Box<Self>, committed: Result<(), Error>);
}

struct TypedCall<W, R> {
    access: Access,
    work: W,
    observer: Option<Observer>,
    outcome: Option<(R, Vec<Event>)>,
    responder: Responder<R>,
}

impl Message {
    pub fn call<R: Send + 'static>(
        access: Access,
        observer: Option<Observer>,
        work: impl Fn(&mut Group<'_>) -> Outcome<(R, Vec<Event>)> + Send + 'static,
        responder: Responder<R>,
    ) -> Self {
        Self::Call(Box::new(TypedCall {
            access,
            work,
            observer,
            outcome: None,
            responder,
        }))
    }
}

impl<W, R> Call for TypedCall<W, R>
where
    W: Fn(&mut Group<'_>) -> Outcome<(R, Vec<Event>)> + Send,
    R: Send,
{
    fn access(&self) -> Access {
        self.access
    }

    fn is_abandoned(&self) -> bool {
        self.responder.is_abandoned()
    }

    fn run(&mut self, group: &mut Group<'_>) -> Outcome<()> {
        self.outcome = Some((self.work)(group)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), Error>) {
        let Self {
            outcome,
            observer,
            responder,
            ..
        } = *self;
        responder.answer(committed.map(|()| {
            let (result, events) = outcome.expect("a call is run before it commits");
            observer.inspect(|observer| observer(&events));
            result
        }));
    }
}

impl mailbox::Call for Message {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Call(call) => call.is_abandoned(),
            Self::Subscribe(_, responder) => responder.is_abandoned(),
        }
    }

    fn is_urgent(&self) -> bool {
        matches!(self, Self::Call(call) if call.access() == Access::OnLease)
    }
}
