//! Starts and ends instances, each a copy of this program in a process of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use duewheel_support::server::Process;
use duewheel_support::wait::{PATIENCE, wait_at_most, wait_until};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use tempfile::TempDir;

use crate::instance::{Role, Settings};
use crate::stores::Setup;

pub struct Launcher {
    pub url: String,
    environment: Vec<(&'static str, String)>,
    ledger: PathBuf,
    seed: u64,
    pub launched: u64,
    /// For the files by which instances say that they are ready.
    directory: TempDir,
}

/// Dropping it sends SIGKILL.
pub struct Instance {
    pub number: u64,
    pub process: Process,
}

impl Launcher {
    pub fn new(setup: &Setup, ledger: &Path, seed: u64) -> Self {
        Self {
            url: setup.url.clone(),
            environment: setup.instance_environment.clone(),
            ledger: ledger.to_owned(),
            seed,
            launched: 0,
            directory: TempDir::new().unwrap(),
        }
    }

    /// Returns once the instance has opened the store and listens for signals.
    pub fn launch(&mut self, role: Role) -> Instance {
        self.launched += 1;
        let (number, directory) = (self.launched, self.directory.path());
        let settings = Settings {
            number,
            role,
            seed: self.seed,
            url: self.url.clone(),
            ledger: self.ledger.clone(),
            ready_file: directory.join(number.to_string()),
        };
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .envs(self.environment.clone())
            .envs([settings.variable()]);
        let mut process = Process::start(&mut command, directory);
        wait_until("the instance is ready", || {
            let (has_ended, is_ready) = (process.has_ended(), settings.ready_file.exists());
            assert!(is_ready || !has_ended, "instance {number} could not start");
            is_ready
        });
        Instance { number, process }
    }
}

impl Instance {
    pub fn assert_running(&mut self) {
        assert!(
            !self.process.has_ended(),
            "instance {} ended by itself",
            self.number
        );
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(self) {
        self.stop_within(PATIENCE);
    }

    pub fn stop_within(self, limit: Duration) {
        self.process.signal(Signal::SIGTERM);
        let mut status = WaitStatus::StillAlive;
        wait_at_most(limit, "the instance exits", || {
            status = waitpid(self.process.group(), Some(WaitPidFlag::WNOHANG)).unwrap();
            status != WaitStatus::StillAlive
        });
        assert!(
            matches!(status, WaitStatus::Exited(_, 0)),
            "instance {}: {status:?}",
            self.number
        );
    }
}
