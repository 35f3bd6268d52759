//! What a page shows. However many pages are open, they share one query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::orders::{Orders, Result};

/// How long one query's result is used, so also the least time between two queries.
pub const MAX_AGE: Duration = Duration::from_millis(100);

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
        let overview = self.orders.overview().await?;
        let json = serde_json::to_string(&overview).expect("it is plain data");
        Ok(latest.insert(Cached { json, read_at }).json.clone())
    }
}
