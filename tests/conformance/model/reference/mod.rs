//! The rules of `TaskQueue`, written plainly: no index, no timers, and a scan for every question.
//!
//! Times are milliseconds since 1970.

mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use duewheel::Cancel;
use duewheel::tasks::{Added, OnDuplicate, State};

use turns::Group;
pub use turns::GroupRules;

/// Stands for any last error in the store's own words, which are not promised.
pub const EXHAUSTED: &str = "out of attempts";

/// The options of one handle.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub lease: u64,
    pub max_attempts: u32,
    /// `u64::MAX` is for ever.
    pub remember: u64,
    pub keep_dead: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub group: Option<String>,
    pub version: u64,
    pub priority: u8,
    pub due: u64,
    pub attempts: u32,
    pub payload: Option<u32>,
    /// The value of its one header.
    pub header: Option<String>,
}

/// What `status` should show.
#[derive(Debug, Clone, PartialEq)]
pub struct View {
    pub state: State,
    pub job: Job,
    pub leased_until: Option<u64>,
    pub cause_of_death: Option<String>,
    pub successor: Option<Job>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum LeaseCall {
    Ack,
    Renew,
    RetryAfter(u64),
    Snooze(u64),
    Bury(String),
}

struct Queued {
    job: Job,
    arrival: u64,
    fell_due: bool,
    /// It has started in an ordered group.
    keeps_turn: bool,
    /// Passes to a successor, and survives a retry that gives no error of its own.
    bury_reason: Option<String>,
}

struct Running {
    task: Queued,
    token: usize,
    until: u64,
    settings: Settings,
}

/// All that is known of one id. While a task is running, the queued one is its successor.
#[derive(Default)]
struct Entry {
    running: Option<Running>,
    queued: Option<Queued>,
    /// With the time to forget it.
    dead: Option<(Queued, u64)>,
    /// With the time to forget it. It shows only while nothing else holds the id.
    done: Option<(Job, u64)>,
}

/// The rare branches that a run took, so that it can prove that it took them.
pub type Reached = BTreeSet<&'static str>;

impl Entry {
    fn finish(&mut self, mut job: Job, now: u64, settings: Settings) {
        (job.payload, job.header) = (None, None);
        self.done = Some((job, now.saturating_add(settings.remember)));
    }

    /// With no call, the lease has expired.
    fn end_lease(&mut self, call: Option<&LeaseCall>, now: u64) -> &'static str {
        let Running {
            mut task, settings, ..
        } = self.running.take().unwrap();
        if let Some(successor) = &mut self.queued {
            if let Some(LeaseCall::Bury(reason)) = call {
                successor.bury_reason = Some(reason.clone());
            }
            self.finish(task.job, now, settings);
            return call.map_or("expired with a successor", |_| "ended with a successor");
        }
        let forget_dead = now.saturating_add(settings.keep_dead);
        if call.is_none() {
            task.bury_reason = None;
        }
        match call {
            Some(LeaseCall::Ack) => {
                self.finish(task.job, now, settings);
                "acknowledged"
            }
            Some(LeaseCall::Bury(reason)) => {
                task.bury_reason = Some(reason.clone());
                self.dead = Some((task, forget_dead));
                "buried"
            }
            Some(LeaseCall::Snooze(delay)) => {
                (task.job.due, task.job.attempts) = (now + delay, task.job.attempts - 1);
                self.queued = Some(task);
                "snoozed"
            }
            _ if task.job.attempts >= settings.max_attempts => {
                self.dead = Some((task, forget_dead));
                call.map_or("expired to death", |_| "retried to death")
            }
            Some(LeaseCall::RetryAfter(delay)) => {
                task.job.due = now + delay;
                self.queued = Some(task);
                "retried"
            }
            _ => {
                self.queued = Some(task);
                "expired"
            }
        }
    }

    fn view(&self, now: u64) -> Option<View> {
        let queued = self.queued.as_ref().map(|task| &task.job);
        let (state, job) = match (&self.running, queued, &self.dead) {
            (Some(running), ..) => (State::Leased, &running.task.job),
            (_, Some(job), _) if job.due <= now => (State::Due, job),
            (_, Some(job), _) => (State::Waiting, job),
            (.., Some((task, _))) => (State::Dead, &task.job),
            _ => (State::Done, &self.done.as_ref()?.0),
        };
        let cause = |task: &Queued| task.bury_reason.clone().unwrap_or(EXHAUSTED.to_owned());
        Some(View {
            state,
            job: job.clone(),
            leased_until: self.running.as_ref().map(|running| running.until),
            cause_of_death: self.dead.as_ref().map(|(task, _)| cause(task)),
            successor: self.running.as_ref().and(queued).cloned(),
        })
    }
}

