//! Keeps a bounded number of sessions, counts their requests, and closes the idle ones in batches.
//!
//! `cargo run --example sessions`

use std::time::Duration;

use duewheel::SharedDelayMap;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_SESSIONS: usize = 3;

/// From a user's name to the number of requests in their session.
type Sessions = SharedDelayMap<String, u32>;

fn log_in(sessions: &Sessions, user: &str) {
    // This replaces the user's old session, even one that has expired and is yet to be closed.
    while let Err(refused) = sessions.insert(user.to_owned(), 0, IDLE_TIMEOUT)
        && refused.is_full()
    {
        // The next to expire is the one that has been idle for longest.
        if let Some(evicted) = sessions.pop_first() {
            println!("{} is evicted to make room for {user}", evicted.key);
        }
    }
}

fn request(sessions: &Sessions, user: &str) {
    // `touch` never revives an expired session, and `update` loses no other handler's count.
    if sessions.touch(user, IDLE_TIMEOUT) {
        sessions.update(user, |requests| *requests += 1);
    } else {
        println!("{user} must log in again");
    }
}

#[tokio::main]
async fn main() {
    let sessions = Sessions::with_limit(MAX_SESSIONS);
    for user in ["ada", "bo", "cy"] {
        log_in(&sessions, user);
    }
    request(&sessions, "ada");
    log_in(&sessions, "di");
    for user in ["ada", "bo", "cy"] {
        request(&sessions, user);
    }

    let mut idle = Vec::new();
    while !sessions.is_empty() {
        sessions.recv_many(&mut idle, 100).await;
        for session in idle.drain(..) {
            println!("{} expired, requests: {}", session.key, session.value);
        }
    }
}
