//! Calls that share one run of a script: their arguments going out, and their answers coming back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, ParsingError, Value};

use super::scripts::{self, Script};
use crate::Cancel;
use crate::error::{Error, Kind};
use crate::tasks::store::command::{
    Action, Claim, Command, Edit, Reply, STEP_BYTES, STEP_TASKS, Terms, When, system_time,
};
use crate::tasks::{Added, Counts, OnDuplicate, Page, State, Status};

/// A consumer looks this often unprompted, in case a message was lost. `prelude.lua` relies on it.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// For ever, as a length that a Lua number can add to the time exactly.
const FOR_EVER_MS: u64 = 1 << 52;

const STATES: [(State, &str); 5] = [
    (State::Waiting, "waiting"),
    (State::Due, "due"),
    (State::Leased, "leased"),
    (State::Done, "done"),
    (State::Dead, "dead"),
];

pub(super) type Call = crate::mailbox::Call<Command, Reply>;

/// Never empty.
pub(super) struct Batch {
    pub script: &'static Script,
    pub calls: Vec<Call>,
    tasks: usize,
    bytes: usize,
}

/// Joins neighbours that need the same script.
pub(super) fn group(calls: impl Iterator<Item = Call>) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    for call in calls {
        let script = script_for(&call.command);
        let (tasks, bytes) = match &call.command {
            Command::Add(tasks, _) => (tasks.len(), tasks.iter().map(|t| t.payload.len()).sum()),
            Command::Claim(limit, _) => (*limit, 0),
            Command::Edit(..) => (1, 0),
            Command::Counts | Command::List { .. } => (STEP_TASKS, 0),
        };
        let joins = |batch: &&mut Batch| {
            let same_terms = match (&batch.calls[0].command, &call.command) {
                (Command::Claim(_, first), Command::Claim(_, this)) => first == this,
                _ => true,
            };
            std::ptr::eq(batch.script, script)
                && same_terms
                && batch.tasks + tasks <= STEP_TASKS
                && batch.bytes + bytes <= STEP_BYTES
        };
        match batches.last_mut().filter(joins) {
            Some(batch) => {
                batch.tasks += tasks;
                batch.bytes += bytes;
                batch.calls.push(call);
            }
            None => batches.push(Batch {
                script,
                calls: vec![call],
                tasks,
                bytes,
            }),
        }
    }
    batches
}

fn script_for(command: &Command) -> &'static Script {
    match command {
        Command::Add(..) => &scripts::ADD,
        Command::Claim(..) => &scripts::CLAIM,
        Command::Counts => &scripts::COUNTS,
        Command::List { .. } => &scripts::LIST,
        Command::Edit(_, edit) => match edit {
            Edit::Status => &scripts::STATUS,
            Edit::Cancel => &scripts::CANCEL,
            Edit::Remove => &scripts::REMOVE,
            Edit::Reschedule(_) => &scripts::RESCHEDULE,
            Edit::SetPriority(_) => &scripts::SET_PRIORITY,
            Edit::Revive => &scripts::REVIVE,
            Edit::Lease(_, Action::Renew, _) => &scripts::RENEW,
            Edit::Lease(_, Action::Ack, _) => &scripts::ACK,
            Edit::Lease(_, Action::Retry(..), _) => &scripts::RETRY,
            Edit::Lease(_, Action::Bury(_), _) => &scripts::BURY,
        },
    }
}

/// A cursor's score and hex member.
pub(super) fn split_cursor(cursor: &str) -> Option<(u64, &str)> {
    let (score, member) = cursor.split_once('.')?;
    let is_hex = member.bytes().all(|digit| digit.is_ascii_hexdigit());
    Some((score.parse().ok()?, member)).filter(|_| is_hex)
}

