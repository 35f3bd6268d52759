//! An example that serves orders, and a client for it.

use std::path::Path;

use duewheel_support::example::{Example, PATIENCE};
use serde_json::{Value, json};
use ureq::{Agent, Body, http::Response};

pub const HOUR_MS: u64 = 3_600_000;
/// What both services log.
pub const CANCELLED: &str = "cancelled an unpaid order";

pub struct Service {
    pub process: Example,
    pub address: String,
    pub client: Agent,
}

pub fn client() -> Agent {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(PATIENCE));
    config.build().into()
}

pub fn status_and_text(mut response: Response<Body>) -> Result<(u16, String), ureq::Error> {
    let text = response.body_mut().read_to_string()?;
    Ok((response.status().as_u16(), text))
}

impl Service {
    pub fn start(executable: &Path, args: &[&str]) -> Self {
        let (process, address) = Example::serve(executable, args);
        Self {
            process,
            address,
            client: client(),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let response = self.client.get(self.url(path)).call();
        response.and_then(status_and_text).unwrap()
    }

    pub fn post(&self, path: &str, body: &str) -> (u16, String) {
        let request = self.client.post(self.url(path));
        let response = request.content_type("application/json").send(body);
        response.and_then(status_and_text).unwrap()
    }

    pub fn create(&self, id: &str, timeout_ms: u64) -> u16 {
        let body = json!({"id": id, "timeout_ms": timeout_ms});
        self.post("/orders", &body.to_string()).0
    }

    pub fn pay(&self, id: &str) -> u16 {
        self.post(&format!("/orders/{id}/pay"), "").0
    }

    pub fn extend(&self, id: &str, by_ms: u64) -> u16 {
        let body = json!({"by_ms": by_ms});
        self.post(&format!("/orders/{id}/extend"), &body.to_string())
            .0
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, text) = self.get(path);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    pub fn order(&self, id: &str) -> Value {
        self.json(&format!("/orders/{id}"))
    }

    #[track_caller]
    pub fn assert_pending_for(&self, id: &str, full_ms: u64) {
        let order = self.order(id);
        assert_eq!(order["status"], "pending");
        let remaining_ms = order["remaining_ms"].as_u64().unwrap();
        assert!(
            (full_ms - 60_000..=full_ms).contains(&remaining_ms),
            "{order}"
        );
    }

    /// Makes the request of the next curl command that it printed, and returns the status.
    pub fn follow_printed_request(&mut self) -> u16 {
        let command = self.process.stdout.wait_for("curl ");
        let (_, rest) = command.split_once(&self.url("")).unwrap();
        let path = rest.split(' ').next().unwrap();
        match rest.split_once("-d ") {
            Some((_, body)) => self.post(path, body.trim_matches('\'')).0,
            None if rest.contains("-X POST") => self.post(path, "").0,
            None => self.get(path).0,
        }
    }

    /// Returns the rest of the log.
    #[track_caller]
    pub fn assert_clean_exit(&mut self) -> String {
        let (status, log) = self.process.finish();
        assert!(status.success(), "{status}: {log}");
        assert!(log.contains("stopped"), "{log}");
        log
    }
}
