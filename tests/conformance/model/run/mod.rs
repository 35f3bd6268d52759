//! One seed's random operations on a queue, each answer checked against the reference.

mod drain;
mod whole_queue;

use std::collections::HashSet;
use std::fmt::Debug;
use std::mem;
use std::time::{SystemTime, UNIX_EPOCH};

use duewheel::tasks::{Added, Error, Lease, OnDuplicate, Options, State, Task, TaskQueue};
use duewheel_support::stores::Fixture;
use fastrand::Rng;

use super::clock::{Clock, HOUR, millis, ms};
use super::reference::{GroupRules, Job, LeaseCall, Reached, Reference, Settings, View};
use super::view::{BURIED, HEADER, view_of};

const IDS: [&str; 8] = ["a", "b", "c", "d", "e:1", "é f", "g", "h"];
/// One is the commonest, so that it is often full. A store that sorts by a locale would swap the first two.
const GROUPS: [&str; 6] = ["Z", "g", "g", "g", "g", "é:g"];

/// Both handles have the same. On a real clock no window could both hold a claim back and end.
fn group_rules_for(clock: &Clock, seed: u64) -> GroupRules {
    let (concurrency, is_ordered, rate_limit) = match seed % 4 {
        0 => (1, true, None),
        1 => (1, false, None),
        2 => (2, true, Some((3, 40))),
        _ => (2, false, Some((1, 10))),
    };
    GroupRules {
        concurrency,
        is_ordered,
        rate_limit: rate_limit.filter(|_| clock.is_exact()),
    }
}

/// Two handles that differ in every other option.
fn settings_for(clock: &Clock) -> [Settings; 2] {
    let unit = if clock.is_exact() { 1 } else { HOUR };
    let brief = Settings {
        lease: 20 * unit,
        max_attempts: 2,
        remember: 30 * unit,
        keep_dead: 45 * unit,
    };
    let lasting = Settings {
        lease: 70 * unit,
        max_attempts: 3,
        remember: u64::MAX,
        keep_dead: u64::MAX,
    };
    [brief, lasting]
}

async fn open_handles(fixture: &Fixture, clock: &Clock, seed: u64) -> Vec<TaskQueue<u32>> {
    let (name, rules) = (format!("seed {seed}"), group_rules_for(clock, seed));
    let mut shared = Options::default()
        .group_concurrency(rules.concurrency as u32)
        .ordered_groups(rules.is_ordered);
    if let Some((claims, window)) = rules.rate_limit {
        shared = shared.group_rate_limit(claims as u32, ms(window));
    }
    let mut handles = Vec::new();
    for settings in settings_for(clock) {
        let options = shared
            .clone()
            .lease(ms(settings.lease))
            .max_attempts(settings.max_attempts)
            .remember_done(ms(settings.remember))
            .keep_dead(ms(settings.keep_dead));
        handles.push(fixture.store.queue(&name, options).await.unwrap());
    }
    handles
}

/// One seed's queue, beside its reference.
pub struct Run<'a> {
    fixture: &'a mut Fixture,
    clock: &'a Clock,
    seed: u64,
    rng: Rng,
    step: u32,
    handles: Vec<TaskQueue<u32>>,
    pub reference: Reference,
    /// The latest leases, live or not, each with its token and its length.
    leases: Vec<(Lease<u32>, usize, u64)>,
    claims: usize,
    pub add_results: HashSet<Added>,
    /// The branches of the steps that let a blocked group go on.
    pub freeing: Reached,
    /// Every call and answer. Its end is printed if the run fails.
    pub transcript: Vec<String>,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let latest = &self.transcript[self.transcript.len().saturating_sub(60)..];
            println!(
                "seed {}, step {}:\n{}",
                self.seed,
                self.step,
                latest.join("\n")
            );
        }
    }
}

impl<'a> Run<'a> {
    pub async fn start(fixture: &'a mut Fixture, clock: &'a Clock, seed: u64) -> Self {
        let now = millis(fixture.now().await);
        let reference = Reference::new(now, clock.is_exact(), group_rules_for(clock, seed));
        Self {
            handles: open_handles(fixture, clock, seed).await,
            fixture,
            clock,
            seed,
            rng: Rng::with_seed(seed),
            step: 0,
            reference,
            leases: Vec::new(),
            claims: 0,
            add_results: HashSet::new(),
            freeing: Reached::new(),
            transcript: Vec::new(),
        }
    }

    fn note(&mut self, what: String) {
        self.transcript
            .push(format!("{} {what}", self.reference.now));
    }

    /// Unwraps a store's answer, and writes it in the transcript.
    #[track_caller]
    fn record<T: Debug>(&mut self, answer: Result<T, Error>) -> T {
        let answer = answer.unwrap();
        self.note(format!("-> {answer:?}"));
        answer
    }