impl Batch {
    /// The head of each script's file says what these are.
    pub fn write_arguments(&self, out: &mut Cmd) {
        if let Command::Claim(_, terms) = &self.calls[0].command {
            out.arg((self.tasks, terms.lease_ms, terms.max_attempts));
            out.arg(retention(terms));
        }
        for call in &self.calls {
            match &call.command {
                Command::Add(tasks, terms) => {
                    for task in tasks {
                        let rule = match task.on_duplicate {
                            OnDuplicate::KeepFirst => "first",
                            OnDuplicate::Replace => "replace",
                            OnDuplicate::KeepBest => "best",
                        };
                        out.arg((&task.id, &*task.payload, time(task.when), task.priority));
                        out.arg((task.version >> 32, task.version as u32));
                        out.arg((rule, retention(terms)));
                    }
                }
                Command::Edit(id, edit) => write_edit(edit, out.arg(id)),
                Command::List {
                    state,
                    cursor,
                    limit,
                } => {
                    let name = STATES.iter().find(|known| known.0 == *state);
                    out.arg((name.map(|known| known.1), limit));
                    out.arg(cursor.as_deref().and_then(split_cursor));
                }
                Command::Claim(..) | Command::Counts => {}
            }
        }
    }

    pub fn is_claim(&self) -> bool {
        matches!(self.calls[0].command, Command::Claim(..))
    }

    pub fn fail(self, error: &Error) {
        for call in self.calls {
            call.answer(Err(error.clone()));
        }
    }

    /// Answers every call from the script's reply.
    pub fn finish(self, queue: &str, reply: Value) {
        match self.read(queue, reply) {
            Ok(replies) => {
                let mut replies = replies.into_iter();
                for call in self.calls {
                    let reply = replies.next().unwrap_or(Reply::Behind(call.command));
                    let _ = call.responder.send(Ok(reply));
                }
            }
            // The parser's message would quote the reply, payloads and all.
            Err(_) => self.fail(&Kind::Incompatible.error("Redis gave a reply of the wrong shape")),
        }
    }

    /// The replies of the first calls. The script did not get as far as the rest.
    fn read(&self, queue: &str, reply: Value) -> Parsed<Vec<Reply>> {
        let [results, events] = parse(reply)?;
        for [event, id] in parse::<Vec<[String; 2]>>(events)? {
            match event.as_str() {
                "dead" => tracing::warn!(queue, id, "task is dead"),
                _ => tracing::warn!(queue, id, "lease expired"),
            }
        }
        let Value::Array(results) = results else {
            return Ok(Vec::new());
        };
        let answered = results.len();
        let mut results = results.into_iter();
        let mut next = || {
            results
                .next()
                .ok_or_else(|| ParsingError::from("too short"))
        };
        if self.is_claim() {
            return self.share_claims(next()?, next()?, parse(next()?)?);
        }
        let replies = self.calls.iter().take(answered).map(|call| {
            Ok(match &call.command {
                Command::Add(tasks, _) => {
                    let outcomes = tasks.iter().map(|_| read_added(&next()?));
                    Reply::Added(outcomes.collect::<Parsed<_>>()?)
                }
                Command::Edit(_, Edit::Status | Edit::Remove) => {
                    Reply::Status(read_status(next()?)?)
                }
                Command::Edit(_, Edit::Cancel) => Reply::Cancel(read_cancel(next()?)?),
                Command::Edit(..) | Command::Claim(..) => Reply::Accepted(parse(next()?)?),
                Command::Counts => Reply::Counts(Counts {
                    waiting: parse(next()?)?,
                    due: parse(next()?)?,
                    leased: parse(next()?)?,
                    done: parse(next()?)?,
                    dead: parse(next()?)?,
                }),
                Command::List { .. } => {
                    let cursor = parse(next()?)?;
                    let statuses = parse::<Vec<Value>>(next()?)?.into_iter().map(read_status);
                    Reply::Page(Page {
                        tasks: statuses
                            .filter_map(Result::transpose)
                            .collect::<Parsed<_>>()?,
                        next: cursor,
                    })
                }
            })
        });
        replies.collect()
    }

    fn share_claims(&self, wait: Value, claims: Value, is_cut_short: bool) -> Parsed<Vec<Reply>> {
        let wait = parse::<Option<u64>>(wait)?.map_or(LONGEST_WAIT, Duration::from_micros);
        let granted = Instant::now();
        let mut claims = parse::<Vec<Value>>(claims)?.into_iter();
        let replies = self.calls.iter().map(|call| {
            let limit = match call.command {
                Command::Claim(limit, _) => limit,
                _ => 0,
            };
            let share = claims
                .by_ref()
                .take(limit)
                .map(|claim| read_claim(claim, granted));
            let share = share.collect::<Parsed<Vec<_>>>()?;
            Ok(match share.is_empty() {
                true => Reply::Idle(wait.min(LONGEST_WAIT)),
                false => Reply::Claimed(share),
            })
        });
        let is_untrue = |reply: &Parsed<_>| is_cut_short && matches!(reply, Ok(Reply::Idle(_)));
        replies.take_while(|reply| !is_untrue(reply)).collect()
    }
}

