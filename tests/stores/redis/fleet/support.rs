use std::time::{Duration, SystemTime};

use duewheel::tasks::{Error, Options, Store, Task, TaskQueue};
use duewheel_support::wait::PATIENCE;
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub const HOUR: Duration = Duration::from_secs(60 * 60);
/// For tests in which a claim or its holder is lost, and the task must come back.
pub const SHORT_LEASE: Duration = Duration::from_secs(1);
pub const QUEUE: &str = "orders";

pub type Queue = TaskQueue<String>;

/// On connections of its own.
pub async fn open(url: &str, name: &str, lease: Duration) -> Queue {
    let store = Store::open(url).await.unwrap();
    let options = Options::default().lease(lease).max_attempts(u32::MAX);
    store.queue(name, options).await.unwrap()
}

/// Its payload is its id.
pub fn task(id: &str) -> Task<String> {
    Task::new(id, id.to_owned())
}

/// `None` if the outcome is unknown, which is the only failure that an outage may cause.
#[track_caller]
pub fn answered<T>(result: Result<T, Error>) -> Option<T> {
    let check = |error: &Error| assert!(error.is_unavailable(), "{error:?}");
    result.inspect_err(check).ok()
}

/// A consumer that waits on an empty queue, and a separate client that adds to it.
pub struct Sleeper {
    producer: Queue,
    /// Each task's id, and how late it was.
    deliveries: mpsc::UnboundedReceiver<(String, Duration)>,
    added: u32,
}

impl Sleeper {
    pub async fn start(url: &str, name: &str) -> Self {
        let mut consumer = open(url, name, HOUR).await.consumer();
        let (sender, deliveries) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(lease) = consumer.next().await {
                if let Some(lease) = answered(lease) {
                    let lateness = SystemTime::now().duration_since(lease.due());
                    let _ = sender.send((lease.id().to_owned(), lateness.expect("not early")));
                }
            }
        });
        let mut sleeper = Self {
            producer: open(url, name, HOUR).await,
            deliveries,
            added: 0,
        };
        sleeper.assert_woken_on_time().await;
        sleeper
    }

    /// Unprompted, a consumer looks 5 s after its last delivery. So from the second round on,
    /// only a hint can wake it in time.
    pub async fn assert_woken_on_time(&mut self) {
        for _ in 0..3 {
            // Lets the consumer find the queue empty.
            sleep(Duration::from_millis(50)).await;
            self.added += 1;
            let id = format!("wake-{}", self.added);
            let soon = task(&id).after(Duration::from_millis(20));
            self.producer.add(soon).await.unwrap();
            let delivery = timeout(PATIENCE, self.deliveries.recv()).await;
            let (delivered, lateness) = delivery.unwrap().unwrap();
            assert_eq!(delivered, id);
            assert!(lateness < Duration::from_secs(3), "{id}: {lateness:?} late");
        }
    }
}