    fn any_handle(&mut self) -> (TaskQueue<u32>, Settings) {
        let index = self.rng.usize(..self.handles.len());
        (self.handles[index].clone(), settings_for(self.clock)[index])
    }

    /// Often one that blocks a group, since any change to it must free that.
    fn any_id(&mut self) -> &'static str {
        let holders = self.reference.holders();
        let holder = self.rng.choice(holders).filter(|_| self.rng.u8(..3) == 0);
        let holder = IDS.into_iter().find(|&id| Some(id) == holder);
        holder.unwrap_or_else(|| self.rng.choice(IDS).unwrap())
    }

    fn any_delay(&mut self) -> u64 {
        match self.rng.u8(..10) {
            0..6 => 0,
            6..9 if self.clock.is_exact() => self.rng.u64(1..40),
            _ => self.rng.u64(1..4) * HOUR,
        }
    }

    /// From few enough values that ties are common.
    fn any_time(&mut self) -> u64 {
        let now = self.reference.now;
        match self.rng.u8(..10) {
            0..5 => self.rng.u64(..3),
            5..9 if self.clock.is_exact() => now - 5 + self.rng.u64(..40),
            _ => (now / HOUR + self.rng.u64(24..27)) * HOUR,
        }
    }

    /// Due at `Job::due`, in a version near the id's latest.
    fn any_task(&mut self, id: &str) -> (Task<u32>, Job, OnDuplicate) {
        let view = self.reference.status(id);
        let latest = view.map(|view| view.successor.unwrap_or(view.job));
        let group = match (self.rng.u8(..8), &latest) {
            (0..2, Some(job)) => job.group.clone(),
            (0..6, _) => self.rng.choice(GROUPS).map(str::to_owned),
            _ => None,
        };
        let latest = latest.map_or(1, |job| job.version);
        let job = Job {
            group,
            version: latest.saturating_add_signed(self.rng.choice([-1, 0, 0, 0, 1, 2]).unwrap()),
            priority: self.rng.choice([0, 0, 1, 255]).unwrap(),
            due: self.any_time(),
            attempts: 0,
            payload: Some(self.rng.u32(..)),
            header: (self.rng.bool()).then(|| format!("é \"{}\"", self.rng.u8(..))),
        };
        use OnDuplicate::{KeepBest, KeepFirst, Replace, Supersede};
        let rules = [KeepFirst, Replace, Replace, KeepBest, Supersede];
        let rule = self.rng.choice(rules).unwrap();
        let task = Task::new(id, job.payload.unwrap()).at(UNIX_EPOCH + ms(job.due));
        let mut task = task.priority(job.priority).version(job.version);
        if let Some(value) = &job.header {
            task = task.header(HEADER, value);
        }
        if let Some(name) = &job.group {
            task = task.group(name);
        }
        (task.on_duplicate(rule), job, rule)
    }

    async fn status(&mut self, id: &str) -> Option<View> {
        let status = self.handles[0].status(id).await;
        self.record(status).map(view_of)
    }

    /// Gives the reference the real time at which the store set a deadline `delay` ahead.
    ///
    /// A time outside the call is not taken, so the comparison that follows fails.
    async fn read_clock(&mut self, id: &str, delay: u64, deadline: fn(View) -> Option<u64>) {
        if self.clock.is_exact() {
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
        let (queue, settings) = self.any_handle();
        let (mut task, mut job, rule) = self.any_task(id);
        let delay = self.rng.bool().then(|| self.any_delay());
        self.note(format!("add {id} {job:?} {rule:?} {delay:?} {settings:?}"));
        if let Some(delay) = delay {
            task = task.after(ms(delay));
        }
        let added = self.record(queue.add(task).await);
        if let Some(delay) = delay {
            self.read_due_time(id, delay).await;
            job.due = self.reference.now + delay;
        }
        assert_eq!(added, self.reference.add(id, job, rule, settings));
        self.add_results.insert(added);
    }

    async fn add_all(&mut self) {
        let (queue, settings) = self.any_handle();
        let (mut tasks, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.u8(..5) {
            let id = self.any_id();
            let (task, job, rule) = self.any_task(id);
            self.note(format!("add_all {id} {job:?} {rule:?} {settings:?}"));
            tasks.push(task);
            expected.push(self.reference.add(id, job, rule, settings));
        }
        assert_eq!(self.record(queue.add_all(tasks).await), expected);
    }

    /// False if there was nothing to take.
    async fn claim(&mut self) -> bool {
        let (queue, settings) = self.any_handle();
        self.note(format!("claim {settings:?}"));
        let lease = queue.claim().await.unwrap();
        let Some(lease) = lease else {
            assert_eq!(None, self.reference.claim(settings, None));
            return false;
        };
        let id = lease.id().to_owned();
        self.read_clock(&id, settings.lease, |view| view.leased_until)
            .await;
        let job = Job {
            group: lease.group().map(str::to_owned),
            version: lease.version(),
            priority: lease.priority(),
            due: millis(lease.due()),
            attempts: lease.attempt(),
            payload: Some(*lease.payload()),
            header: lease.header(HEADER).map(str::to_owned),
        };
        self.note(format!("-> {id} {job:?}"));
        let expected = self.reference.claim(settings, Some(&id));
        assert_eq!(Some((id, job)), expected);
        self.leases.insert(0, (lease, self.claims, settings.lease));
        self.leases.truncate(12);
        self.claims += 1;
        true
    }

    async fn call_lease(&mut self) {
        if self.leases.is_empty() {
            return;
        }
        let call = match self.rng.u8(..9) {
            0..2 => LeaseCall::Ack,
            2 => LeaseCall::Renew,
            3 => LeaseCall::Bury(format!("{BURIED} {}", self.step)),
            4 => LeaseCall::Snooze(self.any_delay()),
            _ => LeaseCall::RetryAfter(self.any_delay()),
        };
        // The newer ones are likelier, since they are likelier to be live.
        let oldest = self.rng.usize(..self.leases.len());
        let index = self.rng.usize(..=oldest);
        self.make_call(index, call).await;
    }

    /// By chance alone, few tasks would wait with a kept turn while others are due behind them.
    async fn delay_or_hasten_a_holder(&mut self) {
        let Some(id) = self.reference.holders().pop().map(str::to_owned) else {
            return;
        };
        if self.reference.status(&id).unwrap().state != State::Leased {
            let (queue, _) = self.any_handle();
            self.reschedule(&queue, &id, 0).await;
        } else if let Some(index) = self.leases.iter().position(|(lease, ..)| lease.id() == id) {
            self.make_call(index, LeaseCall::Snooze(HOUR)).await;
        }
    }

    async fn make_call(&mut self, index: usize, call: LeaseCall) {
        let (lease, token, length) = &self.leases[index];
        let (id, token, length) = (lease.id().to_owned(), *token, *length);
        let answer = match &call {
            LeaseCall::Ack => lease.ack().await,
            LeaseCall::Renew => lease.renew().await,
            LeaseCall::RetryAfter(delay) => lease.retry_after(ms(*delay)).await,
            LeaseCall::Snooze(delay) => lease.snooze(ms(*delay)).await,
            LeaseCall::Bury(reason) => lease.bury(reason).await,
        };
        self.note(format!("{call:?} {id} token {token}: {answer:?}"));
        match call {
            LeaseCall::Renew => self.read_clock(&id, length, |view| view.leased_until).await,
            LeaseCall::RetryAfter(delay) | LeaseCall::Snooze(delay) => {
                self.read_due_time(&id, delay).await
            }
            _ => {}
        }
        assert_eq!(answer.is_ok(), self.reference.call_lease(&id, token, &call));
        assert!(answer.err().is_none_or(|error| error.is_lease_lost()));
    }

    async fn remove(&mut self, queue: &TaskQueue<u32>, id: &str) {
        self.note(format!("remove {id}"));
        let removed = self.record(queue.remove(id).await).map(view_of);
        assert_eq!(removed, self.reference.remove(id));
        self.reference.reached.extend(removed.map(|_| "removed"));
    }

    async fn reschedule(&mut self, queue: &TaskQueue<u32>, id: &str, delay: u64) {
        self.note(format!("reschedule {id} {delay}"));
        let moved = self.record(queue.reschedule(id, ms(delay)).await);
        self.read_due_time(id, delay).await;
        let due = self.reference.now + delay;
        assert_eq!(moved, self.reference.edit(id, |job| job.due = due));
    }

    async fn edit(&mut self, id: &str) {
        let (queue, _) = self.any_handle();
        match self.rng.u8(..13) {
            0..4 => {
                self.note(format!("cancel {id}"));
                assert_eq!(
                    self.record(queue.cancel(id).await),
                    self.reference.cancel(id)
                );
            }
            4..6 => {
                // On a real clock, only removal makes a lease stale.
                let last_claimed = self.leases.first().filter(|_| self.rng.bool());
                let id = &last_claimed.map_or(id, |(lease, ..)| lease.id()).to_owned();
                self.remove(&queue, id).await;
            }
            6..8 => {
                let delay = self.any_delay();
                self.reschedule(&queue, id, delay).await;
            }
            8 => {
                let due = self.any_time();
                self.note(format!("reschedule_at {id} {due}"));
                let moved = self.record(queue.reschedule_at(id, UNIX_EPOCH + ms(due)).await);
                assert_eq!(moved, self.reference.edit(id, |job| job.due = due));
            }
            9 => {
                let to = self.rng.u8(..3);
                self.note(format!("set_priority {id} {to}"));
                let changed = self.record(queue.set_priority(id, to).await);
                assert_eq!(changed, self.reference.edit(id, |job| job.priority = to));
            }
            10 => {
                let delay = self.any_delay();
                self.note(format!("postpone {id} {delay}"));
                let moved = self.record(queue.postpone(id, ms(delay)).await);
                assert_eq!(moved, self.reference.postpone(id, delay));
            }
            _ => {
                self.note(format!("revive {id}"));
                let revived = self.record(queue.revive(id).await);
                self.read_due_time(id, 0).await;
                assert_eq!(revived, self.reference.revive(id));
            }
        }
    }

    async fn compare_counts_and_lists(&mut self) {
        let (queue, _) = self.any_handle();
        let counts = self.record(queue.counts().await);
        // Stores may differ in how many pages they take, which must not change the later steps.
        let mut rng = self.rng.fork();
        for (state, count) in [
            (State::Waiting, counts.waiting),
            (State::Due, counts.due),
            (State::Leased, counts.leased),
            (State::Done, counts.done),
            (State::Dead, counts.dead),
        ] {
            let (mut listed, mut cursor) = (Vec::new(), None::<String>);
            loop {
                let limit = rng.usize(1..4);
                let page = queue.list(state, cursor.as_deref(), limit).await.unwrap();
                let length = page.tasks.len();
                assert!(length == limit || (length < limit && page.next.is_none()));
                listed.extend(page.tasks);
                cursor = page.next;
                if cursor.is_none() {
                    break;
                }
            }
            listed.sort_by(|a, b| a.id.cmp(&b.id));
            self.note(format!("list {state:?} -> {listed:?}"));
            let listed = Vec::from_iter(listed.into_iter().map(|s| (s.id.clone(), view_of(s))));
            assert_eq!(listed, self.reference.list(state), "{state:?}");
            assert_eq!(count, listed.len() as u64, "{state:?}");
        }
    }

    /// `memory:` cannot reopen, but does the rest, so that a seed takes the same steps on it.
    async fn reopen(&mut self) {
        self.note("reopen".to_owned());
        self.leases.clear();
        if self.fixture.is_durable() {
            self.fixture.reopen().await;
            self.reference.reached.insert("reopened");
        }
        self.handles = open_handles(self.fixture, self.clock, self.seed).await;
        self.compare_counts_and_lists().await;
    }

    fn follow_real_clock(&mut self) {
        if !self.clock.is_exact() {
            self.reference.advance_to(millis(SystemTime::now()));
        }
    }

    async fn advance_to(&mut self, later: u64) {
        self.clock.advance(self.reference.now, later).await;
        self.reference.advance_to(later);
    }

    pub async fn take_step(&mut self) {
        self.step += 1;
        self.follow_real_clock();
        let blocked = self.reference.blocked_groups();
        let earlier = mem::take(&mut self.reference.reached);
        let id = self.any_id();
        match self.rng.u8(..100) {
            0..20 => self.add(id).await,
            20..23 => self.add_all().await,
            23..40 => _ = self.claim().await,
            40..61 => self.call_lease().await,
            61..65 => self.delay_or_hasten_a_holder().await,
            65..84 => self.edit(id).await,
            84 => self.remove_group().await,
            85..88 => self.change_whole_queue().await,
            88..90 => self.compare_counts_and_lists().await,
            90 => self.compare_stats().await,
            91 => self.reopen().await,
            _ if self.clock.is_exact() => {
                let longest = self.rng.choice([3, 15, 15, 40, 100, 2 * HOUR]).unwrap();
                let later = self.reference.now + self.rng.u64(1..=longest);
                // Rounding mistakes show only on the very millisecond, so some steps aim for it.
                let deadline = self
                    .reference
                    .next_deadline()
                    .filter(|_| self.rng.u8(..4) == 0);
                self.advance_to(deadline.unwrap_or(later)).await;
            }
            _ => {}
        }
        self.reference.advance_to(self.reference.now);
        if blocked.iter().any(|group| self.reference.can_go_on(group)) {
            self.freeing.extend(&self.reference.reached);
        }
        self.reference.reached.extend(earlier);
        // Not after every step, since looking could make a store catch up and so hide a fault.
        if self.rng.bool() {
            for id in IDS {
                assert_eq!(self.status(id).await, self.reference.status(id), "{id}");
            }
        }
    }
}
