//! All that differs between stores. A new one needs a `StoreKind`, its arms in `faults` and
//! `set_up`, and a `Server` if it has one.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use duewheel_soak::ledger::Fault;
use duewheel_support::frozen_clock::unlink_shared_memory;
use duewheel_support::proxy::Proxy;
use duewheel_support::redis_server::Redis;
use nix::sys::signal::Signal;

use crate::clock::Clock;
use crate::postgres::{Pooled, Replicated};

/// Under a lease, so that calls time out within the longer faults.
pub const TIMEOUT_MS: u64 = 400;

/// Before the copy and after it. Redis's databases have numbers, so PostgreSQL's get such names.
pub const DATABASES: [&str; 2] = ["0", "1"];

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum StoreKind {
    Sqlite,
    Redis,
    /// With a synchronous standby
    Postgres,
    /// PostgreSQL behind PgBouncer in transaction mode
    Pgbouncer,
}

pub struct Setup {
    pub url: String,
    /// Another store on the same server, to which the first is copied.
    pub next_url: String,
    /// How many instances run at once.
    pub instances: usize,
    pub instance_environment: Vec<(&'static str, String)>,
    /// `None` if the store has no server.
    pub remote: Option<Remote>,
}

pub struct Remote {
    pub server: Box<dyn Server>,
    /// Between the instances and the server.
    pub proxy: Proxy,
}

/// A server that runs on the soak's clock, and syncs each write before it answers.
pub trait Server {
    /// With SIGKILL.
    fn kill(&mut self);
    /// On the same port and files.
    fn restart(&mut self);
    /// Signals all of its processes.
    fn signal(&self, signal: Signal);
    fn replicated(&mut self) -> Option<&mut Replicated> {
        None
    }
}

impl StoreKind {
    pub fn faults(self) -> Vec<Fault> {
        use Fault::*;
        let local = [
            KillWorker,
            StopWorker,
            FreezeWorker,
            DropFutures,
            ClockForward,
            ClockBack,
        ];
        let remote = [KillServer, FreezeServer, LoseRequests, LoseReplies];
        match self {
            Self::Sqlite => [&local[..], &[HoldWriteLock]].concat(),
            Self::Redis => [&local[..], &remote].concat(),
            Self::Postgres => [&local[..], &remote, &[KillStandby, FailOver]].concat(),
            // Those that end a connection or a call halfway, which is where a pooler differs.
            Self::Pgbouncer => vec![DropFutures, KillServer, LoseRequests, LoseReplies],
        }
    }

    pub fn default_faults(self) -> usize {
        match self {
            // Its three instances leave more tasks to drain at the end.
            Self::Sqlite => 35,
            _ => 60,
        }
    }

    /// The time between two faults. Where most are outages, tasks need longer to get anywhere.
    pub fn calm_ms(self) -> Range<u64> {
        match self {
            Self::Pgbouncer => 400..600,
            _ => 50..250,
        }
    }

    pub fn set_up(self, directory: &Path, clock: &Clock) -> Setup {
        match self {
            Self::Sqlite => {
                let url = |file| {
                    format!(
                        "sqlite:{}/{file}?timeout_ms={TIMEOUT_MS}",
                        directory.display()
                    )
                };
                Setup {
                    url: url("tasks.db"),
                    next_url: url("copy.db"),
                    instances: 3,
                    instance_environment: clock.environment.clone(),
                    remote: None,
                }
            }
            Self::Redis => {
                let server = start_redis(clock);
                Setup::through_proxy("redis://127.0.0.1", server.port, Box::new(server))
            }
            Self::Postgres => {
                let server = Replicated::start(clock);
                let address = "postgres://postgres@127.0.0.1";
                Setup::through_proxy(address, server.port(), Box::new(server))
            }
            Self::Pgbouncer => {
                let server = Pooled::start(clock);
                let address = "postgres://postgres:secret@127.0.0.1";
                // As the manual advises. Otherwise each retry waits for the store's next look.
                let [listen_url, next_listen_url] =
                    DATABASES.map(|name| format!("&listen_url={}", server.direct_url(name)));
                let mut setup = Setup::through_proxy(address, server.port(), Box::new(server));
                setup.url.push_str(&listen_url);
                setup.next_url.push_str(&next_listen_url);
                setup
            }
        }
    }
}

impl Setup {
    /// `address` is the URL up to its port.
    fn through_proxy(address: &str, server_port: u16, server: Box<dyn Server>) -> Self {
        let proxy = Proxy::start(server_port);
        let [url, next_url] = DATABASES
            .map(|name| format!("{address}:{}/{name}?timeout_ms={TIMEOUT_MS}", proxy.port));
        Self {
            url,
            next_url,
            instances: 2,
            instance_environment: Vec::new(),
            remote: Some(Remote { server, proxy }),
        }
    }
}

fn start_redis(clock: &Clock) -> Redis {
    let mut redis = Redis::start_with_environment(clock.environment.clone());
    unlink_clock_files(&redis);
    // Rewriting the log early keeps restarts quick.
    let durable = "appendonly yes\nappendfsync always\nauto-aof-rewrite-min-size 1mb\n";
    let config = File::options()
        .append(true)
        .open(redis.directory.path().join("redis.conf"));
    config.unwrap().write_all(durable.as_bytes()).unwrap();
    Server::restart(&mut redis);
    redis
}

fn unlink_clock_files(redis: &Redis) {
    unlink_shared_memory(redis.process.as_ref().expect("Redis runs").group().as_raw());
}

impl Server for Redis {
    fn kill(&mut self) {
        Redis::kill(self);
    }

    fn restart(&mut self) {
        Redis::restart(self);
        unlink_clock_files(self);
    }

    fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("Redis runs").signal(signal);
    }
}
