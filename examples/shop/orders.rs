//! The orders table, which is the truth. Each function is one transaction.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use serde::Serialize;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS shop (
        name TEXT NOT NULL, stock INTEGER NOT NULL, coupons INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE IF NOT EXISTS orders (
        id TEXT PRIMARY KEY,
        status TEXT NOT NULL CHECK (status IN ('pending', 'paid', 'cancelled')),
        deadline_us INTEGER NOT NULL,
        quantity INTEGER NOT NULL,
        coupon TEXT
    ) STRICT;
    CREATE INDEX IF NOT EXISTS pending ON orders (id) WHERE status = 'pending';
    CREATE INDEX IF NOT EXISTS deadlines ON orders (deadline_us) WHERE status = 'pending';";

const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

#[derive(Serialize)]
pub struct Order {
    pub id: String,
    status: String,
    remaining_ms: i64,
    quantity: u32,
    coupon: Option<String>,
    #[serde(skip)]
    pub deadline: SystemTime,
}

/// What no order holds or has bought.
#[derive(Serialize)]
pub struct Stock {
    pub stock: u32,
    pub coupons: u32,
}

/// What a page shows, all as it was at one moment.
#[derive(Serialize)]
pub struct Overview {
    #[serde(flatten)]
    left: Stock,
    /// The newest first.
    orders: Vec<Order>,
    /// Pending orders that are too old for `orders`, the most urgent first.
    older_pending: Vec<Order>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("no order has this id")]
    Unknown,
    #[error("an order already has this id")]
    Repeated,
    #[error("the order is already paid")]
    Paid,
    #[error("the order's deadline has passed")]
    TooLate,
    #[error("a deadline can be at most 10 years away")]
    TooFar,
    #[error("not enough {0} left")]
    Lacking(&'static str),
    #[error("the orders table failed: {0}")]
    Database(#[from] rusqlite::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Orders {
    /// Random, so that shops can share a Redis.
    pub shop_name: Arc<str>,
    /// Rings after this process has changed the table.
    pub changes: watch::Sender<()>,
    connection: Arc<Mutex<Connection>>,
}

impl Orders {
    pub async fn open(folder: PathBuf, first_stock: Stock) -> anyhow::Result<Self> {
        let (connection, name) = spawn_blocking(move || set_up(&folder, &first_stock)).await??;
        Ok(Self {
            shop_name: name.into(),
            changes: watch::Sender::new(()),
            connection: Arc::new(Mutex::new(connection)),
        })
    }

    pub async fn place(
        &self,
        id: String,
        timeout: Duration,
        quantity: u32,
        coupon: Option<String>,
    ) -> Result<Order> {
        self.write(move |table| {
            let deadline_us = table.now_us + micros(timeout)?;
            if table.find(&id)?.is_some() {
                return Err(Error::Repeated);
            }
            while let Some(what) = table.lack(quantity, coupon.is_some())? {
                // The worker may be behind, or cut off from its queue.
                let overdue = table.first_overdue()?.ok_or(Error::Lacking(what))?;
                table.settled(&overdue.id)?;
            }
            table.sql.execute(
                "UPDATE shop SET stock = stock - ?, coupons = coupons - ?",
                params![quantity, coupon.is_some()],
            )?;
            table.sql.execute(
                "INSERT INTO orders VALUES (?, 'pending', ?, ?, ?)",
                params![id, deadline_us, quantity, coupon],
            )?;
            table.settled(&id)
        })
        .await
    }

    /// Paying again succeeds, since the first reply may have been lost.
    pub async fn pay(&self, id: String) -> Result<Order> {
        self.write(move |table| {
            table.sql.execute(
                "UPDATE orders SET status = 'paid'
                 WHERE id = ? AND status = 'pending' AND deadline_us > ?",
                params![id, table.now_us],
            )?;
            let order = table.settled(&id)?;
            match &*order.status {
                "paid" => Ok(order),
                _ => Err(Error::TooLate),
            }
        })
        .await
    }

    /// The queue need not be told: when the old deadline comes, the worker finds the new one.
    pub async fn extend(&self, id: String, by: Duration) -> Result<Order> {
        self.write(move |table| {
            let order = table.settled(&id)?;
            match &*order.status {
                "paid" => return Err(Error::Paid),
                "cancelled" => return Err(Error::TooLate),
                _ => micros(by.saturating_add(order.remaining()))?,
            };
            table.sql.execute(
                "UPDATE orders SET deadline_us = deadline_us + ? WHERE id = ?",
                params![micros(by)?, id],
            )?;
            table.settled(&id)
        })
        .await
    }

    /// Cancels the order if it is pending and overdue, and returns it either way.
    pub async fn expire_if_due(&self, id: String) -> Result<Order> {
        self.write(move |table| table.settled(&id)).await
    }

    pub async fn stock(&self) -> Result<Stock> {
        self.read(|table| table.stock()).await
    }

    pub async fn overview(&self) -> Result<Overview> {
        let newest = "ORDER BY rowid DESC LIMIT 50";
        let older = "INDEXED BY deadlines WHERE status = 'pending'
            AND rowid <= (SELECT rowid FROM orders ORDER BY rowid DESC LIMIT 1 OFFSET 50)
            ORDER BY deadline_us LIMIT 50";
        self.read(move |table| {
            Ok(Overview {
                left: table.stock()?,
                orders: table.select(newest, [])?,
                older_pending: table.select(older, [])?,
            })
        })
        .await
    }

    /// A page of the pending orders, by id.
    pub async fn pending_after(&self, id: String) -> Result<Vec<Order>> {
        let page = "WHERE status = 'pending' AND id > ? ORDER BY id LIMIT 500";
        self.read(move |table| table.select(page, [id])).await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Table) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Table) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work).await
    }

    /// A refusal commits too, since it may have found an order overdue and cancelled it.
    async fn transact<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Table) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut connection = self.connection.clone().lock_owned().await;
        let changes = self.changes.clone();
        let transacting = spawn_blocking(move || {
            let changes_before = connection.total_changes();
            let sql = connection.transaction_with_behavior(behavior)?;
            // A writer reads this under the lock, so that every instance agrees on what came first.
            let now_us = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
            let outcome = work(&Table { sql: &sql, now_us });
            if matches!(outcome, Err(Error::Database(_))) {
                return outcome;
            }
            sql.commit()?;
            if connection.total_changes() != changes_before {
                changes.send_replace(());
            }
            outcome
        });
        transacting.await.expect("a transaction does not panic")
    }
}

