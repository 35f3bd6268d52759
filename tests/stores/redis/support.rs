//! Opening queues, consuming in the background, and asking a server what it has seen.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use duewheel::tasks::{Error, Lease, Options, Store};
pub use duewheel_support::redis_server::Redis;
pub use duewheel_support::tasks::*;
use futures::StreamExt;
use redis::InfoDict;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

/// A consumer that hears nothing looks again after this long.
pub const SLOW_CHECK: Duration = secs(5);

/// A URL for a test that waits out the time limit. Its calls need `persist` on a busy machine.
pub fn hasty_url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}?timeout_ms=600")
}

/// The queue `jobs`, in a `Store` of its own.
pub async fn jobs(url: &str) -> Queue {
    jobs_with(url, lasting()).await
}

pub async fn jobs_with(url: &str, options: Options) -> Queue {
    persist(async || Store::open(url).await?.queue("jobs", options.clone()).await).await
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, kind: fn(&Error) -> bool, naming: &str) {
    let error = result.unwrap_err();
    assert!(kind(&error), "{error:?}");
    assert!(error.to_string().contains(naming), "{error}");
}

/// What a consumer yields that is polled all the time.
pub struct Deliveries(UnboundedReceiver<Result<Lease<u32>, Error>>);

impl Deliveries {
    /// Returns once the only consumer of `jobs` is subscribed and waiting.
    pub async fn start(server: &Redis, queue: &Queue) -> Self {
        let (sender, items) = unbounded_channel();
        let mut consumer = queue.consumer();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    () = sender.closed() => return,
                    Some(item) = consumer.next() => drop(sender.send(item)),
                }
            }
        });
        server.settle_with_subscribers(1).await;
        Self(items)
    }

    pub async fn next(&mut self) -> Result<Lease<u32>, Error> {
        let item = eventually(self.0.recv()).await;
        item.expect("the consumer carries on")
    }

    /// The next lease, and how many reports of an outage came before it.
    pub async fn after_outage(&mut self) -> (Lease<u32>, usize) {
        eventually(async {
            let mut reports = 0;
            loop {
                match self.next().await {
                    Ok(lease) => return (lease, reports),
                    Err(error) => assert!(error.is_unavailable(), "{error}"),
                }
                reports += 1;
            }
        })
        .await
    }
}

pub trait Observed {
    /// How many times it has run any of these commands.
    fn calls(&self, commands: &[&str]) -> u64;
    fn script_runs(&self) -> u64;
    /// Waits for this many subscriptions to `jobs`, and for the claim that follows a new one.
    async fn settle_with_subscribers(&self, count: u32);
    /// Every key of database 0, with its serialised value.
    fn dump(&self) -> BTreeMap<String, Vec<u8>>;
}

impl Observed for Redis {
    fn calls(&self, commands: &[&str]) -> u64 {
        let stats: InfoDict = self.ask("INFO commandstats");
        let calls = |command| {
            let line: String = stats.get(&format!("cmdstat_{command}"))?;
            let count = line.split(['=', ',']).nth(1).unwrap();
            Some(count.parse::<u64>().unwrap())
        };
        commands.iter().filter_map(calls).sum()
    }

    fn script_runs(&self) -> u64 {
        self.calls(&["eval", "evalsha"])
    }

    async fn settle_with_subscribers(&self, count: u32) {
        let question = "PUBSUB SHARDNUMSUB duewheel:{jobs}:wake";
        until(async || self.ask::<(String, u32)>(question).1 >= count).await;
        until(async || {
            let before = self.script_runs();
            sleep(millis(100)).await;
            self.script_runs() == before
        })
        .await;
    }

    fn dump(&self) -> BTreeMap<String, Vec<u8>> {
        let keys: Vec<String> = self.ask("KEYS *");
        let value = |key: String| (key.clone(), self.ask(&format!("DUMP {key}")));
        keys.into_iter().map(value).collect()
    }
}
