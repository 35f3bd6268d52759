//! The thread that owns the queues and the file. It commits calls in groups, and between groups it
//! takes bounded steps of backups and of *upkeep*: sweeping the queues and shrinking the file.

use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Runtime};
use tokio::time::timeout_at;

use super::super::state::StoreState;
use super::backup::Backups;
use super::file::Database;
use super::group::Group;
use super::message::Message;
use super::shrink::Shrinker;
use crate::client::mailbox::Inbox;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Opening, system_now};

/// Upkeep runs freely once no call has come for this long.
const QUIET: Duration = Duration::from_millis(20);
/// Until then, each step is followed by a rest this many times as long.
const REST_FACTOR: u32 = 50;

pub(super) struct Opened {
    database: Database,
    state: StoreState,
    shrinker: Shrinker,
    /// Only for waiting on the inbox.
    runtime: Runtime,
}

pub(super) fn open(path: &Path, opening: Opening) -> Result<Opened, Error> {
    let (database, state) = Database::open(path, opening)?;
    let runtime = runtime::Builder::new_current_thread().enable_time().build();
    Ok(Opened {
        shrinker: Shrinker::at_opening(&database.connection),
        database,
        state,
        runtime: runtime.map_err(|error| Kind::Unavailable.because(path.display(), error))?,
    })
}

impl Opened {
    /// Serves calls until the store is closed or dropped, then closes the file.
    pub fn serve(self, inbox: &mut Inbox<Message>) -> Result<(), Error> {
        let writer = Writer {
            database: &self.database,
            state: self.state,
            group: Group::new(&self.database),
            backups: Backups::default(),
            shrinker: self.shrinker,
            needs_sweep: false,
            last_call: Instant::now(),
            rest_until: Instant::now(),
        };
        writer.serve(inbox, &self.runtime);
        self.database.close()
    }
}

struct Writer<'a> {
    database: &'a Database,
    state: StoreState,
    group: Group<'a>,
    backups: Backups,
    shrinker: Shrinker,
    /// Only a call starts a sweep, so a store that nobody calls writes nothing.
    needs_sweep: bool,
    last_call: Instant,
    rest_until: Instant,
}

impl Writer<'_> {
    fn serve(mut self, inbox: &mut Inbox<Message>, runtime: &Runtime) {
        loop {
            let message = match self.next_step() {
                None => Some(runtime.block_on(inbox.next())),
                Some(time) if time <= Instant::now() => next_without_waiting(inbox),
                Some(time) => {
                    runtime.block_on(async { timeout_at(time.into(), inbox.next()).await.ok() })
                }
            };
            match message {
                Some(Some(message)) => self.serve_group(message, inbox),
                Some(None) => break,
                None => {}
            }
            if self.next_step().is_some_and(|time| time <= Instant::now()) {
                self.step();
            }
        }
        self.backups.close(self.database, self.state.last_number);
        if self.shrinker.needs_steps() {
            // This finishes a file that is nearly empty. The next opening goes on with any other.
            self.shrink();
        }
    }

    /// Serves `first` and the messages behind it. Those that arrive while it writes join it too.
    fn serve_group(&mut self, first: Message, inbox: &mut Inbox<Message>) {
        let mut next = Some(first);
        if let Some(Message::Queue(_)) = next {
            let mut written = Ok(());
            while let Some(Message::Queue(call)) = next {
                written = self.group.run(call, &mut self.state);
                let has_room = written.is_ok() && !self.group.is_full();
                next = has_room.then(|| inbox.try_next()).flatten();
            }
            self.end_group(written);
        }
        // Any other message ends the group first, so that it sees only what is committed.
        match next {
            Some(Message::Subscribe(name, responder)) => {
                responder.answer(Ok(self.state.queue(&name).wake_ups()));
            }
            Some(Message::Names(responder)) => responder.answer(Ok(self.state.names())),
            Some(Message::Backup(to, responder)) => self.backups.push(to, responder),
            Some(Message::Queue(_)) | None => {}
        }
        self.last_call = Instant::now();
        self.needs_sweep = self.state.is_sweep_due(system_now());
    }

    /// True if it was committed.
    fn end_group(&mut self, written: rusqlite::Result<()>) -> bool {
        let committed = self.group.commit(written, &mut self.state);
        self.group.answer(&committed);
        self.backups.repeat(self.group.changes());
        self.shrinker.note(self.group.changes());
        self.group.clear();
        committed.is_ok()
    }

    /// When the next step of a backup or of upkeep is due, if there is one.
    fn next_step(&self) -> Option<Instant> {
        if self.backups.need_steps() {
            return Some(self.last_call);
        }
        (self.needs_sweep || self.shrinker.needs_steps())
            .then(|| self.rest_until.min(self.last_call + QUIET))
    }

    fn step(&mut self) {
        if self.backups.need_steps() {
            return self.backups.step(self.database, self.state.last_number);
        }
        let start = Instant::now();
        if self.needs_sweep {
            let written = self.group.sweep(&mut self.state);
            self.needs_sweep = self.end_group(written) && self.state.is_sweep_due(system_now());
        }
        if self.shrinker.needs_steps() {
            self.shrink();
        }
        self.rest_until = Instant::now() + start.elapsed() * REST_FACTOR;
    }

    fn shrink(&mut self) {
        match self.database.lock.check_file_and_log() {
            Ok(()) => self.shrinker.step(&self.database.connection),
            // Someone else may be writing the file.
            Err(_) => self.shrinker = Shrinker::default(),
        }
    }
}

/// Unlike [`Inbox::try_next`] it also tells of the end, by `Some(None)`, so that a long run of
/// upkeep does not keep the file from its next owner.
fn next_without_waiting(inbox: &mut Inbox<Message>) -> Option<Option<Message>> {
    match pin!(inbox.next()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(message) => Some(message),
        Poll::Pending => None,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::client::closing::Closing;
    use crate::client::mailbox;

    #[test]
    fn closing_or_dropping_a_quiet_store_does_not_wait_for_its_file_to_shrink() {
        // 3 MB stay, which is too much to rewrite, and 8 MB are free.
        const MOSTLY_FREE: &str = "CREATE TABLE filler AS SELECT zeroblob(3e6);
            INSERT INTO filler VALUES (zeroblob(8e6)); DELETE FROM filler WHERE rowid = 2";
        for is_dropped in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let opened = open(&directory.path().join("shop.db"), Opening::CreateOrUpgrade).unwrap();
            let connection = &opened.database.connection;
            connection.execute_batch(MOSTLY_FREE).unwrap();
            let writer = Writer {
                database: &opened.database,
                state: opened.state,
                group: Group::new(&opened.database),
                backups: Backups::default(),
                shrinker: Shrinker::at_opening(connection),
                needs_sweep: false,
                last_call: Instant::now() - QUIET,
                rest_until: Instant::now(),
            };
            assert!(writer.shrinker.needs_steps());
            let closing = Closing::default();
            let (mailbox, mut inbox) = mailbox::open(&closing, None);
            match is_dropped {
                true => drop(mailbox),
                false => assert!(closing.close().now_or_never().is_none()),
            }
            writer.serve(&mut inbox, &opened.runtime);
            let free = connection.pragma_query_value(None, "freelist_count", |row| row.get(0));
            assert_ne!(free, Ok(0_i64));
        }
    }
}