impl Order {
    pub fn is_pending(&self) -> bool {
        self.status == "pending"
    }

    pub fn remaining(&self) -> Duration {
        (self.deadline.duration_since(SystemTime::now())).unwrap_or_default()
    }
}

fn set_up(folder: &Path, first_stock: &Stock) -> anyhow::Result<(Connection, String)> {
    fs::create_dir_all(folder)?;
    // SQLite does not wait for another process that is switching the file to WAL.
    let turn = File::create(folder.join("setup.lock"))?;
    turn.lock()?;
    let connection = Connection::open(folder.join("orders.db"))?;
    connection.busy_timeout(Duration::from_secs(30))?;
    connection.execute_batch(SCHEMA)?;
    connection.execute(
        "INSERT INTO shop SELECT hex(randomblob(8)), ?, ? WHERE NOT EXISTS (SELECT 1 FROM shop)",
        [first_stock.stock, first_stock.coupons],
    )?;
    let name = connection.query_row("SELECT name FROM shop", [], |row| row.get(0))?;
    Ok((connection, name))
}

fn micros(timeout: Duration) -> Result<i64> {
    match timeout <= LONGEST_TIMEOUT {
        true => Ok(timeout.as_micros() as i64),
        false => Err(Error::TooFar),
    }
}

/// The tables during one transaction.
struct Table<'a> {
    sql: &'a Connection,
    now_us: i64,
}

impl Table<'_> {
    /// The order, cancelled first if it is overdue, so that a late worker changes no outcome.
    fn settled(&self, id: &str) -> Result<Order> {
        let cancelled = self.sql.execute(
            "UPDATE orders SET status = 'cancelled'
             WHERE id = ? AND status = 'pending' AND deadline_us <= ?",
            params![id, self.now_us],
        )?;
        let order = self.find(id)?.ok_or(Error::Unknown)?;
        // Only one transaction can have changed the row, so only one releases what it held.
        if cancelled == 1 {
            self.sql.execute(
                "UPDATE shop SET stock = stock + ?, coupons = coupons + ?",
                params![order.quantity, order.coupon.is_some()],
            )?;
            tracing::info!(id, "cancelled an unpaid order");
        }
        Ok(order)
    }

    /// `INDEXED BY` makes it an error, and not a scan of every order, if the index cannot be used.
    fn first_overdue(&self) -> Result<Option<Order>> {
        let overdue = "INDEXED BY deadlines WHERE status = 'pending' AND deadline_us <= ? LIMIT 1";
        Ok(self.select(overdue, [self.now_us])?.pop())
    }

    /// What there is too little of for such an order.
    fn lack(&self, quantity: u32, has_coupon: bool) -> Result<Option<&'static str>> {
        let left = self.stock()?;
        let stock = (left.stock < quantity).then_some("stock");
        Ok(stock.or((has_coupon && left.coupons == 0).then_some("coupons")))
    }

    fn find(&self, id: &str) -> Result<Option<Order>> {
        let query = "SELECT * FROM orders WHERE id = ?";
        Ok((self.sql.query_row(query, [id], |row| self.order(row))).optional()?)
    }

    fn select(&self, clauses: &'static str, values: impl rusqlite::Params) -> Result<Vec<Order>> {
        let mut query = (self.sql).prepare(&format!("SELECT * FROM orders {clauses}"))?;
        let orders = query.query_map(values, |row| self.order(row))?;
        Ok(orders.collect::<rusqlite::Result<_>>()?)
    }

    fn order(&self, row: &Row) -> rusqlite::Result<Order> {
        let (status, deadline_us): (String, i64) = (row.get("status")?, row.get("deadline_us")?);
        Ok(Order {
            id: row.get("id")?,
            remaining_ms: match &*status {
                "pending" => (deadline_us - self.now_us).max(0) / 1000,
                _ => 0,
            },
            status,
            quantity: row.get("quantity")?,
            coupon: row.get("coupon")?,
            deadline: UNIX_EPOCH + Duration::from_micros(deadline_us as u64),
        })
    }

    fn stock(&self) -> Result<Stock> {
        let query = "SELECT stock, coupons FROM shop";
        let (stock, coupons) = self.sql.query_row(query, [], |row| row.try_into())?;
        Ok(Stock { stock, coupons })
    }
}
