//! Seeded random operations, each answer checked against a plain model.
//!
//! On a real clock only past times, far times and long leases are used, so that no answer depends
//! on how fast the test runs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::{Added, Lease, OnDuplicate, Options, State, Status, Task, TaskQueue};
use fastrand::Rng;

use crate::reference::{EXHAUSTED, Job, LeaseCall, Reference, Terms, View};
use crate::stores::Bench;

on_every_store!(
    every_operation_matches_the_reference,
    keep_best_matches_a_sorted_list_of_every_duplicate,
);

const IDS: [&str; 6] = ["a", "b", "c", "d", "e:1", "é f"];
const HOUR: u64 = 3_600_000;
const BURIED: &str = "buried at step";

const TURNS: [&str; 18] = [
    "acknowledged",
    "buried",
    "cancelled",
    "cancelled a successor",
    "cancelled over a done record",
    "decided by arrival",
    "ended twice",
    "ended with a successor",
    "renewed",
    "repeated",
    "replaced between attempts",
    "retried",
    "retried to death",
    "revived",
    "stale",
    "stale while another holds the id",
    "superseded when dead",
    "too late though waiting",
];
const TURNS_OF_TIME: [&str; 4] = [
    "expired",
    "expired to death",
    "expired with a successor",
    "forgotten",
];

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn job_of(status: &Status) -> Job {
    Job {
        version: status.version,
        priority: status.priority,
        due: millis(status.due),
        attempts: status.attempts,
        payload: status.payload.as_ref().map(|json| json.parse().unwrap()),
    }
}

fn view_of(status: Status) -> View {
    let cause = status.last_error.as_deref();
    let cause = cause.filter(|_| status.state == State::Dead);
    let cause = cause.map(|text| match text.starts_with(BURIED) {
        true => text,
        false => EXHAUSTED,
    });
    View {
        state: status.state,
        job: job_of(&status),
        leased_until: status.leased_until.map(millis),
        cause_of_death: cause.map(str::to_owned),
        successor: status.successor.as_deref().map(job_of),
    }
}

/// Two handles that differ in every option.
fn terms_for(bench: &Bench) -> [Terms; 2] {
    let unit = if bench.is_exact() { 1 } else { HOUR };
    [(20, 2, 30 * unit), (70, 3, u64::MAX)].map(|(lease, max_attempts, remember)| Terms {
        lease: lease * unit,
        max_attempts,
        remember,
    })
}

async fn open_handles(bench: &Bench, name: &str) -> Vec<TaskQueue<u32>> {
    let mut handles = Vec::new();
    for terms in terms_for(bench) {
        let options = Options::default()
            .lease(ms(terms.lease))
            .max_attempts(terms.max_attempts)
            .remember_done(ms(terms.remember));
        handles.push(bench.store.queue(name, options).await.unwrap());
    }
    handles
}

/// One seed's queue, beside its reference.
struct Run<'a> {
    bench: &'a mut Bench,
    name: String,
    rng: Rng,
    step: u32,
    handles: Vec<TaskQueue<u32>>,
    reference: Reference,
    /// The latest leases, live or not, each with its token and its length.
    leases: Vec<(Lease<u32>, usize, u64)>,
    claims: usize,
    answers: HashSet<Added>,
    /// Printed if the run fails.
    history: Vec<String>,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let latest = &self.history[self.history.len().saturating_sub(60)..];
            println!("{}, step {}:\n{}", self.name, self.step, latest.join("\n"));
        }
    }
}

