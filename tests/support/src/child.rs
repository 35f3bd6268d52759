//! Runs part of a test in a child copy of the test binary, and reads what it says.
//!
//! The child runs the same test, and [`Role::declare`] turns it aside into the role. So declare
//! every role before the test does anything else.

use std::io::{BufRead, BufReader, pipe};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, thread};

const ROLE: &str = "DUEWHEEL_TEST_ROLE";
const ARGUMENT: &str = "DUEWHEEL_TEST_ARGUMENT";
/// Tells a role's lines from those of the test harness.
const MARK: &str = "role says: ";
/// Only a failing test waits this long, so it can allow for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Sends the parent a line. Once this returns, killing the child cannot lose it.
pub fn say(line: impl AsRef<str>) {
    println!("{MARK}{}", line.as_ref());
}

pub struct Role {
    name: &'static str,
    test: String,
}

impl Role {
    /// In a child that was spawned for `name`, this plays the role and then exits.
    pub async fn declare(name: &'static str, play: impl AsyncFnOnce(String)) -> Self {
        if env::var(ROLE).is_ok_and(|role| role == name) {
            thread::spawn(exit_with_parent);
            play(env::var(ARGUMENT).unwrap()).await;
            process::exit(0);
        }
        // The harness names each test's thread after the test.
        let test = thread::current().name().unwrap().to_owned();
        Self { name, test }
    }

    pub fn spawn(&self, argument: &str) -> Child {
        self.spawn_with_environment(argument, &[])
    }

    pub fn spawn_with_environment(&self, argument: &str, variables: &[(&str, &str)]) -> Child {
        let (output, input) = pipe().unwrap();
        let process = Command::new(env::current_exe().unwrap())
            .envs(variables.iter().copied())
            .args([&self.test, "--exact", "--nocapture"])
            .envs([(ROLE, self.name), (ARGUMENT, argument)])
            .stdin(Stdio::piped())
            .stdout(input.try_clone().unwrap())
            .stderr(input)
            .spawn()
            .expect("the child starts");
        let (sender, lines) = mpsc::channel();
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Child { process, lines }
    }
}

fn exit_with_parent() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    process::exit(1);
}

/// A running role, killed on drop. It iterates over what the role says, and blocks meanwhile.
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// The role's next line, which must come.
    pub fn line(&mut self) -> String {
        self.next().expect("the child ended early")
    }

    /// Sends SIGKILL to a child that must still be running, and returns the lines not yet read.
    pub fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        let unread = self.by_ref().collect();
        let status = self.process.wait().unwrap();
        assert_eq!(status.code(), None, "the child had already ended");
        unread
    }
}

impl Iterator for Child {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => match line.split_once(MARK) {
                    Some((_, said)) => return Some(said.to_owned()),
                    None => println!("child: {line}"),
                },
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("the child was silent for {PATIENCE:?}"),
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A failure here must not hide the test's own panic.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
