//! The thread that owns the store's connection. Calls that write share a transaction, and so a sync. Calls that only
//! read are answered even while another connection has the write lock.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode};
use tokio::runtime::Runtime;
use tokio::time::timeout_at;

use super::backlog::{Backlog, Waiting};
use super::checkpoints::Checkpoints;
use super::failure::stopped;
use super::group::Group;
use super::lock::LockHistory;
use super::message::{Access, Call, Message};
use super::sql::{Result, Stop};
use super::upkeep::{Upkeep, repair};
use super::{Database, poll_once};
use crate::client::mailbox::Inbox;
use crate::error::Error;

/// A group closes at this many calls or writes, which bounds how long it keeps the lock.
const GROUP_LIMIT: usize = 1024;
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Writer<'a> {
    database: &'a Database,
    inbox: &'a mut Inbox<Message>,
    group: Group<'a>,
    backlog: Backlog,
    lock: LockHistory,
    checkpoints: Checkpoints,
    upkeep: Upkeep,
    needs_repair: bool,
    repaired: Option<Instant>,
}

/// Why a transaction did not commit.
enum Failure {
    Stopped(Stop),
    FileIsGone(Error),
}

impl<'a> Writer<'a> {
    pub fn new(
        database: &'a Database,
        connection: &'a Connection,
        inbox: &'a mut Inbox<Message>,
        checkpoints: Checkpoints,
        upkeep: Upkeep,
    ) -> Self {
        Self {
            database,
            inbox,
            group: Group::new(connection),
            backlog: Backlog::new(),
            lock: LockHistory::new(),
            checkpoints,
            upkeep,
            needs_repair: false,
            repaired: None,
        }
    }

    /// Serves calls until the store is closed or dropped. The runtime is only for waiting on the inbox.
    pub fn serve(mut self, runtime: &Runtime) {
        loop {
            if self.backlog.is_empty() {
                self.note_caught_up();
                match self.wait(runtime) {
                    Poll::Ready(Some(message)) => self.admit(message),
                    Poll::Ready(None) => return,
                    Poll::Pending => {}
                }
            }
            if !self.backlog.is_empty() {
                self.serve_backlog();
            }
            let now = Instant::now();
            if self.group.wakers.next_look.is_some_and(|time| time <= now) {
                // If the file cannot be read, the consumers' own claims report that.
                let _ = self.group.wakers.look(&mut self.group.sql);
            }
            if self.upkeep.next_step().is_some_and(|time| time <= now) {
                self.keep_up();
            }
        }
    }

    /// `Pending` when it is time for a look or for upkeep.
    fn wait(&mut self, runtime: &Runtime) -> Poll<Option<Message>> {
        let times = [self.group.wakers.next_look, self.upkeep.next_step()];
        let time = times.into_iter().flatten().min();
        let mut next = pin!(self.inbox.next());
        match (poll_once(&mut next), time) {
            (Poll::Pending, None) => Poll::Ready(runtime.block_on(next)),
            (Poll::Pending, Some(time)) => runtime
                .block_on(async { timeout_at(time.into(), next).await })
                .map_or(Poll::Pending, Poll::Ready),
            (message, _) => message,
        }
    }

    /// The message's call, if it has one.
    fn open(&mut self, message: Message) -> Option<Box<dyn Call>> {
        match message {
            Message::Call(call) => {
                self.upkeep.note_call();
                Some(call)
            }
            Message::Subscribe(name, responder) => {
                responder.answer(Ok(self.group.wakers.subscribe(name)));
                None
            }
        }
    }

    /// Answers a call if that takes no lock, and otherwise puts it in the backlog.
    fn admit(&mut self, message: Message) {
        if let Some(call) = self
            .open(message)
            .and_then(|call| self.try_without_lock(call))
        {
            self.backlog.push(call);
        }
    }

    /// Gives the call back unless it was answered.
    fn try_without_lock(&mut self, mut call: Box<dyn Call>) -> Option<Box<dyn Call>> {
        if call.access() != Access::Reads {
            return Some(call);
        }
        self.group.leases = self.lock.times;
        let ran = (self.group.sql.begin(false)).and_then(|()| call.run(&mut self.group));
        match self.end(ran) {
            Ok(()) => call.answer(Ok(())),
            Err(Failure::Stopped(stop))
                if matches!(stop, Stop::NeedsLock)
                    || stop.has_code(ErrorCode::DatabaseBusy)
                    || stop.has_code(ErrorCode::DatabaseCorrupt) =>
            {
                return Some(call);
            }
            Err(failure) => call.answer(Err(self.error(failure))),
        }
        None
    }

