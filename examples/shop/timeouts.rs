//! The queue that says when to look at an order. It may repeat a timeout, or keep one that is no
//! longer needed: the table decides.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use duewheel::tasks::{Added, Lease, Options, Store, Task, TaskQueue};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::orders::{Error, Order, Orders};

/// How long an order's timeout is held up if an instance dies while handling it.
const LEASE: Duration = Duration::from_secs(5);
/// The longest that a customer waits for the queue. Their order does not depend on it.
const PATIENCE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
/// For an instance that never came back, a Redis that lost its data, or a timeout that is dead.
const SAFETY_SCAN: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Timeouts {
    queue: TaskQueue<()>,
    orders: Orders,
    failed_add: Arc<Notify>,
}

impl Timeouts {
    pub async fn open(store: &Store, orders: Orders) -> Result<Self> {
        // The table already stops a timeout from running twice.
        let options = (Options::default().lease(LEASE)).remember_done(Duration::ZERO);
        let name = format!("unpaid-orders-{}", orders.shop_name);
        Ok(Self {
            queue: store.queue(&name, options).await?,
            orders,
            failed_add: Arc::default(),
        })
    }

    /// Call it after the row is committed. If it fails or never runs, a scan makes up for it.
    pub async fn add(&self, order: &Order) {
        let adding =
            async { anyhow::Ok(timeout(PATIENCE, self.queue.add(task_for(order))).await??) };
        if let Err(error) = adding.await {
            warn!(id = order.id, %error, "could not add a timeout");
            self.failed_add.notify_one();
        }
    }

    /// This only saves work, so a failure does not matter.
    pub async fn cancel(&self, order: &Order) {
        let _ = timeout(PATIENCE, self.queue.cancel(&order.id)).await;
    }

    pub async fn run_until(self, stop: impl Future) {
        let orders = self.orders.clone();
        let worker = self.queue.worker();
        tokio::select! {
            () = worker.run_until(stop, move |lease| expire(orders.clone(), lease)) => {}
            () = self.keep_scanning() => {}
        }
    }

    async fn keep_scanning(&self) {
        loop {
            match self.scan().await {
                Ok(restored) => {
                    info!(restored, "every pending order has its timeout");
                    let _ = timeout(SAFETY_SCAN, self.failed_add.notified()).await;
                }
                Err(error) => warn!(%error, "could not restore timeouts"),
            }
            sleep(RETRY).await;
        }
    }

    /// Adds every pending order. The queue keeps one entry for an id, so only the missing are new.
    async fn scan(&self) -> Result<usize> {
        let (mut last_id, mut restored) = (String::new(), 0);
        loop {
            let mut page = self.orders.pending_after(last_id).await?;
            let outcomes = self.queue.add_all(page.iter().map(task_for)).await?;
            for (order, outcome) in page.iter().zip(outcomes) {
                restored += usize::from(match outcome {
                    Added::New => true,
                    // It is dead: the table was failing for longer than its attempts lasted.
                    Added::AlreadyDone => self.queue.revive(&order.id).await?,
                    _ => false,
                });
            }
            match page.pop() {
                Some(order) => last_id = order.id,
                None => return Ok(restored),
            }
        }
    }
}

fn task_for(order: &Order) -> Task<()> {
    Task::new(&order.id, ()).at(order.deadline)
}

/// The worker acknowledges the task after `Ok`, and tries it again after `Err`.
async fn expire(orders: Orders, lease: Lease<()>) -> Result<()> {
    match orders.expire_if_due(lease.id().to_owned()).await {
        // It was extended, or the queue's clock is ahead of ours. `snooze` spends no attempt.
        Ok(order) if order.is_pending() => Ok(lease.snooze(order.remaining()).await?),
        Ok(_) | Err(Error::Unknown) => Ok(()),
        Err(error) => {
            warn!(id = lease.id(), %error, "could not expire an order");
            Err(error.into())
        }
    }
}
