//! A waiting consumer that only a wake-up can rouse.
//!
//! A consumer of `sqlite:` also polls, every second, with a sleep on its own runtime. A `Sleeper` gives it
//! a runtime whose paused clock is never moved that far. So a lost wake-up fails the test, while a slow
//! machine only delays it. A server's lookout has a clock of its own, and [`assert_announced`] allows for that.

use std::thread;
use std::time::{Duration, Instant};

use duewheel::tasks::{Consumer, Lease, Task, TaskQueue};
use futures::StreamExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{advance, sleep, timeout};

use crate::wait::{PATIENCE, persist, within};

/// SQLite's, and that of PostgreSQL's lookout. Redis's looks less often.
const SHORTEST_POLL: Duration = Duration::from_secs(1);
/// How far the clock moves at a time: enough to end a sleep until a task that is nearly due.
const STEP: Duration = Duration::from_millis(50);
const STEPS: u32 = 11;
/// The real wait before the first step. It doubles with each, to 25 s in all.
const FIRST_WAIT: Duration = Duration::from_micros(12_500);
/// Time for a Redis store to subscribe, which also wakes its consumers.
const SUBSCRIBING: Duration = Duration::from_millis(20);

const _: () = assert!(STEP.as_millis() * (STEPS as u128) < SHORTEST_POLL.as_millis());

pub async fn next_lease(mut consumer: Consumer<u32>) -> Option<Lease<u32>> {
    consumer.next().await.map(Result::unwrap)
}

/// Shows that the server announces adds through `producer` to the consumers of `queue`. A lookout alone could
/// never deliver several tasks in a row so soon after each other, and a slow machine only takes more tries.
pub async fn assert_announced(queue: &TaskQueue<u32>, producer: &TaskQueue<u32>) {
    let deliver = async || {
        let sleeper = Sleeper::on_held_clock(next_lease(queue.consumer()));
        sleeper.wait_until_idle(queue).await;
        let id = format!("wake-{}", fastrand::u64(..));
        persist(async || producer.add(Task::new(&id, 7)).await).await;
        assert_eq!(sleeper.output().await.unwrap().id(), id);
    };
    let three_in_a_row = async {
        let mut prompt = 0;
        while prompt < 3 {
            let started = Instant::now();
            deliver().await;
            prompt = if started.elapsed() < SHORTEST_POLL / 2 {
                prompt + 1
            } else {
                0
            };
        }
    };
    within(PATIENCE, three_in_a_row).await;
}

/// A future in a task of its own, so that nothing but its waker has it polled.
pub struct Sleeper<T> {
    task: JoinHandle<T>,
    polled: watch::Receiver<bool>,
    /// Moves the held clock. Dropping it ends that clock's runtime.
    steps: Option<mpsc::Sender<Duration>>,
}

impl<T: Send + 'static> Sleeper<T> {
    /// For `memory:`, whose clock is the test's own, and which does not poll.
    pub fn on_this_runtime(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self::spawn(&Handle::current(), future, None)
    }

    pub fn on_held_clock(future: impl Future<Output = T> + Send + 'static) -> Self {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_all().start_paused(true).build().unwrap();
        // tokio skips paused time ahead to the next timer, unless a blocking task is running.
        let (hold, mut released) = mpsc::channel::<()>(1);
        runtime.spawn_blocking(move || released.blocking_recv());

        let (steps, mut requested) = mpsc::channel(STEPS as usize);
        let sleeper = Self::spawn(runtime.handle(), future, Some(steps));
        thread::spawn(move || {
            runtime.block_on(async {
                while let Some(step) = requested.recv().await {
                    advance(step).await;
                }
            });
            drop(hold);
        });
        sleeper
    }

    fn spawn(
        runtime: &Handle,
        future: impl Future<Output = T> + Send + 'static,
        steps: Option<mpsc::Sender<Duration>>,
    ) -> Self {
        let (was_polled, polled) = watch::channel(false);
        let task = runtime.spawn(async move {
            let announce = async { was_polled.send_replace(true) };
            futures::future::join(future, announce).await.0
        });
        Self {
            task,
            polled,
            steps,
        }
    }

    /// Returns once its first claim on `queue` has found nothing.
    pub async fn wait_until_idle(&self, queue: &TaskQueue<u32>) {
        self.polled.clone().wait_for(|&is_so| is_so).await.unwrap();
        sleep(SUBSCRIBING).await;
        // The store answers this after the claim.
        queue.counts().await.unwrap();
        assert!(!self.task.is_finished(), "it did not wait");
    }

    /// Panics if nothing wakes it.
    pub async fn output(mut self) -> T {
        for doublings in 0..STEPS {
            if let Ok(output) = timeout(FIRST_WAIT * (1 << doublings), &mut self.task).await {
                return output.unwrap();
            }
            if let Some(steps) = &self.steps {
                steps.send(STEP).await.unwrap();
            }
        }
        panic!("nothing woke the consumer");
    }

    /// Returns once the future has been dropped.
    pub async fn abort(self) {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()));
    }
}
