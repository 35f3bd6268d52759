//! PostgreSQL as it is deployed: with a synchronous standby, or behind a pooler.

use duewheel_support::frozen_clock::unlink_shared_memory;
use duewheel_support::pgbouncer::PgBouncer;
use duewheel_support::postgres_server::Postgres;
use duewheel_support::wait::wait_until;
use nix::sys::signal::Signal;

use crate::clock::Clock;
use crate::stores::{DATABASES, Server};

/// Frequent checkpoints keep restarts quick, and vacuum gets to run between them.
const CONFIG: &str =
    "fsync = on\nmax_wal_size = 32MB\nmin_wal_size = 32MB\nautovacuum_naptime = 1\n";
/// No commit is acknowledged without the standby, so promoting it is safe even after it was away.
const SYNCHRONOUS: &str =
    "synchronous_standby_names = '*'\nwal_keep_size = 64MB\nwal_retrieve_retry_interval = 20ms\n";

pub struct Replicated {
    primary: Postgres,
    standby: Postgres,
}

impl Replicated {
    pub fn start(clock: &Clock) -> Self {
        let primary = start(&[CONFIG, SYNCHRONOUS].concat(), clock);
        let standby = start_standby(&primary);
        let servers = Self { primary, standby };
        servers.wait_for_standby();
        create_databases(&servers.primary);
        servers
    }

    /// The primary's, so it changes with each failover.
    pub fn port(&self) -> u16 {
        self.primary.port
    }

    pub fn kill_standby(&mut self) {
        self.standby.kill();
    }

    pub fn restart_standby(&mut self) {
        restart(&mut self.standby);
        self.wait_for_standby();
    }

    /// Promotes the standby with only what it has already received, and gives it a standby of its own.
    pub fn fail_over(&mut self) {
        // As abrupt as SIGKILL, which would leave its shared memory behind for good.
        self.primary.signal(Signal::SIGQUIT);
        restart(&mut self.standby);
        assert_eq!(self.standby.sql("select pg_promote()"), "t");
        let next = start_standby(&self.standby);
        self.primary = std::mem::replace(&mut self.standby, next);
        self.wait_for_standby();
    }

    fn wait_for_standby(&self) {
        let sql = "select count(*) from pg_stat_replication where sync_state = 'sync' and state = 'streaming'";
        wait_until("the standby follows", || self.primary.sql(sql) == "1");
    }
}

impl Server for Replicated {
    fn kill(&mut self) {
        self.primary.kill();
    }

    fn restart(&mut self) {
        restart(&mut self.primary);
        self.wait_for_standby();
    }

    fn signal(&self, signal: Signal) {
        self.primary.signal(signal);
    }

    fn replicated(&mut self) -> Option<&mut Replicated> {
        Some(self)
    }
}

pub struct Pooled {
    pooler: PgBouncer,
    server: Postgres,
}

impl Pooled {
    pub fn start(clock: &Clock) -> Self {
        let server = start(CONFIG, clock);
        create_databases(&server);
        // By default it stays away from a server for 15 seconds after failing to reach it.
        let pooler = PgBouncer::start(
            server.port,
            "default_pool_size = 4\nserver_login_retry = 0.05",
        );
        Self { pooler, server }
    }

    pub fn port(&self) -> u16 {
        self.pooler.port
    }

    pub fn direct_url(&self, database: &str) -> String {
        self.server.url_of(database)
    }
}

impl Server for Pooled {
    fn kill(&mut self) {
        self.server.kill();
    }

    fn restart(&mut self) {
        restart(&mut self.server);
    }

    fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }
}

fn start(config: &str, clock: &Clock) -> Postgres {
    let server = Postgres::start_with_environment(config, clock.environment.clone());
    unlink_clock_files(&server);
    server
}

fn create_databases(server: &Postgres) {
    for name in DATABASES {
        server.sql(&format!(r#"create database "{name}""#));
    }
}

fn start_standby(primary: &Postgres) -> Postgres {
    let standby = primary.start_standby_with(&[CONFIG, SYNCHRONOUS].concat());
    unlink_clock_files(&standby);
    standby
}

fn restart(server: &mut Postgres) {
    server.restart();
    unlink_clock_files(server);
}

fn unlink_clock_files(server: &Postgres) {
    unlink_shared_memory(server.process_id().as_raw());
}
