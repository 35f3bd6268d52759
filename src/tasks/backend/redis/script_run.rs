//! Joins calls that need the same script on the same queue into one run of it, and shares out its results.
//!
//! Every script takes rows of arguments and gives one result for each row, in order. A script that
//! has done its share of work stops early, and the rows that it did not reach are sent again.

use std::sync::Arc;

use redis::{Arg, Cmd, Value};

use super::queue::Queue;
use super::replies::{Parsed, Reported, parse, read_event, wrong_shape};
use super::scripts::Script;
use crate::client::batcher::{self, ServerCall, fail};
use crate::error::Error;
use crate::tasks::backend::MAX_CALL_BYTES;
use crate::tasks::backend::server::{Lane, Receipt};

/// Rows for one script. The head of the script's file says what a row holds.
pub(super) struct Request {
    pub script: &'static Script,
    /// Used only as a buffer of arguments.
    pub arguments: Cmd,
    pub rows: usize,
    /// How many tasks it may touch, and how many bytes of payload it carries.
    pub tasks: usize,
    pub bytes: usize,
    /// Its script takes only one request in a run.
    pub is_alone: bool,
    pub lane: Lane,
    /// It goes ahead of the other calls in its lane.
    pub is_urgent: bool,
    /// A claim's.
    pub receipt: Option<Receipt>,
}

pub(super) struct QueueRequest {
    pub queue: Arc<Queue>,
    pub request: Request,
}

/// The most tasks in one run of a script. With a million in the queue, twice as many took over 10 ms.
pub(super) const MAX_RUN_TASKS: usize = 128;
/// A round holds about this many full runs of a script.
const RUNS_PER_ROUND: f32 = 4.0;

impl Request {
    fn without_first(self, rows: usize) -> Self {
        let width = self.arguments.args_iter().len() / self.rows;
        let mut arguments = Cmd::new();
        copy_arguments(&self.arguments, rows * width, &mut arguments);
        Self {
            arguments,
            rows: self.rows - rows,
            ..self
        }
    }
}

fn copy_arguments(from: &Cmd, skip: usize, to: &mut Cmd) {
    for argument in from.args_iter().skip(skip) {
        if let Arg::Simple(bytes) = argument {
            to.arg(bytes);
        }
    }
}

impl batcher::Request for QueueRequest {
    fn load(&self) -> f32 {
        let request = &self.request;
        if request.lane == Lane::Slow && request.receipt.is_some() {
            return 1.0;
        }
        let tasks = request.tasks as f32 / MAX_RUN_TASKS as f32;
        tasks.max(request.bytes as f32 / MAX_CALL_BYTES as f32) / RUNS_PER_ROUND
    }

    fn is_urgent(&self) -> bool {
        self.request.is_urgent
    }
}

pub(super) enum Response {
    /// One for each row.
    Results(Vec<Value>),
    /// The results of the first rows, if any, and a request for the others.
    Unfinished(Vec<Value>, Request),
    /// Nothing was done, because the queue is in an old format.
    NeedsUpgrade(Request),
    /// Nothing was done, because the queue has moved to another node of the Cluster, or is moving.
    Elsewhere(Request, Error),
}

pub(super) type Call = ServerCall<QueueRequest, Response>;

/// The calls that share one run of a script.
pub(super) struct ScriptRun {
    pub queue: Arc<Queue>,
    pub script: &'static Script,
    pub calls: Vec<Call>,
    tasks: usize,
    bytes: usize,
}

/// Joins a call only to its queue's latest run, so that a queue's calls run in the order in which they were made.
pub(super) fn group(calls: Vec<Call>) -> Vec<ScriptRun> {
    let mut runs: Vec<ScriptRun> = Vec::new();
    for call in calls {
        let QueueRequest { queue, request } = &call.request;
        let Request {
            script,
            tasks,
            bytes,
            is_alone,
            ..
        } = *request;
        let has_room = |run: &&mut ScriptRun| {
            run.script == script
                && !is_alone
                && run.tasks + tasks <= MAX_RUN_TASKS
                && run.bytes + bytes <= MAX_CALL_BYTES
        };
        let latest = runs.iter_mut().rfind(|run| Arc::ptr_eq(&run.queue, queue));
        match latest.filter(has_room) {
            Some(run) => {
                run.tasks += tasks;
                run.bytes += bytes;
                run.calls.push(call);
            }
            None => runs.push(ScriptRun {
                queue: queue.clone(),
                script,
                calls: vec![call],
                tasks,
                bytes,
            }),
        }
    }
    runs
}

impl ScriptRun {
    pub fn write_arguments(&self, command: &mut Cmd) {
        for Call {
            request: QueueRequest { request, .. },
            ..
        } in &self.calls
        {
            copy_arguments(&request.arguments, 0, command);
            request.receipt.iter().for_each(Receipt::mark_sent);
        }
    }

    /// For a script that did nothing.
    pub fn hand_back(self, response: impl Fn(Request) -> Response) {
        for Call { request, responder } in self.calls {
            responder.answer(Ok(response(request.request)));
        }
    }

    /// Reports the script's events, and answers every call from its results. If the replicas did
    /// not confirm the script, its writes are on the primary all the same, but the calls fail.
    pub fn finish(self, reply: Value, unconfirmed: Option<&Error>) {
        let Ok((results, events)) = read_reply(reply) else {
            return fail(self.calls, &wrong_shape());
        };
        let mut transitions = Vec::new();
        for event in events {
            match event {
                Reported::Transition(event) => transitions.push(event),
                Reported::Lost(id) => {
                    tracing::warn!(queue = self.queue.name, id, "a task was lost from Redis")
                }
            }
        }
        (self.queue.observer)(&transitions);
        if let Some(error) = unconfirmed {
            return fail(self.calls, error);
        }
        let mut results = results.into_iter();
        for Call { request, responder } in self.calls {
            let request = request.request;
            let values: Vec<_> = results.by_ref().take(request.rows).collect();
            responder.answer(Ok(match values.len() {
                rows if rows == request.rows => Response::Results(values),
                rows => Response::Unfinished(values, request.without_first(rows)),
            }));
        }
    }
}

fn read_reply(reply: Value) -> Parsed<(Vec<Value>, Vec<Reported>)> {
    let [Value::Array(results), Value::Array(events)] = parse::<[Value; 2]>(reply)? else {
        return Err("not a pair of arrays".into());
    };
    let events = events.into_iter().map(read_event);
    Ok((results, events.collect::<Parsed<_>>()?))
}
