//! What is logged.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, Once};

use duewheel::tasks::{Task, TaskQueue};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::worker::Crew;

on_every_store!(
    a_shutdown_names_the_tasks_that_it_waits_for_and_those_that_it_drops,
    dead_tasks_and_lost_leases_are_warnings_and_success_is_not,
    a_failure_that_a_higher_version_takes_over_is_a_warning_and_its_last_error,
    a_payload_is_in_no_event_and_no_debug_output,
    a_handler_logs_in_its_tasks_span_and_its_failure_is_a_warning,
);

const SECRET: &str = "card 4242";

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static LISTENERS: AtomicUsize = AtomicUsize::new(0);

struct Sink;

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Records events while it lives. The subscriber is global since a store may log from a thread of
/// its own, so a test finds its lines by a queue name that no other uses.
struct Log {
    queue: String,
}

impl Log {
    fn listen() -> Self {
        static INSTALL: Once = Once::new();
        static NAMES: AtomicUsize = AtomicUsize::new(0);
        INSTALL.call_once(|| {
            let layer = tracing_subscriber::fmt::layer()
                .with_ansi(false)
                .with_writer(|| Sink);
            let listening = dynamic_filter_fn(|_, _| LISTENERS.load(SeqCst) > 0);
            tracing_subscriber::registry()
                .with(listening)
                .with(layer)
                .init();
        });
        LISTENERS.fetch_add(1, SeqCst);
        Self {
            queue: format!("logged-{}-queue", NAMES.fetch_add(1, SeqCst)),
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&TEXT.lock().unwrap()).into_owned()
    }

    fn count(&self, words: &[&str]) -> usize {
        let matches = |line: &&str| {
            line.contains(&self.queue) && words.iter().all(|word| line.contains(word))
        };
        self.text().lines().filter(matches).count()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        LISTENERS.fetch_sub(1, SeqCst);
    }
}

async fn dead_tasks_and_lost_leases_are_warnings_and_success_is_not(fixture: Fixture) {
    let log = Log::listen();
    let queue = fixture.store.queue(&log.queue, lasting()).await.unwrap();
    lease(&queue, task("fine")).await.ack().await.unwrap();
    assert!(log.count(&["DEBUG", "fine"]) > 0);
    assert_eq!(log.count(&["WARN"]), 0);

    lease(&queue, task("buried"))
        .await
        .bury("broken")
        .await
        .unwrap();
    let strict = fixture.store.queue(&log.queue, brief().max_attempts(1));
    let slow = lease(&strict.await.unwrap(), task("slow")).await;
    fixture.pass(BRIEF).await;
    assert_lost(slow.ack().await);
    assert_eq!(counts(&queue).await, [0, 0, 0, 1, 2]);
    for (message, id) in [("dead", "buried"), ("dead", "slow"), ("lease lost", "slow")] {
        assert_eq!(log.count(&["WARN", message, id]), 1, "{message}: {id}");
    }
}

async fn a_failure_that_a_higher_version_takes_over_is_a_warning_and_its_last_error(
    fixture: Fixture,
) {
    let log = Log::listen();
    let queue = fixture.store.queue(&log.queue, lasting()).await.unwrap();
    let followed = async |id| {
        let lease = lease(&queue, task(id).version(1)).await;
        add(&queue, task(id).version(2).after(FAR)).await;
        lease
    };
    followed("buried").await.bury("broken").await.unwrap();
    (followed("retried").await.fail_after(FAR, "503").await).unwrap();
    followed("acked").await.ack().await.unwrap();
    for (id, error) in [
        ("buried", Some("broken")),
        ("retried", Some("503")),
        ("acked", None),
    ] {
        let next = status(&queue, id).await;
        assert_eq!((next.version, next.last_error.as_deref()), (2, error));
        let warnings = log.count(&["WARN", "higher version", id]);
        assert_eq!(warnings, usize::from(error.is_some()), "{id}");
    }
    assert_eq!(counts(&queue).await, [3, 0, 0, 0, 0]);
}

async fn a_payload_is_in_no_event_and_no_debug_output(fixture: Fixture) {
    let log = Log::listen();
    let options = lasting().max_attempts(1);
    let texts: TaskQueue<String> = fixture.store.queue(&log.queue, options).await.unwrap();
    let burying = lasting().retry_undecodable(false);
    let numbers = fixture.store.queue(&log.queue, burying).await.unwrap();
    let secret = |id| Task::new(id, SECRET.to_owned());

    texts
        .add_all([
            secret("held"),
            secret("undecoded"),
            secret("cancelled").after(FAR),
        ])
        .await
        .unwrap();
    let held = texts.claim().await.unwrap();
    assert_nothing_due(&numbers).await;
    assert!(numbers.cancel("cancelled").await.unwrap_err().is_decode());
    texts
        .add_all([secret("fails"), secret("panics")])
        .await
        .unwrap();
    let settled = until(async || counts(&numbers).await == [1, 0, 1, 0, 3]);
    texts
        .worker()
        .run_until(settled, |lease| async move {
            assert!(lease.id() != "panics", "{}", lease.payload());
            Err(lease.payload().clone())
        })
        .await;

    assert_eq!(log.count(&["WARN", "dead"]), 3);
    assert_eq!(log.count(&["WARN", "panicked"]), 1);
    assert!(!log.text().contains(SECRET));
    assert!(!format!("{held:?} {texts:?} {:?}", fixture.store).contains(SECRET));
}

async fn a_handler_logs_in_its_tasks_span_and_its_failure_is_a_warning(fixture: Fixture) {
    let log = Log::listen();
    let queue = fixture.store.queue(&log.queue, lasting()).await.unwrap();
    add(&queue, task("order-17")).await;
    let has_failed = until(async || counts(&queue).await[0] == 1);
    let handler = |_| async {
        tracing::info!("charging");
        Err("declined")
    };
    let worker = queue.worker().retry_delays([FAR]);
    worker.run_until(has_failed, handler).await;
    assert_eq!(log.count(&["charging", "order-17", "attempt=1"]), 1);
    assert_eq!(log.count(&["WARN", "attempt failed", "order-17"]), 1);
    assert_eq!(log.count(&["WARN"]), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_runs_for_ten_leases_is_a_warning_at_each_doubling() {
    let (log, fixture) = (Log::listen(), Fixture::open(Kind::Memory).await);
    let options = lasting().lease(secs(30));
    let queue = fixture.store.queue(&log.queue, options).await.unwrap();
    add(&queue, task("hung")).await;
    let mut crew = Crew::start(queue.worker().timeout(FAR));
    let _handler = crew.next().await;
    for (wait, warnings) in [(295, 0), (10, 1), (290, 1), (10, 2)] {
        fixture.pass(secs(wait)).await;
        assert_eq!(log.count(&["WARN", "still running", "hung"]), warnings);
    }
}

async fn a_shutdown_names_the_tasks_that_it_waits_for_and_those_that_it_drops(fixture: Fixture) {
    let log = Log::listen();
    let queue = fixture.store.queue(&log.queue, lasting()).await.unwrap();
    add(&queue, task("order-17")).await;
    let mut crew = Crew::start(queue.worker().shutdown_grace(BRIEF));
    let _hung = crew.next().await;
    crew.stop().await;
    assert_eq!(log.count(&["INFO", "waiting for", "order-17"]), 1);
    assert_eq!(log.count(&["WARN", "grace", "order-17"]), 1);
}
