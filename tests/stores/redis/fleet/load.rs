//! One client that adds, cancels, claims and acks without a pause, whatever its servers do.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use duewheel::Cancel;
use duewheel::tasks::Added;
use duewheel_support::wait::wait_until;
use futures::StreamExt;
use tokio::task::JoinSet;

use super::ledger::{Cancelled, Ledger, await_drained};
use super::support::{HOUR, QUEUE, Queue, SHORT_LEASE, answered, open, task};

const LANES: u64 = 8;
/// Answers of each kind that count as progress. More than can be in flight, so that most are
/// to calls made after the wait began.
const PROGRESS: u64 = 10 * LANES;

#[derive(Default)]
struct Record {
    ledger: Ledger,
    adds: u64,
    cancels: u64,
    acks: u64,
    last_add: Option<Instant>,
    longest_pause: Duration,
    is_stopping: bool,
}

#[derive(Clone)]
struct Client {
    queue: Queue,
    record: Arc<Mutex<Record>>,
}

/// It needs a runtime with worker threads, since tests block while they wait for servers.
pub struct Load {
    client: Client,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
}

impl Load {
    /// Returns once it is under way.
    pub async fn start(url: &str) -> Self {
        let client = Client {
            queue: open(url, QUEUE, SHORT_LEASE).await,
            record: Arc::default(),
        };
        let mut load = Self {
            producers: (0..LANES)
                .map(|lane| client.clone().produce(lane))
                .collect(),
            consumers: (0..LANES).map(|_| client.clone().consume()).collect(),
            client,
        };
        load.await_progress();
        load
    }

    pub fn await_progress(&mut self) {
        let tally = |record: MutexGuard<Record>| [record.adds, record.cancels, record.acks];
        let before = tally(self.client.record());
        wait_until("adds, cancels and acks succeed", || {
            for lanes in [&mut self.producers, &mut self.consumers] {
                lanes.try_join_next().transpose().unwrap();
            }
            let now = tally(self.client.record());
            (now.iter().zip(before)).all(|(&now, before)| now >= before + PROGRESS)
        });
    }

    /// Drains the queue, and checks that every answer that the client got is still true.
    pub async fn assert_nothing_lost(mut self) {
        self.client.record().is_stopping = true;
        self.producers.join_all().await;
        await_drained(&self.client.queue, usize::MAX).await;
        self.consumers.abort_all();
        while let Some(ended) = self.consumers.join_next().await {
            assert!(ended.unwrap_err().is_cancelled(), "a consumer panicked");
        }
        let record = std::mem::take(&mut *self.client.record());
        let (adds, pause) = (record.adds, record.longest_pause);
        let unknown = record.ledger.count(|history| !history.is_added);
        println!("{adds} adds succeeded and {unknown} failed; the longest pause was {pause:?}");
        record.ledger.assert_true_of(&self.client.queue).await;
    }
}

impl Client {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    async fn produce(self, lane: u64) {
        let mut random = fastrand::Rng::with_seed(lane);
        for step in (0_u64..).take_while(|_| !self.record().is_stopping) {
            let (id, is_distant) = (format!("{lane}-{step}"), random.u8(..3) > 0);
            if self.add(&id, is_distant).await && is_distant && random.bool() {
                self.cancel(&id).await;
            }
        }
    }

    async fn add(&self, id: &str, is_distant: bool) -> bool {
        self.record().ledger.of(id).is_distant = is_distant;
        let delay = if is_distant { HOUR } else { Duration::ZERO };
        let Some(added) = answered(self.queue.add(task(id).after(delay)).await) else {
            return false;
        };
        assert_eq!(added, Added::New, "{id}");
        let mut record = self.record();
        record.ledger.of(id).is_added = true;
        record.adds += 1;
        if let Some(last) = record.last_add.replace(Instant::now()) {
            record.longest_pause = record.longest_pause.max(last.elapsed());
        }
        true
    }

    async fn cancel(&self, id: &str) {
        self.record().ledger.of(id).cancelled = Cancelled::Perhaps;
        if let Some(outcome) = answered(self.queue.cancel(id).await) {
            assert_eq!(outcome, Cancel::Cancelled(id.to_owned()));
            let mut record = self.record();
            record.ledger.of(id).cancelled = Cancelled::Yes;
            record.cancels += 1;
        }
    }

    async fn consume(self) {
        let mut consumer = self.queue.consumer();
        loop {
            let Some(lease) = answered(consumer.next().await.unwrap()) else {
                continue;
            };
            let (id, attempt) = (lease.id(), lease.attempt());
            assert_eq!(lease.payload(), id);
            self.record().ledger.of(id).claims.push(attempt);
            let ack = lease.ack().await;
            if !ack.as_ref().is_err_and(|error| error.is_lease_lost()) && answered(ack).is_some() {
                let mut record = self.record();
                record.ledger.of(id).acks.push(attempt);
                record.acks += 1;
            }
        }
    }
}
