//! A process under load is killed again and again, and every answer that it got stays true.

use std::collections::BTreeMap;
use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Added, State, Status};
use duewheel_support::child::{Role, say};
use futures::future::join_all;

use super::support::{HOUR, Queue, Site, contents_of, open, task};

const KILLS: u64 = 50;
const LANES: u64 = 16;

/// Says `EVENT ID ATTEMPT` after each answer, and before each call that would undo one.
async fn load(argument: String) {
    let (round, url) = argument.split_once(' ').unwrap();
    let round: u64 = round.parse().unwrap();
    say("opening");
    let (_store, queue) = open(url).await;
    join_all((0..LANES).map(|lane| run_lane(&queue, round * LANES + lane))).await;
}

async fn run_lane(queue: &Queue, lane: u64) {
    let mut random = fastrand::Rng::with_seed(lane);
    for step in 0_u64.. {
        let id = format!("{lane}-{step}");
        let waits = random.bool();
        let delay = if waits { HOUR } else { Duration::ZERO };
        assert_eq!(queue.add(task(&id).after(delay)).await.unwrap(), Added::New);
        say(format!("added {id} 0"));
        if waits && random.bool() {
            say(format!("cancelling {id} 0"));
            let outcome = queue.cancel(&id).await.unwrap();
            assert_eq!(outcome, Cancel::Cancelled(id.clone()));
            say(format!("cancelled {id} 0"));
        } else if let Some(lease) = queue.claim().await.unwrap() {
            let tell = |event| say(format!("{event} {} {}", lease.id(), lease.attempt()));
            tell("claimed");
            match random.u8(..4) {
                0 => {}
                1 => {
                    tell("retrying");
                    lease.retry_after(Duration::ZERO).await.unwrap();
                }
                _ => {
                    tell("acking");
                    lease.ack().await.unwrap();
                    tell("acked");
                }
            }
        }
    }
}

/// The events said of one id, each with its latest attempt.
#[derive(Debug, Default)]
struct History(BTreeMap<String, u32>);

impl History {
    fn has(&self, event: &str) -> bool {
        self.0.contains_key(event)
    }

    fn record(&mut self, event: &str, attempt: u32) {
        let before = self.0.insert(event.to_owned(), attempt);
        assert!(before < Some(attempt), "{event} twice: {self:?}");
    }

    fn allows(&self, id: &str, found: Option<&Status>) -> bool {
        let Some(found) = found else {
            return self.has("cancelling");
        };
        let is_intact = found.payload == Some(format!("{id:?}"));
        match self.0.get("claimed").copied() {
            _ if self.has("cancelled") => false,
            Some(attempt) if found.state == State::Done => {
                self.has("acking") && found.attempts == attempt
            }
            _ if self.has("acked") || !is_intact => false,
            Some(attempt) if self.0.get("retrying") == Some(&attempt) => found.attempts >= attempt,
            Some(attempt) => (found.state, found.attempts) == (State::Leased, attempt),
            None => true,
        }
    }
}

#[tokio::test]
async fn sigkill_undoes_nothing_that_was_acknowledged() {
    let load = Role::declare("load", load).await;
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(4);
    let mut histories = BTreeMap::<String, History>::new();
    for round in 0..KILLS {
        let mut child = load.spawn(&format!("{round} {}", site.url()));
        assert_eq!(child.line(), "opening");
        // Some kills land while the file is being created or recovered.
        let wanted = if round % 8 == 0 {
            0
        } else {
            random.usize(..150)
        };
        let mut lines: Vec<_> = (0..wanted).map(|_| child.line()).collect();
        std::thread::sleep(Duration::from_micros(random.u64(..3_000)));
        lines.extend(child.kill());

        for line in lines {
            let [event, id, attempt] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("the child said {line:?}");
            };
            let history = histories.entry(id.to_owned()).or_default();
            history.record(event, attempt.parse().unwrap());
        }
        // A copy, so that the next child has to recover the file itself.
        let stored = contents_of(&site.copy().url()).await;
        for (id, history) in &histories {
            let found = stored.get(id);
            let is_allowed = history.allows(id, found);
            assert!(is_allowed, "kill {round}: {id} {history:?} is {found:?}");
        }
    }
    for event in ["added", "cancelled", "claimed", "retrying", "acked"] {
        let count = histories.values().filter(|id| id.has(event)).count();
        assert!(count >= 20, "only {count} tasks were {event}");
    }
}