impl Run<'_> {
    fn note(&mut self, what: String) {
        self.history.push(format!("{} {what}", self.reference.now));
    }

    fn any_handle(&mut self) -> (TaskQueue<u32>, Terms) {
        let index = self.rng.usize(..self.handles.len());
        (self.handles[index].clone(), terms_for(self.bench)[index])
    }

    fn any_id(&mut self) -> &'static str {
        self.rng.choice(IDS).unwrap()
    }

    fn any_delay(&mut self) -> u64 {
        match self.rng.u8(..10) {
            0..6 => 0,
            6..9 if self.bench.is_exact() => self.rng.u64(1..40),
            _ => self.rng.u64(1..4) * HOUR,
        }
    }

    /// From few enough values that ties are common.
    fn any_time(&mut self) -> u64 {
        let now = self.reference.now;
        match self.rng.u8(..10) {
            0..5 => self.rng.u64(..3),
            5..9 if self.bench.is_exact() => now - 5 + self.rng.u64(..40),
            _ => (now / HOUR + self.rng.u64(24..27)) * HOUR,
        }
    }

    /// Due at `Job::due`, in a version near the id's latest.
    fn any_task(&mut self, id: &str) -> (Task<u32>, Job, OnDuplicate) {
        let view = self.reference.status(id);
        let latest = view.map_or(1, |view| view.successor.unwrap_or(view.job).version);
        let job = Job {
            version: latest.saturating_add_signed(self.rng.choice([-1, 0, 0, 1, 2]).unwrap()),
            priority: self.rng.choice([0, 0, 1, 255]).unwrap(),
            due: self.any_time(),
            attempts: 0,
            payload: Some(self.rng.u32(..)),
        };
        use OnDuplicate::{KeepBest, KeepFirst, Replace};
        let rule = self.rng.choice([KeepFirst, Replace, KeepBest]).unwrap();
        let task = Task::new(id, job.payload.unwrap()).at(UNIX_EPOCH + ms(job.due));
        let task = task.priority(job.priority).version(job.version);
        (task.on_duplicate(rule), job, rule)
    }

    async fn status(&self, id: &str) -> Option<View> {
        self.handles[0].status(id).await.unwrap().map(view_of)
    }

    /// Gives the reference the real time at which the store set a deadline `delay` ahead.
    ///
    /// A time outside the call is not taken, so the comparison that follows fails.
    async fn read_clock(&mut self, id: &str, delay: u64, deadline: fn(View) -> Option<u64>) {
        if self.bench.is_exact() {
            return;
        }
        let rounding = u64::from(delay > 0);
        let call = self.reference.now..=millis(SystemTime::now()) + rounding;
        let deadline = self.status(id).await.and_then(deadline);
        let time = deadline.and_then(|deadline| deadline.checked_sub(delay));
        if let Some(time) = time.filter(|time| call.contains(time)) {
            self.reference.advance_to(time);
        }
    }

    async fn read_due_time(&mut self, id: &str, delay: u64) {
        let due = |view: View| Some(view.successor.unwrap_or(view.job).due);
        self.read_clock(id, delay, due).await;
    }

    async fn add(&mut self, id: &str) {
        let (queue, terms) = self.any_handle();
        let (mut task, mut job, rule) = self.any_task(id);
        let delay = self.rng.bool().then(|| self.any_delay());
        self.note(format!("add {id} {job:?} {rule:?} {delay:?} {terms:?}"));
        if let Some(delay) = delay {
            task = task.after(ms(delay));
        }
        let added = queue.add(task).await.unwrap();
        if let Some(delay) = delay {
            self.read_due_time(id, delay).await;
            job.due = self.reference.now + delay;
        }
        assert_eq!(added, self.reference.add(id, job, rule, terms));
        self.answers.insert(added);
    }

    async fn add_all(&mut self) {
        let (queue, terms) = self.any_handle();
        let (mut tasks, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.u8(..5) {
            let id = self.any_id();
            let (task, job, rule) = self.any_task(id);
            self.note(format!("add_all {id} {job:?} {rule:?} {terms:?}"));
            tasks.push(task);
            expected.push(self.reference.add(id, job, rule, terms));
        }
        assert_eq!(queue.add_all(tasks).await.unwrap(), expected);
    }

    async fn claim(&mut self) {
        let (queue, terms) = self.any_handle();
        let lease = queue.claim().await.unwrap();
        self.note(format!("claim {terms:?}: {lease:?}"));
        let Some(lease) = lease else {
            return assert_eq!(None, self.reference.claim(terms));
        };
        let id = lease.id().to_owned();
        self.read_clock(&id, terms.lease, |view| view.leased_until)
            .await;
        let job = Job {
            version: lease.version(),
            priority: lease.priority(),
            due: millis(lease.due()),
            attempts: lease.attempt(),
            payload: Some(*lease.payload()),
        };
        assert_eq!(Some((id, job)), self.reference.claim(terms));
        self.leases.insert(0, (lease, self.claims, terms.lease));
        self.leases.truncate(12);
        self.claims += 1;
    }

    async fn call_lease(&mut self) {
        if self.leases.is_empty() {
            return;
        }
        let call = match self.rng.u8(..8) {
            0..2 => LeaseCall::Ack,
            2 => LeaseCall::Renew,
            3 => LeaseCall::Bury(format!("{BURIED} {}", self.step)),
            _ => LeaseCall::RetryAfter(self.any_delay()),
        };
        // The newer ones are likelier, since they are likelier to be live.
        let oldest = self.rng.usize(..self.leases.len());
        let (lease, token, length) = &self.leases[self.rng.usize(..=oldest)];
        let (id, token, length) = (lease.id().to_owned(), *token, *length);
        let answer = match &call {
            LeaseCall::Ack => lease.ack().await,
            LeaseCall::Renew => lease.renew().await,
            LeaseCall::RetryAfter(delay) => lease.retry_after(ms(*delay)).await,
            LeaseCall::Bury(reason) => lease.bury(reason).await,
        };
        self.note(format!("{call:?} {id} token {token}: {answer:?}"));
        match call {
            LeaseCall::Renew => self.read_clock(&id, length, |view| view.leased_until).await,
            LeaseCall::RetryAfter(delay) => self.read_due_time(&id, delay).await,
            _ => {}
        }
        assert_eq!(answer.is_ok(), self.reference.call_lease(&id, token, &call));
        assert!(answer.err().is_none_or(|error| error.is_lease_lost()));
    }

    async fn edit(&mut self, id: &str) {
        let (queue, _) = self.any_handle();
        match self.rng.u8(..12) {
            0..4 => {
                self.note(format!("cancel {id}"));
                assert_eq!(queue.cancel(id).await.unwrap(), self.reference.cancel(id));
            }
            4..6 => {
                // On a real clock, only removal makes a lease stale.
                let last_claimed = self.leases.first().filter(|_| self.rng.bool());
                let id = &last_claimed.map_or(id, |(lease, ..)| lease.id()).to_owned();
                self.note(format!("remove {id}"));
                let removed = queue.remove(id).await.unwrap().map(view_of);
                assert_eq!(removed, self.reference.remove(id));
            }
            6..8 => {
                let delay = self.any_delay();
                self.note(format!("reschedule {id} {delay}"));
                let moved = queue.reschedule(id, ms(delay)).await.unwrap();
                self.read_due_time(id, delay).await;
                let due = self.reference.now + delay;
                assert_eq!(moved, self.reference.edit(id, |job| job.due = due));
            }
            8 => {
                let due = self.any_time();
                self.note(format!("reschedule_at {id} {due}"));
                let moved = queue.reschedule_at(id, UNIX_EPOCH + ms(due)).await.unwrap();
                assert_eq!(moved, self.reference.edit(id, |job| job.due = due));
            }
            9 => {
                let to = self.rng.u8(..3);
                self.note(format!("set_priority {id} {to}"));
                let changed = queue.set_priority(id, to).await.unwrap();
                assert_eq!(changed, self.reference.edit(id, |job| job.priority = to));
            }
            _ => {
                self.note(format!("revive {id}"));
                let revived = queue.revive(id).await.unwrap();
                self.read_due_time(id, 0).await;
                assert_eq!(revived, self.reference.revive(id));
            }
        }
    }

    async fn compare_counts_and_lists(&mut self) {
        let (queue, _) = self.any_handle();
        let counts = queue.counts().await.unwrap();
        for (state, count) in [
            (State::Waiting, counts.waiting),
            (State::Due, counts.due),
            (State::Leased, counts.leased),
            (State::Done, counts.done),
            (State::Dead, counts.dead),
        ] {
            let (mut listed, mut cursor) = (Vec::new(), None::<String>);
            loop {
                let limit = self.rng.usize(1..4);
                let page = queue.list(state, cursor.as_deref(), limit).await.unwrap();
                let length = page.tasks.len();
                assert!(length == limit || (length < limit && page.next.is_none()));
                listed.extend(page.tasks.into_iter().map(|s| (s.id.clone(), view_of(s))));
                cursor = page.next;
                if cursor.is_none() {
                    break;
                }
            }
            listed.sort_by(|a, b| a.0.cmp(&b.0));
            assert_eq!(listed, self.reference.list(state), "{state:?}");
            assert_eq!(count, listed.len() as u64, "{state:?}");
        }
    }

    async fn take_step(&mut self) {
        self.step += 1;
        if !self.bench.is_exact() {
            self.reference.advance_to(millis(SystemTime::now()));
        }
        let id = self.any_id();
        match self.rng.u8(..100) {
            0..20 => self.add(id).await,
            20..23 => self.add_all().await,
            23..40 => self.claim().await,
            40..65 => self.call_lease().await,
            65..88 => self.edit(id).await,
            88..91 => self.compare_counts_and_lists().await,
            91 if self.bench.is_durable() => {
                self.note("reopen".to_owned());
                self.leases.clear();
                self.bench.reopen().await;
                self.handles = open_handles(self.bench, &self.name).await;
                self.compare_counts_and_lists().await;
                self.reference.reached.insert("reopened");
            }
            _ if self.bench.is_exact() => {
                let longest = self.rng.choice([3, 15, 15, 40, 100, 2 * HOUR]).unwrap();
                let jump = self.rng.u64(1..=longest);
                tokio::time::advance(ms(jump)).await;
                self.reference.advance_to(self.reference.now + jump);
            }
            _ => {}
        }
        self.reference.advance_to(self.reference.now);
        // Not after every step, since looking could make a store catch up and so hide a fault.
        if self.rng.bool() {
            for id in IDS {
                assert_eq!(self.status(id).await, self.reference.status(id), "{id}");
            }
        }
    }
}

