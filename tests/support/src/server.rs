//! A server that a test starts on a loopback port, and that never outlives the test's process.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::wait::wait_until;

/// Below the system's range for outgoing connections, so that the port is still free when a
/// server that was killed comes back to it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = (std::process::id() % 40) as u16 * 500;
    let candidates = (0..20_000).map(|_| NEXT.fetch_add(1, Ordering::Relaxed) % 20_000);
    (candidates.map(|offset| 10_000 + (first + offset) % 20_000))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}

/// A program in a process group of its own. Dropping this sends the group SIGKILL.
pub struct Process {
    leader: Child,
    watchdog: Child,
}

impl Process {
    /// `directory` is deleted if the test's process ends first, as it does for a shared server.
    pub fn start(command: &mut Command, directory: &Path) -> Self {
        let leader = command.process_group(0).stdin(Stdio::null()).spawn();
        let program = command.get_program();
        let leader = leader.unwrap_or_else(|error| {
            panic!("could not start {program:?} ({error}); scripts/test installs it")
        });
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; kill -9 "-$0"; sleep 1; rm -rf "$1""#])
            .arg(leader.id().to_string())
            .arg(directory)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell");
        Self { leader, watchdog }
    }

    pub fn signal(&self, signal: Signal) {
        let _ = killpg(self.group(), signal);
    }

    pub fn group(&self) -> Pid {
        Pid::from_raw(self.leader.id().cast_signed())
    }

    /// Shows `log` if it ends instead.
    pub fn wait_for_port(&mut self, port: u16, log: &Path) {
        wait_until("the server listens", || {
            let log = || fs::read_to_string(log).unwrap();
            assert!(!self.has_ended(), "the server ended:\n{}", log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    pub fn has_ended(&mut self) -> bool {
        self.leader.try_wait().expect("our own child").is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.watchdog.kill();
        self.signal(Signal::SIGKILL);
        let _ = (self.watchdog.wait(), self.leader.wait());
    }
}
