//! Sends reminders for unpaid orders, then cancels them and releases their stock, on any number of instances.
//!
//! `cargo run --example orders_postgres --features with-sqlx-0_9 -- postgres://USER@HOST/DATABASE`
//!
//! Each change to an order commits together with the change to its tasks. So no crash can separate
//! them, there is nothing to repair at start-up, and stock is released exactly once.
//!
//! Every transaction locks the order first, then its tasks, then the stock. So none can deadlock.

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use duewheel::tasks::{Cancel, Lease, Options, Store, Task, TaskQueue};
use serde::Deserialize;
use sqlx::{PgPool, query, query_scalar};

/// A service whose orders and timeouts are in one PostgreSQL database.
#[derive(Parser)]
struct Arguments {
    /// The database, as postgres://USER:PASSWORD@HOST/DATABASE. It gains the schemas duewheel and
    /// example_shop.
    url: String,
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

/// One transaction. The lock makes instances that start together take turns.
const TABLES: &str = "select pg_advisory_xact_lock(hashtext('example_shop'));
    create schema if not exists example_shop;
    create table if not exists example_shop.orders (id text primary key, items int, status text);
    create table if not exists example_shop.outbox (order_id text, message text);
    create table if not exists example_shop.stock as select 10000 as available";
/// Takes items if `$1` is positive, and gives them back if it is negative.
const TAKE_STOCK: &str =
    "update example_shop.stock set available = available - $1 where available >= $1";
const SET_STATUS: &str = "update example_shop.orders set status = $2 where id = $1";
const LOCK_ORDER: &str = "select status from example_shop.orders where id = $1 for update";

#[derive(Clone)]
struct Shop {
    pool: PgPool,
    /// A task's id is its order's, and its payload is the number of items that the order holds.
    unpaid: TaskQueue<i32>,
    /// Under the same ids, and due when half of the time to pay has passed.
    reminders: TaskQueue<()>,
}

#[derive(Deserialize)]
struct NewOrder {
    id: String,
    items: std::num::NonZeroU16,
    timeout_ms: Option<u32>,
}

type Reply = Result<(StatusCode, &'static str), Failure>;

/// The order, its stock and its tasks commit together. Returning early rolls all of them back.
async fn place(State(shop): State<Shop>, Json(order): Json<NewOrder>) -> Reply {
    let items = i32::from(order.items.get());
    let time_to_pay = Duration::from_millis(order.timeout_ms.unwrap_or(30 * 60 * 1000).into());
    let timeout = Task::new(&order.id, items).after(time_to_pay);
    let reminder = Task::new(&order.id, ()).after(time_to_pay / 2);

    let mut tx = shop.pool.begin().await?;
    let sql = "insert into example_shop.orders values ($1, $2, 'pending') on conflict do nothing";
    let insert = query(sql).bind(&order.id).bind(items);
    if insert.execute(&mut *tx).await?.rows_affected() == 0 {
        return Ok((StatusCode::CONFLICT, "this id is taken\n"));
    }
    shop.unpaid.add_in(&mut tx, timeout).await?;
    shop.reminders.add_in(&mut tx, reminder).await?;
    let take = query(TAKE_STOCK).bind(items);
    if take.execute(&mut *tx).await?.rows_affected() == 0 {
        return Ok((StatusCode::UNPROCESSABLE_ENTITY, "not enough stock\n"));
    }
    tx.commit().await?;
    Ok((StatusCode::CREATED, "placed\n"))
}

/// The payment counts only if it cancels the timeout, so an order is never both paid and expired.
async fn pay(State(shop): State<Shop>, Path(id): Path<String>) -> Reply {
    let mut tx = shop.pool.begin().await?;
    let status = query_scalar::<_, String>(LOCK_ORDER).bind(&id);
    let Some(status) = status.fetch_optional(&mut *tx).await? else {
        return Ok((StatusCode::NOT_FOUND, "no such order\n"));
    };
    if status != "paid" {
        let Cancel::Cancelled(_) = shop.unpaid.cancel_in(&mut tx, &id).await? else {
            return Ok((StatusCode::GONE, "the time to pay has run out\n"));
        };
        // Not `cancel_in`, which is too late for a reminder that is due or running.
        shop.reminders.remove_in(&mut tx, &id).await?;
        let update = query(SET_STATUS).bind(&id).bind("paid");
        update.execute(&mut *tx).await?;
    }
    tx.commit().await?;
    Ok((StatusCode::OK, "paid\n"))
}

/// If a payment or the expiry has removed this task meanwhile, `ack_in` fails and nothing is sent.
async fn remind(shop: Shop, lease: Lease<()>) -> anyhow::Result<()> {
    let mut tx = shop.pool.begin().await?;
    query(LOCK_ORDER).bind(lease.id()).execute(&mut *tx).await?;
    lease.ack_in(&mut tx).await?;
    let send = query("insert into example_shop.outbox values ($1, 'Please pay for your order.')");
    send.bind(lease.id()).execute(&mut *tx).await?;
    tx.commit().await?;
    tracing::info!(id = lease.id(), "sent a reminder");
    Ok(())
}

/// Releasing stock twice would be wrong. It cannot happen, since it commits with the acknowledgement.
async fn expire(shop: Shop, lease: Lease<i32>) -> anyhow::Result<()> {
    let mut tx = shop.pool.begin().await?;
    query(LOCK_ORDER).bind(lease.id()).execute(&mut *tx).await?;
    lease.ack_in(&mut tx).await?;
    shop.reminders.remove_in(&mut tx, lease.id()).await?;
    let update = query(SET_STATUS).bind(lease.id()).bind("cancelled");
    update.execute(&mut *tx).await?;
    let release = query(TAKE_STOCK).bind(-lease.payload());
    release.execute(&mut *tx).await?;
    tx.commit().await?;
    tracing::info!(id = lease.id(), "cancelled an unpaid order");
    Ok(())
}

async fn stock(State(shop): State<Shop>) -> Result<Json<i32>, Failure> {
    let available = query_scalar("select available from example_shop.stock");
    Ok(Json(available.fetch_one(&shop.pool).await?))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { url, listen } = Arguments::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.init();

    let store = Store::open(&url).await?;
    // The tasks of an instance that dies wait for one lease.
    let options = Options::default().lease(Duration::from_secs(5));
    let unpaid = store.queue("unpaid-orders", options.clone()).await?;
    let reminders = store.queue("reminders", options).await?;
    let pool = PgPool::connect(&url).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    let shop = Shop {
        pool,
        unpaid,
        reminders,
    };

    let (stop, stopping) = tokio::sync::watch::channel(());
    ctrlc::set_handler(move || stop.send_replace(()))?;
    let stop_requested = || {
        let mut stopping = stopping.clone();
        async move { stopping.changed().await.unwrap_or_default() }
    };
    // Each handler takes one of the pool's ten connections.
    let expiries = (shop.unpaid.worker().concurrency(4)).run_until(stop_requested(), {
        let shop = shop.clone();
        move |lease| expire(shop.clone(), lease)
    });
    let reminders = (shop.reminders.worker().concurrency(2)).run_until(stop_requested(), {
        let shop = shop.clone();
        move |lease| remind(shop.clone(), lease)
    });
    let routes = Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}/pay", post(pay))
        .route("/stock", get(stock))
        .with_state(shop.clone());

    let listener = tokio::net::TcpListener::bind(listen).await?;
    let site = format!("http://{}", listener.local_addr()?);
    println!("Listening on {site}");
    let order = r#"'{"id": "A1", "items": 2, "timeout_ms": 20000}'"#;
    println!("  curl {site}/orders -H content-type:application/json -d {order}");
    println!("  curl {site}/orders/A1/pay -X POST\n  curl {site}/stock");
    let server = axum::serve(listener, routes).with_graceful_shutdown(stop_requested());
    tokio::join!(server.into_future(), expiries, reminders).0?;
    store.close().await?;
    tracing::info!("stopped");
    Ok(())
}

/// After a 503 the request may or may not have committed. Both requests are safe to repeat.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_bad_input = match (self.0.downcast_ref(), self.0.downcast_ref()) {
            (Some(error), _) => duewheel::tasks::Error::is_invalid_input(error),
            // A NUL in an id, which `text` cannot hold.
            (_, Some(sqlx::Error::Database(error))) => error.code().as_deref() == Some("22021"),
            _ => false,
        };
        if is_bad_input {
            return (StatusCode::BAD_REQUEST, format!("{}\n", self.0)).into_response();
        }
        tracing::warn!(error = %self.0, "request failed");
        (StatusCode::SERVICE_UNAVAILABLE, "try again\n").into_response()
    }
}
