//! An axum service that cancels orders which are not paid in time.
//!
//! `cargo run --release --example orders` starts it and prints the requests to try.

use std::collections::HashMap;
use std::error::Error;
use std::io::{IsTerminal, stderr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use duewheel::{Cancel, SharedDelayMap};
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::{net::TcpListener, time::timeout};
use tracing::{info, warn};

const DEFAULT_TIMEOUT_MS: u64 = 30 * 60 * 1000;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Cancels orders that are not paid in time.
#[derive(Parser)]
struct Args {
    /// Where to serve HTTP; port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
}

#[derive(Clone)]
struct Shop {
    unpaid: SharedDelayMap<String, ()>,
    /// Stands in for the database. Its lock is a handler's transaction.
    orders: Arc<Mutex<HashMap<String, Status>>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Pending,
    Paid,
    Cancelled,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)] // A misspelt timeout must not become the default.
struct NewOrder {
    id: String,
    timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extension {
    by_ms: u64,
}

#[derive(Serialize)]
struct Order {
    id: String,
    status: Status,
    remaining_ms: u64,
}

type Reply<T = Json<Order>> = Result<T, (StatusCode, &'static str)>;

const UNKNOWN: (StatusCode, &str) = (StatusCode::NOT_FOUND, "no order has this id");
const TOO_LATE: (StatusCode, &str) = (StatusCode::GONE, "the order's deadline has passed");

impl Shop {
    fn describe(&self, id: String, mut status: Status) -> Json<Order> {
        let remaining = self.unpaid.remaining(&id).unwrap_or_default();
        if status == Status::Pending && remaining.is_zero() {
            status = Status::Cancelled; // The deadline decides, even if the consumer is behind.
        }
        Json(Order {
            id,
            status,
            remaining_ms: remaining.as_millis().try_into().unwrap_or(u64::MAX),
        })
    }
}

async fn create(
    State(shop): State<Shop>,
    Json(new): Json<NewOrder>,
) -> Reply<(StatusCode, Json<Order>)> {
    // Clients drop "." and ".." from a URL's path, so such an order could never be paid.
    if matches!(new.id.as_str(), "" | "." | "..") || new.id.len() > 128 {
        let rule = "id must have 1 to 128 bytes and not be `.` or `..`";
        return Err((StatusCode::UNPROCESSABLE_ENTITY, rule));
    }
    let mut orders = shop.orders.lock().unwrap();
    if orders.contains_key(&new.id) {
        return Err((StatusCode::CONFLICT, "an order already has this id"));
    }
    let delay = Duration::from_millis(new.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
    if shop.unpaid.insert(new.id.clone(), (), delay).is_err() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "shutting down"));
    }
    orders.insert(new.id.clone(), Status::Pending);
    Ok((StatusCode::CREATED, shop.describe(new.id, Status::Pending)))
}

async fn pay(State(shop): State<Shop>, Path(id): Path<String>) -> Reply {
    let mut orders = shop.orders.lock().unwrap();
    let status = orders.get_mut(&id).ok_or(UNKNOWN)?;
    // This settles the race with the deadline: only `Cancelled` means the timer will not fire.
    match shop.unpaid.cancel(&id) {
        Cancel::Cancelled(()) => *status = Status::Paid,
        Cancel::NotFound if *status == Status::Paid => {} // A retry of a payment that succeeded.
        Cancel::NotFound | Cancel::TooLate => return Err(TOO_LATE),
    }
    Ok(shop.describe(id, *status))
}

async fn extend(
    State(shop): State<Shop>,
    Path(id): Path<String>,
    Json(extension): Json<Extension>,
) -> Reply {
    let orders = shop.orders.lock().unwrap();
    if *orders.get(&id).ok_or(UNKNOWN)? == Status::Paid {
        return Err((StatusCode::CONFLICT, "the order is already paid"));
    }
    let by = Duration::from_millis(extension.by_ms);
    if !shop.unpaid.postpone(&id, by) {
        return Err(TOO_LATE);
    }
    Ok(shop.describe(id, Status::Pending))
}

async fn show(State(shop): State<Shop>, Path(id): Path<String>) -> Reply {
    let orders = shop.orders.lock().unwrap();
    let status = *orders.get(&id).ok_or(UNKNOWN)?;
    Ok(shop.describe(id, status))
}

async fn cancel_unpaid(mut shop: Shop) {
    while let Some(due) = shop.unpaid.next().await {
        info!(id = due.key, "cancelled an unpaid order");
        shop.orders
            .lock()
            .unwrap()
            .insert(due.key, Status::Cancelled);
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Args { listen } = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .init();
    let (signal, mut signals) = mpsc::channel(1);
    ctrlc::set_handler(move || _ = signal.try_send(()))?; // SIGTERM too.
    let listener = TcpListener::bind(&listen)
        .await
        .map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    println!(
        r#"Listening on http://{address}
Order A1 is extended and paid; B2 runs out of time:
  curl -w '\n' http://{address}/orders {json} -d '{{"id": "A1"}}'
  curl -w '\n' http://{address}/orders/A1/extend {json} -d '{{"by_ms": 60000}}'
  curl -w '\n' http://{address}/orders/A1/pay -X POST
  curl -w '\n' http://{address}/orders {json} -d '{{"id": "B2", "timeout_ms": 500}}'
  sleep 1; curl -w '\n' http://{address}/orders/B2"#,
        address = listener.local_addr()?,
        json = "-H 'content-type: application/json'",
    );

    let shop = Shop {
        unpaid: SharedDelayMap::new(),
        orders: Arc::default(),
    };
    let consumer = tokio::spawn(cancel_unpaid(shop.clone()));
    let app = Router::new()
        .route("/orders", post(create))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/pay", post(pay))
        .route("/orders/{id}/extend", post(extend))
        .with_state(shop.clone());
    let (serving, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, app).with_graceful_shutdown(stopped.map(drop));
    let server = tokio::spawn(server.into_future());

    signals.recv().await;
    drop(serving);
    info!("shutting down");
    if timeout(SHUTDOWN_GRACE, server).await.is_err() {
        warn!("gave up on stalled connections");
    }
    shop.unpaid.close();
    consumer.await?;
    info!(unpaid = shop.unpaid.len(), "stopped");
    Ok(())
}