#[derive(Default)]
pub struct Reference {
    pub now: u64,
    pub reached: Reached,
    pub is_paused: bool,
    rules: GroupRules,
    /// When the run began, if that was on a real clock.
    real_since: Option<u64>,
    entries: BTreeMap<String, Entry>,
    /// Every group that a task was ever added to.
    groups: BTreeMap<String, Group>,
    arrivals: u64,
    /// By token: the call that ended the lease, if one did.
    endings: Vec<Option<LeaseCall>>,
}

impl Reference {
    pub fn new(now: u64, is_exact: bool, rules: GroupRules) -> Self {
        Self {
            now,
            rules,
            real_since: (!is_exact).then_some(now),
            ..Self::default()
        }
    }

    /// Does what time does. Call it before and after each operation.
    pub fn advance_to(&mut self, now: u64) {
        self.now = now;
        for entry in self.entries.values_mut() {
            let until = entry.running.as_ref().map(|running| running.until);
            if let Some(until) = until.filter(|until| *until <= now) {
                self.reached.insert(entry.end_lease(None, until));
                if until == now {
                    self.reached.insert("expired on the millisecond");
                }
            }
            if let Some(task) = &mut entry.queued {
                task.fell_due |= task.job.due <= now;
            }
            if entry.dead.take_if(|(_, until)| *until <= now).is_some() {
                self.reached.insert("forgotten when dead");
            }
            if let Some((_, until)) = entry.done.take_if(|(_, until)| *until <= now) {
                self.reached.insert("forgotten");
                if until == now {
                    self.reached.insert("forgotten on the millisecond");
                }
            }
        }
    }

    /// When the next lease expires, an id is forgotten or a group's claim stops counting.
    pub fn next_deadline(&self) -> Option<u64> {
        let deadlines = self.entries.values().flat_map(|entry| {
            let expiry = entry.running.as_ref().map(|running| running.until);
            let dead = entry.dead.as_ref().map(|(_, until)| *until);
            [expiry, dead, entry.done.as_ref().map(|(_, until)| *until)]
        });
        let deadlines = deadlines.flatten().chain(self.reopenings());
        deadlines.filter(|&time| time < u64::MAX).min()
    }

    pub fn add(&mut self, id: &str, mut job: Job, rule: OnDuplicate, settings: Settings) -> Added {
        self.arrivals += 1;
        if let Some(name) = &job.group {
            self.groups.entry(name.clone()).or_default();
        }
        if let (OnDuplicate::Supersede, Some(old)) = (rule, self.status(id)) {
            let latest = old.successor.unwrap_or(old.job).version;
            if job.version <= latest {
                job.version = latest + 1;
                self.reached.insert("raised by Supersede");
            }
        }
        let entry = self.entries.entry(id.to_owned()).or_default();
        let mut new = Queued {
            fell_due: job.due <= self.now,
            arrival: self.arrivals,
            keeps_turn: false,
            bury_reason: None,
            job,
        };
        if let Some(old) = &mut entry.queued {
            let rank = |job: &Job| (Reverse(job.priority), job.due);
            let same_version = new.job.version == old.job.version;
            let wins = match rule {
                _ if !same_version => new.job.version > old.job.version,
                OnDuplicate::Replace => true,
                OnDuplicate::KeepBest => rank(&new.job) < rank(&old.job),
                _ => false,
            };
            if !wins {
                return Added::Duplicate;
            }
            if same_version {
                new.job.attempts = old.job.attempts;
                new.fell_due |= old.fell_due;
                new.bury_reason = old.bury_reason.take();
                if old.job.attempts > 0 {
                    self.reached.insert("replaced between attempts");
                }
                new.keeps_turn = old.keeps_turn && new.job.group == old.job.group;
            }
            self.reached.insert(match new.keeps_turn {
                true => "replaced, keeping its turn",
                false if same_version => "replaced",
                false => "replaced by a higher version",
            });
            *old = new;
            return Added::Replaced;
        }
        match entry.view(self.now) {
            Some(old) if old.job.version < new.job.version => {}
            Some(old) if old.state == State::Leased => return Added::AlreadyRunning,
            Some(_) => return Added::AlreadyDone,
            None => {}
        }
        if let Some((dead, _)) = entry.dead.take() {
            entry.finish(dead.job, self.now, settings);
            self.reached.insert("superseded when dead");
        }
        entry.queued = Some(new);
        Added::New
    }

