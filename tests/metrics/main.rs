//! Scrapes the metrics as Prometheus does, and compares them with what happened.

mod alerts;
mod recipe;

use std::sync::LazyLock;
use std::time::Duration;

use duewheel::tasks::{Lease, Options, Store, Task, TaskQueue};
use duewheel_support::child::{Role, say};
use duewheel_support::postgres_server::Database;
use duewheel_support::redis_server::Redis;
use duewheel_support::wait::{PATIENCE, until_within};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::time::sleep;

const HOUR: Duration = Duration::from_secs(3600);

static PROMETHEUS: LazyLock<PrometheusHandle> = LazyLock::new(|| recipe::install().unwrap());

/// Each test has a queue of its own, since they share the recorder.
async fn open(url: &str, name: &str, options: Options) -> (Store, TaskQueue<()>) {
    LazyLock::force(&PROMETHEUS);
    let store = Store::open(url).await.unwrap();
    let queue = store.queue(name, options).await.unwrap();
    (store, queue)
}

/// `label` is any label besides the queue's.
#[track_caller]
fn scrape(queue: &TaskQueue<()>, metric: &str, label: &str) -> f64 {
    scrape_by_name(queue.name(), metric, label)
}

#[track_caller]
fn scrape_by_name(queue: &str, metric: &str, label: &str) -> f64 {
    let series = format!("duewheel_{metric}{{queue=\"{queue}\"{label}}} ");
    let page = PROMETHEUS.render();
    let value = page.lines().find_map(|line| line.strip_prefix(&series));
    value.expect(&series).parse().unwrap()
}

fn outcome(queue: &TaskQueue<()>, outcome: &str) -> f64 {
    scrape(queue, "tasks_total", &format!(",outcome=\"{outcome}\""))
}

fn backlog(queue: &TaskQueue<()>, state: &str) -> f64 {
    scrape(queue, "backlog_tasks", &format!(",state=\"{state}\""))
}