    fn serve_backlog(&mut self) {
        self.lock.rest().inspect(|&rest| sleep(rest));
        let mut ran = self.take_lock();
        if ran
            .as_ref()
            .is_err_and(|stop| stop.has_code(ErrorCode::DatabaseBusy))
        {
            return self.wait_for_lock();
        }
        let has_lock = ran.is_ok();
        if has_lock && self.needs_repair {
            return self.repair();
        }
        let mut calls = Vec::new();
        while calls.len().max(self.group.sql.writes) < GROUP_LIMIT
            && let Some((mut call, since)) = self.next_call()
        {
            ran = ran.and_then(|()| call.run(&mut self.group));
            calls.push((call, since));
            if ran.is_err() {
                break;
            }
        }
        let has_call_failed = has_lock && ran.is_err();
        match self.end_write(ran) {
            Ok(()) => calls.into_iter().for_each(|(call, _)| call.answer(Ok(()))),
            Err(Failure::Stopped(stop))
                if stop.has_code(ErrorCode::DatabaseCorrupt) && has_call_failed =>
            {
                self.needs_repair = self
                    .repaired
                    .is_none_or(|time| time.elapsed() >= REPAIR_INTERVAL);
                let sql = &mut self.group.sql;
                let may_go_on = self.needs_repair
                    || sql
                        .leasing_row
                        .is_some_and(|row| sql.unusable_rows.insert(row));
                // Only the call that met the damage fails.
                if let Some((call, _)) = calls.pop_if(|_| !may_go_on) {
                    call.answer(Err(self.error(Failure::Stopped(stop))));
                }
                self.backlog.put_back(calls);
            }
            Err(failure) => {
                let error = self.error(failure);
                tracing::warn!(%error, "commit failed");
                (calls.into_iter()).for_each(|(call, _)| call.answer(Err(error.clone())));
            }
        }
        if self.backlog.on_leases.is_empty() {
            self.note_caught_up();
        }
        self.checkpoints.after_commit(&mut self.group.sql);
    }

    /// Calls that arrive while a group is being written join it.
    fn next_call(&mut self) -> Option<Waiting> {
        loop {
            if let Some(waiting) = self.backlog.on_leases.pop_front() {
                return Some(waiting);
            }
            let message = match self.backlog.others.is_empty() {
                true => self.inbox.try_next()?,
                false => match self.inbox.try_next_urgent() {
                    Some(message) => message,
                    None => return self.backlog.others.pop_front(),
                },
            };
            if let Some(call) = self.open(message) {
                return Some((call, Instant::now()));
            }
        }
    }

    fn wait_for_lock(&mut self) {
        let pause = self.lock.note_refused();
        (self.database.held_up_ms).store(self.lock.times.held_up_ms, Relaxed);
        if self.backlog.prune(self.database) {
            for (call, since) in std::mem::take(&mut self.backlog.others) {
                let unanswered = self.try_without_lock(call).map(|call| (call, since));
                self.backlog.others.extend(unanswered);
            }
        }
        for _ in 0..GROUP_LIMIT {
            match self.inbox.try_next() {
                Some(message) => self.admit(message),
                None => return sleep(pause),
            }
        }
    }

    fn note_caught_up(&mut self) {
        self.lock.note_caught_up();
        (self.database.held_up_ms).store(self.lock.times.held_up_ms, Relaxed);
    }

    fn take_lock(&mut self) -> Result<()> {
        self.group.sql.begin(true)?;
        self.lock.note_taken();
        self.group.leases = self.lock.times;
        Ok(())
    }

    /// Commits if all `ran`, and otherwise rolls back.
    fn end(&mut self, ran: Result<()>) -> std::result::Result<(), Failure> {
        // Even without a change: `Duplicate` too tells a caller that its task is stored.
        let present = self.database.presence.check_file_and_log();
        let committed = (present.map_err(Failure::FileIsGone)).and_then(|()| {
            ran.and_then(|()| self.group.commit())
                .map_err(Failure::Stopped)
        });
        committed.inspect_err(|_| self.group.roll_back())
    }

    fn end_write(&mut self, ran: Result<()>) -> std::result::Result<(), Failure> {
        let committed = self.end(ran);
        self.lock.note_released();
        committed
    }

    fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Stopped(stop) => stopped(&self.database.path, stop),
            Failure::FileIsGone(error) => error,
        }
    }

    fn repair(&mut self) {
        let ran = repair(&mut self.group);
        let path = self.database.path.display();
        match self.end_write(ran).map_err(|failure| self.error(failure)) {
            Ok(()) => tracing::warn!(%path, "the file was damaged, and its indexes were rebuilt"),
            Err(error) => tracing::warn!(%path, %error, "could not rebuild the indexes"),
        }
        (self.needs_repair, self.repaired) = (false, Some(Instant::now()));
    }

    /// It never waits for the lock. After a failure nothing is lost, and a later call brings another try.
    fn keep_up(&mut self) {
        let start = Instant::now();
        let looked = (self.group.sql.begin(false)).and_then(|()| self.upkeep.step(&mut self.group));
        self.group.roll_back();
        let has_stepped = matches!(looked, Err(Stop::NeedsLock)) && self.take_lock().is_ok() && {
            let ran = self.upkeep.step(&mut self.group);
            self.end_write(ran).is_ok()
        };
        if has_stepped && self.upkeep.has_shrunk {
            // The file gets shorter only at a checkpoint.
            self.checkpoints.truncate(&mut self.group.sql);
        } else if has_stepped {
            self.checkpoints.after_commit(&mut self.group.sql);
        }
        self.upkeep.note_step(start, has_stepped);
    }
}