fn write_edit(edit: &Edit, out: &mut Cmd) {
    match edit {
        Edit::Status | Edit::Cancel | Edit::Remove | Edit::Revive => out,
        Edit::Reschedule(when) => out.arg(time(*when)),
        Edit::SetPriority(priority) => out.arg(priority),
        Edit::Lease(token, Action::Renew, terms) => out.arg((token, terms.lease_ms)),
        Edit::Lease(token, Action::Ack, _) => out.arg(token),
        Edit::Lease(token, Action::Bury(reason), _) => out.arg((token, reason)),
        Edit::Lease(token, Action::Retry(when, error), _) => {
            let text = error.as_deref().unwrap_or_default();
            out.arg((token, time(*when), error.is_some(), text))
        }
    };
}

/// Microseconds, the unit of the server's clock, rounded up so that nothing is early.
fn time(when: When) -> (&'static str, u64) {
    let (kind, time) = match when {
        When::After(delay) => ("after", delay),
        When::At(time) => ("at", time),
    };
    (kind, time.as_nanos().div_ceil(1_000) as u64)
}

fn retention(terms: &Terms) -> u64 {
    terms.remember_ms.min(FOR_EVER_MS)
}

type Parsed<T> = Result<T, ParsingError>;

fn parse<T: FromRedisValue>(value: Value) -> Parsed<T> {
    T::from_redis_value(value)
}

fn version(high: u64, low: u64) -> u64 {
    high << 32 | low
}

fn read_added(value: &Value) -> Parsed<Added> {
    Ok(match String::from_redis_value_ref(value)?.as_str() {
        "new" => Added::New,
        "replaced" => Added::Replaced,
        "duplicate" => Added::Duplicate,
        "running" => Added::AlreadyRunning,
        "done" => Added::AlreadyDone,
        _ => return Err("unknown outcome".into()),
    })
}

fn read_cancel(value: Value) -> Parsed<Cancel<Arc<str>>> {
    let (outcome, payload): (String, Option<String>) = parse(value)?;
    Ok(match (outcome.as_str(), payload) {
        ("cancelled", Some(payload)) => Cancel::Cancelled(payload.into()),
        ("late", _) => Cancel::TooLate,
        ("absent", _) => Cancel::NotFound,
        _ => return Err("unknown outcome".into()),
    })
}

fn read_claim(value: Value, granted: Instant) -> Parsed<Claim> {
    let (id, token, payload, high, low, priority, attempt, due_ms) = parse(value)?;
    Ok(Claim {
        id: String::into(id),
        token,
        payload: String::into(payload),
        version: version(high, low),
        priority,
        attempt,
        due_ms,
        granted: Some(granted),
    })
}

fn read_status(value: Value) -> Parsed<Option<Status>> {
    let mut parts = parse::<Vec<Value>>(value)?
        .into_iter()
        .map(read_description);
    let (task, successor) = (parts.next().transpose()?, parts.next().transpose()?);
    let state = State::Waiting;
    let successor = successor.map(|successor| Box::new(Status { state, ..successor }));
    Ok(task.map(|task| Status { successor, ..task }))
}

fn read_description(value: Value) -> Parsed<Status> {
    let (id, state, priority, due_ms, high, low, attempts, payload, last_error, until_ms) =
        parse::<(_, String, _, _, _, _, _, _, _, Option<u64>)>(value)?;
    let known = STATES.iter().find(|known| known.1 == state);
    Ok(Status {
        id,
        state: known.ok_or("unknown state")?.0,
        version: version(high, low),
        priority,
        due: system_time(due_ms),
        attempts,
        payload,
        last_error,
        leased_until: until_ms.map(system_time),
        successor: None,
    })
}