    pub fn cancel(&mut self, id: &str) -> Cancel<u32> {
        let Some(view) = self.status(id) else {
            return Cancel::NotFound;
        };
        let entry = self.entries.get_mut(id).unwrap();
        let Some(task) = entry.queued.take_if(|task| !task.fell_due) else {
            if view.state == State::Waiting {
                self.reached.insert("too late though waiting");
            }
            return Cancel::TooLate;
        };
        self.reached.insert(match (&entry.running, &entry.done) {
            (Some(_), _) => "cancelled a successor",
            (_, Some(_)) => "cancelled over a done record",
            _ => "cancelled",
        });
        Cancel::Cancelled(task.job.payload.unwrap())
    }

    pub fn remove(&mut self, id: &str) -> Option<View> {
        self.entries.remove(id)?.view(self.now)
    }

    pub fn remove_group(&mut self, group: &str) -> u64 {
        let (before, now) = (self.entries.len(), self.now);
        let is_member = |view: View| view.job.group.as_deref() == Some(group);
        (self.entries).retain(|_, entry| !entry.view(now).is_some_and(is_member));
        let count = before - self.entries.len();
        self.reached
            .extend((count > 1).then_some("removed a group"));
        count as u64
    }

    /// Changes the waiting or due task, or the successor.
    pub fn edit(&mut self, id: &str, change: impl FnOnce(&mut Job)) -> bool {
        let task = self
            .entries
            .get_mut(id)
            .and_then(|entry| entry.queued.as_mut());
        self.reached.extend(task.is_some().then_some("edited"));
        task.map(|task| change(&mut task.job)).is_some()
    }

    pub fn postpone(&mut self, id: &str, delay: u64) -> bool {
        let task = self
            .entries
            .get_mut(id)
            .and_then(|entry| entry.queued.as_mut());
        let Some(task) = task.filter(|task| task.job.due > self.now) else {
            return false;
        };
        task.job.due += delay;
        self.reached.insert("postponed");
        true
    }

    pub fn revive(&mut self, id: &str) -> bool {
        let entry = self.entries.entry(id.to_owned()).or_default();
        let Some((mut task, _)) = entry.dead.take() else {
            return false;
        };
        (task.job.due, task.job.attempts) = (self.now, 0);
        (task.bury_reason, task.keeps_turn) = (None, false);
        entry.queued = Some(task);
        self.reached.insert("revived");
        true
    }

    /// `taken` is the id that the store gave. The tokens of successful claims count up from 0.
    pub fn claim(&mut self, settings: Settings, taken: Option<&str>) -> Option<(String, Job)> {
        let id = self.choose(taken)?;
        let entry = self.entries.get_mut(&id).unwrap();
        let mut task = entry.queued.take().unwrap();
        task.job.attempts += 1;
        task.keeps_turn = self.rules.is_ordered && task.job.group.is_some();
        let job = task.job.clone();
        entry.running = Some(Running {
            task,
            token: self.endings.len(),
            until: self.now + settings.lease,
            settings,
        });
        self.endings.push(None);
        if let Some(group) = &job.group {
            self.serve(group);
        }
        Some((id, job))
    }

    /// False if the lease is lost.
    pub fn call_lease(&mut self, id: &str, token: usize, call: &LeaseCall) -> bool {
        if let Some(ending) = &self.endings[token] {
            let repeated = std::mem::discriminant(ending) == std::mem::discriminant(call);
            self.reached
                .insert(if repeated { "repeated" } else { "ended twice" });
            return repeated;
        }
        let entry = self.entries.entry(id.to_owned()).or_default();
        let branch = match &mut entry.running {
            None => "stale",
            Some(running) if running.token != token => "stale while another holds the id",
            Some(running) if *call == LeaseCall::Renew => {
                running.until = self.now + running.settings.lease;
                "renewed"
            }
            Some(_) => {
                self.endings[token] = Some(call.clone());
                entry.end_lease(Some(call), self.now)
            }
        };
        self.reached.insert(branch);
        !branch.starts_with("stale")
    }

    /// What a copy to another store does. No lease moves with it, and of a group only its tasks do.
    pub fn give_back_leases(&mut self) {
        self.groups
            .values_mut()
            .for_each(|group| *group = Group::default());
        for entry in self.entries.values_mut() {
            let Some(mut running) = entry.running.take() else {
                continue;
            };
            if entry.queued.is_some() {
                entry.finish(running.task.job, self.now, running.settings);
            } else {
                running.task.job.attempts -= 1;
                entry.queued = Some(running.task);
                self.reached.insert("given back by a copy");
            }
        }
    }

    pub fn status(&self, id: &str) -> Option<View> {
        self.entries.get(id)?.view(self.now)
    }

    /// Sorted by id.
    pub fn list(&self, state: State) -> Vec<(String, View)> {
        let ids = self.entries.keys();
        let views = ids.filter_map(|id| Some((id.clone(), self.status(id)?)));
        views.filter(|(_, view)| view.state == state).collect()
    }
}