async fn every_operation_matches_the_reference(mut bench: Bench) {
    let (seeds, steps) = match bench.is_durable() {
        true => (2, 1_500),
        false => (12, 2_000),
    };
    let mut missing = BTreeSet::from(TURNS);
    missing.extend(TURNS_OF_TIME.iter().filter(|_| bench.is_exact()));
    missing.extend(bench.is_durable().then_some("reopened"));
    // Calls that share a real millisecond can steer a run past a rare turn, so there are spares.
    for seed in 0..seeds + 5 {
        if seed >= seeds && missing.is_empty() {
            break;
        }
        let name = format!("seed {seed}");
        let mut reference = Reference::default();
        reference.advance_to(millis(bench.now().await));
        let mut run = Run {
            handles: open_handles(&bench, &name).await,
            bench: &mut bench,
            name,
            rng: Rng::with_seed(seed),
            step: 0,
            reference,
            leases: Vec::new(),
            claims: 0,
            answers: HashSet::new(),
            history: Vec::new(),
        };
        for _ in 0..steps {
            run.take_step().await;
        }
        assert_eq!(run.answers.len(), 5, "only {:?}", run.answers);
        missing.retain(|turn| !run.reference.reached.contains(turn));
    }
    assert!(missing.is_empty(), "never reached: {missing:?}");
}

