//! Injects faults one after another, in shuffled rounds that each hold every kind once.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use duewheel_soak::LEASE_MS;
use duewheel_soak::ledger::{Entry, Fault, Ledger};
use duewheel_support::proxy::Proxy;
use duewheel_support::wait::PATIENCE;
use fastrand::Rng;
use nix::sys::signal::Signal;
use rusqlite::Connection;

use crate::clock::Clock;
use crate::fleet::{Instance, Launcher};
use crate::instance::Role;
use crate::postgres::Replicated;
use crate::stores::{Remote, StoreKind, TIMEOUT_MS};

pub struct Injector {
    instances: Vec<Instance>,
    launcher: Launcher,
    remote: Option<Remote>,
    /// Where the run goes on after its copy.
    next_url: String,
    clock: Clock,
    ledger: Ledger,
    rng: Rng,
    store: StoreKind,
    /// The rest of this round.
    round: Vec<Fault>,
    injected: usize,
}

impl Injector {
    pub fn start(store: StoreKind, seed: u64, ledger: &Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clock = Clock::start(ledger, rng.fork());
        let setup = store.set_up(ledger.parent().unwrap(), &clock);
        let mut launcher = Launcher::new(&setup, ledger, seed);
        Self {
            instances: (0..setup.instances)
                .map(|_| launcher.launch(Role::Serve))
                .collect(),
            launcher,
            remote: setup.remote,
            next_url: setup.next_url,
            clock,
            ledger: Ledger::open(ledger),
            rng,
            store,
            round: Vec::new(),
            injected: 0,
        }
    }

    pub fn inject(&mut self, count: usize) {
        for _ in 0..count {
            if self.round.is_empty() {
                self.round = self.store.faults();
                self.rng.shuffle(&mut self.round);
            }
            let fault = self.round.pop().unwrap();
            self.inject_one(fault);
            self.injected += 1;
            sleep(Duration::from_millis(self.rng.u64(self.store.calm_ms())));
            self.instances.iter_mut().for_each(Instance::assert_running);
        }
    }

    /// Kills every instance in the middle of its work, copies the store, and goes on with the copy.
    pub fn move_to_copy(&mut self) {
        let count = self.instances.drain(..).count();
        for instance in 1..=self.launcher.launched {
            self.ledger.write(Entry::Stopping { instance });
        }
        let url = self.next_url.clone();
        self.launcher.launch(Role::Copy(url.clone())).stop();
        self.launcher.url = url;
        (self.instances).extend((0..count).map(|_| self.launcher.launch(Role::Serve)));
    }

    fn inject_one(&mut self, fault: Fault) {
        let target = self.rng.usize(..self.instances.len());
        let step_ms = self.rng.i64(1..3 * LEASE_MS.cast_signed());
        // One in four outlasts a lease. Of a worker's freezes, three do, since only those can cost it one.
        let long_in_four = if fault == Fault::FreezeWorker { 3 } else { 1 };
        let length = Duration::from_millis(match self.rng.u8(..4) < long_in_four {
            true => self.rng.u64(LEASE_MS..LEASE_MS * 3 / 2),
            false => self.rng.u64(20..LEASE_MS / 3),
        });
        let instance = self.instances[target].number;
        self.ledger.write(Entry::Fault { fault, instance });
        match fault {
            Fault::KillWorker => self.replace(target, drop),
            Fault::StopWorker => self.replace(target, Instance::stop),
            Fault::FreezeWorker => freeze(length, |signal| {
                self.instances[target].process.signal(signal)
            }),
            Fault::DropFutures => self.instances[target].process.signal(Signal::SIGUSR1),
            Fault::ClockForward => self.clock.step(step_ms),
            Fault::ClockBack => self.clock.step(-step_ms),
            Fault::HoldWriteLock => self.hold_write_lock(length),
            Fault::KillServer => {
                self.remote().server.kill();
                sleep(length);
                self.remote().server.restart();
            }
            Fault::FreezeServer => {
                let server = &self.remote().server;
                freeze(length, |signal| server.signal(signal));
            }
            Fault::LoseRequests => self.cut_after(Proxy::swallow, length),
            Fault::LoseReplies => self.cut_after(Proxy::lose_replies, length),
            Fault::KillStandby => {
                self.lose_standby(length);
                self.replicated().restart_standby();
            }
            Fault::FailOver => {
                // So that the primary has commits which the standby never gets.
                self.lose_standby(length);
                self.replicated().fail_over();
                let port = self.replicated().port();
                self.remote().proxy.point_at(port);
            }
        }
    }

    /// As a user's long transaction does. A frozen instance holds the lock only by chance.
    fn hold_write_lock(&self, length: Duration) {
        let file = self.launcher.url.split([':', '?']).nth(1).unwrap();
        let connection = Connection::open(file).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        sleep(length);
        connection.execute_batch("ROLLBACK").unwrap();
    }

    fn remote(&mut self) -> &mut Remote {
        self.remote.as_mut().expect("the store has a server")
    }

    fn replicated(&mut self) -> &mut Replicated {
        self.remote()
            .server
            .replicated()
            .expect("the server has a standby")
    }

    /// For long enough that calls time out, and are repeated.
    fn lose_standby(&mut self, length: Duration) {
        self.replicated().kill_standby();
        sleep(Duration::from_millis(TIMEOUT_MS) + length);
    }

    fn replace(&mut self, target: usize, end: fn(Instance)) {
        end(self.instances.remove(target));
        self.instances.push(self.launcher.launch(Role::Serve));
    }

    fn cut_after(&mut self, lose_traffic: fn(&Proxy), length: Duration) {
        let proxy = &self.remote().proxy;
        lose_traffic(proxy);
        sleep(length);
        proxy.heal();
        proxy.cut();
    }

    /// Has a last instance finish the tasks and record their states. Gives the number of faults.
    pub fn finish(mut self) -> usize {
        self.instances.drain(..).for_each(Instance::stop);
        // A long run on a busy machine leaves minutes of work.
        let audit = self.launcher.launch(Role::Audit);
        audit.stop_within(Duration::from_secs(600));
        drop(self.remote);
        self.clock.stop();
        self.injected
    }
}

fn freeze(length: Duration, send: impl Fn(Signal)) {
    send(Signal::SIGSTOP);
    sleep(length);
    send(Signal::SIGCONT);
}
