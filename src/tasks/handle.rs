//! One queue of one store, without its payload type: checks input and carries commands.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::store::QueueStore;
use super::store::command::{Command, Edit, FURTHEST, Reply, Terms, When};
use super::task::Time;
use crate::error::{Error, Kind};

const MAX_ID_BYTES: usize = 512;

pub(super) struct Handle {
    pub name: String,
    pub store: Arc<dyn QueueStore>,
    pub terms: Terms,
    pub max_payload: usize,
}

impl Handle {
    pub async fn call(&self, mut command: Command) -> Result<Reply, Error> {
        loop {
            match self.store.call(command).await? {
                Reply::Behind(again) => command = again,
                reply => return Ok(reply),
            }
            tokio::task::yield_now().await;
        }
    }

    pub async fn edit(&self, id: &str, edit: Edit) -> Result<Reply, Error> {
        check_id(id)?;
        self.call(Command::Edit(id.to_owned(), edit)).await
    }

    /// Makes an edit that the task's state may rule out. True if it was made.
    pub async fn try_edit(&self, id: &str, edit: Edit) -> Result<bool, Error> {
        let action = edit.name();
        let Reply::Accepted(accepted) = self.edit(id, edit).await? else {
            return Err(mismatch());
        };
        if accepted {
            tracing::debug!(queue = self.name, id, action, "task changed");
        }
        Ok(accepted)
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.terms.lease_ms)
    }

    pub fn when(&self, time: Time) -> Result<When, Error> {
        let when = match time {
            Time::After(delay) => (delay <= FURTHEST).then_some(When::After(delay)),
            Time::At(time) => (time.duration_since(UNIX_EPOCH).ok())
                .filter(|&time| time <= self.store.now() + FURTHEST)
                .map(When::At),
        };
        when.ok_or_else(|| {
            Kind::InvalidInput.error("a due time must be from 1970 to 100 years ahead")
        })
    }
}

pub(super) fn check_id(id: &str) -> Result<(), Error> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(Kind::InvalidInput.error(format!(
        "an id must be 1 to {MAX_ID_BYTES} bytes, and this one is {}",
        id.len()
    )))
}

pub(super) fn mismatch() -> Error {
    Kind::Incompatible.error("the store's answer does not fit the call")
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