async fn keep_best_matches_a_sorted_list_of_every_duplicate(bench: Bench) {
    // A durable claim waits for its commit.
    let (operations, longest_batch, claims_per_round) = match bench.is_durable() {
        true => (10_000, 100, 3),
        false => (300_000, 4, 1),
    };
    let options = Options::default().lease(ms(HOUR));
    let options = options.remember_done(Duration::MAX);
    let queue: TaskQueue<u32> = bench.store.queue("best", options).await.unwrap();
    let mut rng = Rng::with_seed(4);
    let (mut sorted, mut ran) = (BTreeSet::new(), HashSet::new());
    let (mut made, mut skipped, mut answers) = (0, 0, HashSet::new());

    while made < operations {
        let (mut tasks, mut has_run) = (Vec::new(), Vec::new());
        for _ in 0..rng.u32(..=longest_batch) {
            made += 1;
            // The ids widen with the run, so that new, waiting and done ones all stay common.
            let (id, priority, due) = (rng.u32(..made / 2 + 5), rng.u8(..10), rng.u64(..200));
            sorted.insert((Reverse(priority), due, made, id));
            has_run.push(ran.contains(&id));
            let task = Task::new(id.to_string(), made).at(UNIX_EPOCH + ms(due));
            tasks.push(task.priority(priority).on_duplicate(OnDuplicate::KeepBest));
        }
        let added = queue.add_all(tasks).await.unwrap();
        let refused = added.iter().map(|added| *added == Added::AlreadyDone);
        assert_eq!(Vec::from_iter(refused), has_run, "operation {made}");
        answers.extend(added);

        for _ in 0..rng.u32(..=claims_per_round) {
            made += 1;
            let expected = std::iter::from_fn(|| sorted.pop_first())
                .inspect(|(.., id)| skipped += u32::from(ran.contains(id)))
                .find(|(.., id)| !ran.contains(id));
            ran.extend(expected.map(|(.., id)| id));
            let lease = queue.claim().await.unwrap();
            let claimed = lease.as_ref().map(|lease| {
                let (priority, id) = (Reverse(lease.priority()), lease.id().parse().unwrap());
                (priority, millis(lease.due()), *lease.payload(), id)
            });
            assert_eq!(claimed, expected, "operation {made}");
            if let Some(lease) = lease {
                lease.ack().await.unwrap();
            }
        }
    }

    let left = sorted.iter().map(|(.., id)| *id);
    let left: HashSet<u32> = left.filter(|id| !ran.contains(id)).collect();
    let counts = queue.counts().await.unwrap();
    assert_eq!(counts.due, left.len() as u64);
    assert_eq!(counts.done, ran.len() as u64);
    assert_eq!(answers.len(), 4, "only {answers:?}");
    assert!(skipped > 0, "no duplicate came up after its id had run");
}
