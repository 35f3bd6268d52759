//! Builds an example through cargo and runs it as a real process.
//!
//! An example that serves HTTP takes `--listen ADDR`, prints `Listening on URL` as its first line
//! once it is ready for requests and signals, and logs to standard error.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use escargot::CargoBuild;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Only a failing test waits this long, so it can allow for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Returns the example's executable, built first so that one test target can run alone.
pub fn build(name: &str) -> PathBuf {
    executable(CargoBuild::new().example(name))
}

/// As [`build`], for the `duewheel` program.
pub fn build_program() -> PathBuf {
    // Without an example, cargo would leave out the dev-dependencies' features and compile afresh.
    executable(
        CargoBuild::new()
            .bin("duewheel")
            .args(["--example", "basic"]),
    )
}

fn executable(target: CargoBuild) -> PathBuf {
    // The packages and features of `scripts/test`, so that no dependency is compiled a second way.
    let mut cargo = target
        .args(["--package", "duewheel", "--package", "duewheel-tests"])
        .all_features()
        .current_release();
    // These describe the test's package. ring's build script watches them, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo = cargo.env_remove(name);
        }
    }
    cargo.run().expect("it builds").path().to_owned()
}

/// The output of one pipe, read on a thread so that a wait can time out.
pub struct Lines(Receiver<String>);

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self(receiver)
    }

    /// Skips to the next line that contains `text`.
    pub fn wait_for(&mut self, text: &str) -> String {
        let found = self.find(|line| line.contains(text));
        found.unwrap_or_else(|| panic!("the example ended without printing {text:?}"))
    }
}

impl Iterator for Lines {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        match self.0.recv_timeout(PATIENCE) {
            Ok(line) => {
                println!("example: {line}");
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the example was silent for {PATIENCE:?}"),
        }
    }
}

/// A running example, killed on drop.
pub struct Example {
    child: Child,
    pub stdout: Lines,
    pub log: Lines,
}

impl Example {
    pub fn spawn(executable: &Path, args: &[&str]) -> Self {
        let mut child = Command::new(executable)
            .args(args)
            .env_remove("RUST_LOG")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the example starts");
        let stdout = Lines::of(child.stdout.take().unwrap());
        let log = Lines::of(child.stderr.take().unwrap());
        Self { child, stdout, log }
    }

    /// Starts a service on a free loopback port, and returns it with its `host:port`.
    pub fn serve(executable: &Path, args: &[&str]) -> (Self, String) {
        let mut example = Self::spawn(executable, &[args, &["--listen", "127.0.0.1:0"]].concat());
        let banner = example.stdout.wait_for("Listening on ");
        let (_, address) = banner.split_once("http://").expect("the banner has a URL");
        (example, address.to_owned())
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().try_into().unwrap());
        kill(pid, signal).expect("the example is running");
    }

    /// Waits for the exit, and returns its status with the part of the log not yet read.
    pub fn finish(&mut self) -> (ExitStatus, String) {
        let log = self.log.by_ref().collect::<Vec<_>>().join("\n");
        (self.child.wait().unwrap(), log)
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        // A failure here must not hide the test's own panic.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
