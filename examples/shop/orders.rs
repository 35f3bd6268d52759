//! Placing, paying, extending and expiring an order. Each is one transaction, which changes the
//! order's row and its timeout together, so no crash can leave the two at odds.
//!
//! The deadline is kept once, as the due time of the task that has the order's id.

use std::time::{Duration, SystemTime};

use duewheel::tasks::{Cancel, Lease, Task, TaskQueue};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;

use crate::database::Database;
use crate::error::{Error, Result};
use crate::upgrade;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS shop (stock INTEGER NOT NULL, coupons INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS orders (
        id TEXT PRIMARY KEY,
        status TEXT NOT NULL CHECK (status IN ('pending', 'paid', 'cancelled')),
        quantity INTEGER NOT NULL,
        coupon TEXT
    ) STRICT;
    CREATE INDEX IF NOT EXISTS pending ON orders (status) WHERE status = 'pending';
    CREATE TABLE IF NOT EXISTS requests (id TEXT, key TEXT, PRIMARY KEY (id, key)) STRICT;";

const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

#[derive(Serialize)]
pub struct Order {
    id: String,
    status: String,
    /// `None` if it is pending and an operator has cancelled its timeout.
    remaining_ms: Option<u64>,
    quantity: u32,
    coupon: Option<String>,
}

/// What no order holds or has bought.
#[derive(Serialize)]
pub struct Stock {
    pub stock: u32,
    pub coupons: u32,
}

/// Chosen by a client, so that it can repeat a request whose reply was lost.
pub struct RequestKey(pub Option<String>);

#[derive(Clone)]
pub struct Orders {
    pub database: Database,
    pub timeouts: TaskQueue<()>,
}

impl Orders {
    pub async fn set_up(&self, first: Stock) -> Result<()> {
        self.write(move |tx, timeouts| {
            upgrade::from_0_2(tx, timeouts)?;
            tx.execute_batch(SCHEMA)?;
            let fill = "INSERT INTO shop SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM shop)";
            tx.execute(fill, [first.stock, first.coupons])?;
            Ok(())
        })
        .await
    }

    pub async fn place(
        &self,
        id: String,
        timeout: Duration,
        quantity: u32,
        coupon: Option<String>,
        key: RequestKey,
    ) -> Result<()> {
        check_timeout(timeout)?;
        self.write(move |tx, timeouts| {
            if key.was_used(tx, &id)? {
                return Ok(());
            }
            let insert = "INSERT INTO orders VALUES (?, 'pending', ?, ?) ON CONFLICT DO NOTHING";
            if tx.execute(insert, params![id, quantity, coupon])? == 0 {
                return Err(Error::Conflict("an order already has this id"));
            }
            let left = Stock::read(tx)?;
            if left.stock < quantity {
                return Err(Error::Conflict("not enough stock left"));
            }
            if coupon.is_some() && left.coupons == 0 {
                return Err(Error::Conflict("not enough coupons left"));
            }
            let hold = "UPDATE shop SET stock = stock - ?, coupons = coupons - ?";
            tx.execute(hold, params![quantity, coupon.is_some()])?;
            timeouts.blocking_add_in(tx, Task::new(id, ()).after(timeout))?;
            Ok(())
        })
        .await
    }

    /// Paying again succeeds, since the first reply may have been lost.
    pub async fn pay(&self, id: String) -> Result<()> {
        self.write(move |tx, timeouts| {
            // A task is cancelled or delivered, never both. That settles a race with the deadline.
            if Order::read(tx, &id)?.status == "cancelled"
                || timeouts.blocking_cancel_in(tx, &id)? == Cancel::TooLate
            {
                return Err(Error::TooLate);
            }
            tx.execute("UPDATE orders SET status = 'paid' WHERE id = ?", [id])?;
            Ok(())
        })
        .await
    }

    pub async fn extend(&self, id: String, by: Duration, key: RequestKey) -> Result<()> {
        let remaining_ms = self.find(id.clone()).await?.remaining_ms;
        self.write(move |tx, timeouts| {
            if key.was_used(tx, &id)? {
                return Ok(());
            }
            match (&*Order::read(tx, &id)?.status, remaining_ms) {
                ("paid", _) => return Err(Error::Conflict("the order is already paid")),
                ("cancelled", _) | (_, Some(0)) => return Err(Error::TooLate),
                (_, None) => return Err(Error::Conflict("the order has no deadline")),
                (_, Some(ms)) => check_timeout(by.saturating_add(Duration::from_millis(ms)))?,
            }
            let is_postponed = timeouts.blocking_postpone_in(tx, &id, by)?;
            is_postponed.then_some(()).ok_or(Error::TooLate)
        })
        .await
    }

    /// The worker's handler. It commits with the ack, so it needs no guard against running twice.
    pub async fn expire(self, lease: Lease<()>) -> Result<()> {
        let id = lease.id().to_owned();
        self.write(move |tx, _| {
            let order = Order::read(tx, lease.id())?;
            let cancel = "UPDATE orders SET status = 'cancelled' WHERE id = ?";
            tx.execute(cancel, [order.id])?;
            let release = "UPDATE shop SET stock = stock + ?, coupons = coupons + ?";
            tx.execute(release, params![order.quantity, order.coupon.is_some()])?;
            Ok(lease.blocking_ack_in(tx)?)
        })
        .await?;
        tracing::info!(id, "cancelled an unpaid order");
        Ok(())
    }

    pub async fn find(&self, id: String) -> Result<Order> {
        let order = self.database.read(move |tx| Order::read(tx, &id)).await?;
        self.with_time_left(order).await
    }

    pub async fn with_time_left(&self, mut order: Order) -> Result<Order> {
        if order.status != "pending" {
            return Ok(order);
        }
        let Some(task) = self.timeouts.status(&order.id).await? else {
            // It may have been paid since its row was read.
            return (self.database.read(move |tx| Order::read(tx, &order.id))).await;
        };
        order.remaining_ms = Some(match task.due.duration_since(SystemTime::now()) {
            // After an attempt, the due time is that of a retry.
            Ok(left) if task.attempts == 0 => left.as_millis() as u64,
            _ => 0,
        });
        Ok(order)
    }

    async fn write(
        &self,
        work: impl FnOnce(&Connection, &TaskQueue<()>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let timeouts = self.timeouts.clone();
        self.database.write(move |tx| work(tx, &timeouts)).await
    }
}

fn check_timeout(timeout: Duration) -> Result<()> {
    let too_far = Error::Invalid("a deadline can be at most 10 years away");
    (timeout <= LONGEST_TIMEOUT).then_some(()).ok_or(too_far)
}

impl Order {
    fn read(tx: &Connection, id: &str) -> Result<Self> {
        let order = tx.query_row("SELECT * FROM orders WHERE id = ?", [id], Self::from_row);
        order.optional()?.ok_or(Error::Unknown)
    }

    pub fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let status: String = row.get("status")?;
        Ok(Self {
            id: row.get("id")?,
            remaining_ms: (status != "pending").then_some(0),
            status,
            quantity: row.get("quantity")?,
            coupon: row.get("coupon")?,
        })
    }
}

impl Stock {
    pub fn read(tx: &Connection) -> Result<Self> {
        let query = "SELECT stock, coupons FROM shop";
        let (stock, coupons) = tx.query_row(query, [], |row| row.try_into())?;
        Ok(Self { stock, coupons })
    }
}

impl RequestKey {
    /// Also records it, which a refusal rolls back.
    fn was_used(&self, tx: &Connection, id: &str) -> Result<bool> {
        let Some(key) = &self.0 else { return Ok(false) };
        Ok(tx.execute("INSERT OR IGNORE INTO requests VALUES (?, ?)", [id, key])? == 0)
    }
}
