//! What a page shows. However many pages are open, they share one query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use rusqlite::Connection;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::orders::{Order, Orders, Stock};

/// How long one query's result is used, so also the least time between two queries.
const MAX_AGE: Duration = Duration::from_millis(100);

const NEWEST: &str = "SELECT * FROM orders ORDER BY rowid DESC LIMIT 50";
const OLDER_PENDING: &str = "
    SELECT * FROM orders WHERE status = 'pending'
    AND rowid <= (SELECT rowid FROM orders ORDER BY rowid DESC LIMIT 1 OFFSET 50)
    ORDER BY rowid LIMIT 50";

#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    left: Stock,
    /// The newest first.
    orders: Vec<Order>,
    /// Pending orders that are too old for `orders`, the oldest first.
    older_pending: Vec<Order>,
}

impl View {
    async fn read(shop: &Orders) -> Result<Self> {
        let rows = |tx: &Connection| {
            Ok((
                Stock::read(tx)?,
                select(tx, NEWEST)?,
                select(tx, OLDER_PENDING)?,
            ))
        };
        let (left, newest, older) = shop.database.read(rows).await?;
        let timed = |orders: Vec<Order>| {
            try_join_all(orders.into_iter().map(|order| shop.with_time_left(order)))
        };
        Ok(Self {
            left,
            orders: timed(newest).await?,
            older_pending: timed(older).await?,
        })
    }
}

fn select(tx: &Connection, query: &str) -> rusqlite::Result<Vec<Order>> {
    tx.prepare(query)?.query_map([], Order::from_row)?.collect()
}

#[derive(Clone)]
pub struct SharedView {
    orders: Orders,
    latest: Arc<Mutex<Option<Cached>>>,
}

struct Cached {
    json: String,
    read_at: Instant,
}

impl SharedView {
    pub fn new(orders: Orders) -> Self {
        let latest = Arc::default();
        Self { orders, latest }
    }

    /// Includes every change that was made at least `MAX_AGE` before the call.
    pub async fn json(&self) -> Result<String> {
        // Taken before the lock, so that callers who wait for a slow query all use its result.
        let asked_at = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some(cached) = &*latest
            && asked_at < cached.read_at + MAX_AGE
        {
            return Ok(cached.json.clone());
        }
        let read_at = Instant::now();
        let view = View::read(&self.orders).await?;
        let json = serde_json::to_string(&view).expect("it is plain data");
        Ok(latest.insert(Cached { json, read_at }).json.clone())
    }
}
