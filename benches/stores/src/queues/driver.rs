//! Starts a service in a fresh process, and asks it for figures.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

/// Dropping it kills the service, so that none of its workers runs into the next sample.
pub struct Driver {
    service: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Driver {
    /// Returns once every idle worker is running.
    pub fn start(url: &str, idle: u64) -> Result<Self> {
        let mut service = Command::new(std::env::current_exe()?)
            .args(["queues-service", url, &idle.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut driver = Self {
            requests: service.stdin.take().context("no input")?,
            answers: BufReader::new(service.stdout.take().context("no output")?),
            service,
        };
        let [] = driver.ask("ready")?;
        Ok(driver)
    }

    pub fn ask<const N: usize>(&mut self, request: &str) -> Result<[f64; N]> {
        writeln!(self.requests, "{request}")?;
        let mut line = String::new();
        let has_answered = self.answers.read_line(&mut line)? > 0;
        ensure!(has_answered, "the service ended during {request:?}");
        let figures: Vec<f64> = serde_json::from_str(&line)?;
        (figures.try_into()).map_err(|_| anyhow!("{request:?} gave {line:?}"))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.service.kill();
        let _ = self.service.wait();
    }
}