async fn handle(lease: Lease<()>) -> Result<(), String> {
    match lease.id() {
        "secret-failing" => Err("no".to_owned()),
        "secret-snoozing" => lease.snooze(HOUR).await.map_err(|error| error.to_string()),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn every_store_counts_what_happened_and_names_no_id() {
    let (directory, redis) = (tempfile::tempdir().unwrap(), Redis::start(""));
    let database = Database::create();
    let sqlite = format!("sqlite:{}/tasks.db", directory.path().display());
    for url in ["memory:".to_owned(), sqlite, redis.url(), database.url()] {
        let name = url.split(':').next().unwrap();
        let (store, queue) = open(&url, name, Options::default().max_attempts(3)).await;
        assert_eq!(outcome(&queue, "dead"), 0.0);
        let task = |id: &str| Task::new(format!("secret-{id}"), ());
        let brief = Options::default().lease(Duration::from_millis(1));
        queue.add(task("crashing")).await.unwrap();
        drop(
            store
                .queue::<()>(name, brief)
                .await
                .unwrap()
                .claim()
                .await
                .unwrap(),
        );
        queue
            .add_all(["a", "b", "a", "failing", "snoozing"].map(task))
            .await
            .unwrap();
        queue.add(task("paid").after(HOUR)).await.unwrap();
        assert!(queue.cancel("secret-paid").await.unwrap().is_cancelled());

        let has_ended = until_within(PATIENCE, async || {
            let counts = queue.counts().await.unwrap();
            (counts.done, counts.dead, counts.waiting) == (3, 1, 1)
        });
        queue
            .worker()
            .retry_delays([Duration::ZERO])
            .run_until(has_ended, handle)
            .await;
        queue.stats().await.unwrap();

        let outcomes =
            ["done", "retried", "snoozed", "dead", "cancelled"].map(|name| outcome(&queue, name));
        assert_eq!(outcomes, [3.0, 3.0, 1.0, 1.0, 1.0], "{name}");
        let totals = [
            "tasks_added_total",
            "leases_expired_total",
            "lateness_seconds_count",
            "handler_duration_seconds_count",
        ];
        assert_eq!(
            totals.map(|metric| scrape(&queue, metric, "")),
            [6.0, 1.0, 8.0, 7.0],
            "{name}"
        );
        until_within(PATIENCE, async || {
            ["waiting", "due", "leased", "dead"].map(|state| backlog(&queue, state))
                == [1.0, 0.0, 0.0, 1.0]
        })
        .await;
    }
    assert!(!PROMETHEUS.render().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn the_gauges_follow_a_queue_with_no_worker_and_times_are_in_seconds() {
    let (_store, queue) = open("memory:", "timed", Options::default()).await;
    queue.add(Task::new("a", ())).await.unwrap();
    queue.pause().await.unwrap();
    sleep(Duration::from_secs(62)).await;
    assert_eq!(
        (backlog(&queue, "due"), scrape(&queue, "queue_paused", "")),
        (1.0, 1.0)
    );
    assert!((57.0..=62.0).contains(&scrape(&queue, "queue_lag_seconds", "")));

    queue.resume().await.unwrap();
    let slow = |_| async {
        sleep(Duration::from_secs(3)).await;
        Ok::<_, String>(())
    };
    queue
        .worker()
        .run_until(sleep(Duration::from_secs(10)), slow)
        .await;
    let seconds = [
        "lateness_seconds_sum",
        "handler_duration_seconds_sum",
        "queue_lag_seconds",
    ];
    assert_eq!(
        seconds.map(|metric| scrape(&queue, metric, "").round()),
        [62.0, 3.0, 0.0]
    );
}

#[tokio::test(start_paused = true)]
async fn the_gauges_are_cleared_when_the_last_handle_is_dropped_or_the_store_closes() {
    for name in ["dropped", "closed"] {
        let (store, queue) = open("memory:", name, Options::default()).await;
        let read = |metric, label| scrape_by_name(name, metric, label);
        let gauges = || {
            let due = read("backlog_tasks", r#",state="due""#);
            [due, read("queue_lag_seconds", ""), read("queue_paused", "")]
        };
        queue.add(Task::new("a", ())).await.unwrap();
        queue.pause().await.unwrap();
        until_within(PATIENCE, async || gauges().iter().all(|&value| value > 0.0)).await;
        let last = store.queue::<()>(name, Options::default()).await.unwrap();
        drop(queue);
        assert_eq!(read("store_up", ""), 1.0);

        match name {
            "dropped" => drop(last),
            _ => store.close().await.unwrap(),
        }
        until_within(PATIENCE, async || read("store_up", "").is_nan()).await;
        assert_eq!(gauges(), [0.0; 3]);
    }
}

#[tokio::test]
async fn a_queue_that_was_opened_before_the_recorder_reports_too() {
    let role = Role::declare("late", async |sqlite: String| {
        let mut queues = Vec::new();
        for (url, name) in [("memory:", "busy"), (&sqlite, "idle")] {
            let store = Store::open(url).await.unwrap();
            let queue = store.queue(name, Options::default()).await.unwrap();
            queue.add(Task::new("a", ())).await.unwrap();
            queues.push(queue);
        }
        LazyLock::force(&PROMETHEUS);
        let is_done = until_within(PATIENCE, async || {
            queues[0].counts().await.unwrap().done == 1
        });
        queues[0].worker().run_until(is_done, handle).await;
        assert_eq!(outcome(&queues[0], "done"), 1.0);
        assert_eq!(scrape(&queues[0], "lateness_seconds_count", ""), 1.0);
        let sampled = r#"duewheel_store_up{queue="idle"} 1"#;
        until_within(PATIENCE, async || PROMETHEUS.render().contains(sampled)).await;
        assert_eq!(backlog(&queues[1], "due"), 1.0);
        say("reported");
    });
    let (role, directory) = (role.await, tempfile::tempdir().unwrap());
    let sqlite = format!("sqlite:{}/tasks.db", directory.path().display());
    assert_eq!(role.spawn(&sqlite).line(), "reported");
}

#[tokio::test]
async fn an_outage_shows() {
    let mut redis = Redis::start("");
    let url = format!("{}?timeout_ms=500", redis.url());
    let (_store, queue) = open(&url, "outage", Options::default()).await;
    redis.kill();
    until_within(PATIENCE, async || scrape(&queue, "store_up", "") == 0.0).await;
    redis.restart();
    until_within(PATIENCE, async || scrape(&queue, "store_up", "") == 1.0).await;
}

#[tokio::test]
async fn an_ack_in_a_transaction_counts_only_if_it_commits() {
    let database = Database::create();
    let (_store, queue) = open(&database.url(), "transactions", Options::default()).await;
    queue.add(Task::new("a", ())).await.unwrap();
    let url = database.url();
    let commit_second_time = move |lease: Lease<()>| {
        let url = url.clone();
        async move {
            let (mut client, connection) =
                tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            let mut transaction = client.transaction().await?;
            lease.ack_in(&mut transaction).await.unwrap();
            match lease.attempt() {
                1 => transaction.rollback().await,
                _ => transaction.commit().await,
            }
        }
    };
    let is_done = until_within(PATIENCE, async || queue.counts().await.unwrap().done == 1);
    queue
        .worker()
        .retry_delays([Duration::ZERO])
        .run_until(is_done, commit_second_time)
        .await;
    assert_eq!(
        [outcome(&queue, "retried"), outcome(&queue, "done")],
        [1.0, 1.0]
    );
}

#[tokio::test]
async fn the_manual_names_exactly_the_metrics_that_there_are() {
    let _open = open("memory:", "manual", Options::default()).await;
    let names = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names = words.filter(|word| word.starts_with("duewheel_"));
        let stem = |name: &str| {
            ["_sum", "_count", "_bucket"]
                .iter()
                .fold(name, |name, end| name.trim_end_matches(end))
                .to_owned()
        };
        names.map(stem).collect::<std::collections::BTreeSet<_>>()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/metrics", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, recipe::routes(PROMETHEUS.clone())).into_future());
    let client = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let scrape = move || client.get(url).call()?.body_mut().read_to_string();
    let scraped = tokio::task::spawn_blocking(scrape).await.unwrap().unwrap();

    let manual = include_str!("../../docs/metrics.md");
    assert_eq!(names(manual), names(&scraped));
    assert!(manual.contains(include_str!("recipe.rs")));
}
