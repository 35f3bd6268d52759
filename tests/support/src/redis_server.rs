//! Private Redis servers. `DUEWHEEL_REDIS_SERVER` names another program, such as `valkey-server`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::server::{Process, free_port};
use crate::wait::wait_until;

pub struct Redis {
    pub port: u16,
    pub process: Option<Process>,
    pub directory: TempDir,
    program: OsString,
    arguments: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl Redis {
    /// `config` is lines of `redis.conf`. By default it has an AOF, as `Store::open` demands, but does
    /// not sync it. So its keys outlast a `restart`.
    pub fn start(config: &str) -> Self {
        Self::start_with(free_port(), config, &[])
    }

    pub fn start_with(port: u16, config: &str, arguments: &[&str]) -> Self {
        Self::prepare(port, config, arguments, Vec::new()).started()
    }

    pub fn start_with_environment(environment: Vec<(&'static str, String)>) -> Self {
        Self::prepare(free_port(), "", &[], environment).started()
    }

    /// With the keys of this `.rdb` file.
    pub fn start_from(snapshot: &[u8]) -> Self {
        let redis = Self::prepare(free_port(), "", &[], Vec::new());
        // With an AOF it ignores `dump.rdb`, but an AOF may itself begin with a snapshot.
        fs::write(redis.directory.path().join("appendonly.aof"), snapshot).unwrap();
        let redis = redis.started();
        wait_until("it has loaded", || redis.try_ask::<()>("PING").is_ok());
        redis
    }

    pub fn start_program(program: impl Into<OsString>) -> Self {
        let mut redis = Self::prepare(free_port(), "", &[], Vec::new());
        redis.program = program.into();
        redis.started()
    }

    fn prepare(
        port: u16,
        config: &str,
        arguments: &[&str],
        environment: Vec<(&'static str, String)>,
    ) -> Self {
        let directory = TempDir::new().unwrap();
        let saving = "save \"\"\nappendonly yes\nappendfsync no";
        let config = format!("bind 127.0.0.1\nport {port}\n{saving}\n{config}\n");
        fs::write(directory.path().join("redis.conf"), config).unwrap();
        Self {
            port,
            process: None,
            directory,
            program: std::env::var_os("DUEWHEEL_REDIS_SERVER").unwrap_or("redis-server".into()),
            arguments: arguments.iter().map(|&word| word.to_owned()).collect(),
            environment,
        }
    }

    fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// On the same port and files. Returns once it accepts connections.
    pub fn restart(&mut self) {
        self.kill();
        let (directory, port) = (self.directory.path(), self.port);
        let mut command = Command::new(&self.program);
        let log = File::create(directory.join("log")).unwrap();
        command
            .arg(directory.join("redis.conf"))
            .args(&self.arguments)
            .envs(self.environment.clone());
        command
            .current_dir(directory)
            .stderr(log.try_clone().unwrap())
            .stdout(log);
        let process = self.process.insert(Process::start(&mut command, directory));
        process.wait_for_port(port, &directory.join("log"));
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        let words: Vec<_> = command.split(' ').collect();
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).expect(command)
    }
}

/// Three primaries, each with a third of the slots.
pub fn cluster(config: &str) -> [Redis; 3] {
    let buses = [(); 3].map(|()| free_port());
    let start = |bus| {
        Redis::start(&format!(
            "cluster-enabled yes\ncluster-port {bus}\n{config}"
        ))
    };
    let nodes = buses.map(start);
    let slots = ["0 5460", "5461 10922", "10923 16383"];
    for (epoch, (node, slots)) in (1..).zip(nodes.iter().zip(slots)) {
        node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    for node in &nodes[1..] {
        node.ask::<()>(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            nodes[0].port, buses[0]
        ));
    }
    // Only once a node has met every other does it know who has each slot.
    let is_ready = |node: &Redis| {
        let info = node.ask::<String>("CLUSTER INFO");
        info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
    };
    wait_until("the cluster forms", || nodes.iter().all(is_ready));
    nodes
}
