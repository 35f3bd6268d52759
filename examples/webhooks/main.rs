//! Tells many merchants about their payments, from one queue. Each merchant is a group, so it hears of
//! them in order and within its rate, and one that is slow or down does not hold up the others. A failure is
//! tried again after 15 s, 15 s, 30 s, 3 min and 10 min, and then every half hour for a day.
//!
//! `cargo run --example webhooks --features sqlite -- --speed 15` starts it, with merchants on this
//! machine that fail in the way that each payment asks for (`merchants.rs`).

mod merchants;

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::{Parser, value_parser};
use duewheel::tasks::{self, Lease, Monitor, Options, Store, Task, TaskQueue};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify};
use tracing::info;

use merchants::{Behavior, Merchants};

const RETRY_SECONDS: [u64; 6] = [15, 15, 30, 3 * 60, 10 * 60, 30 * 60];

/// Sends payment notifications to merchants that are not always well.
#[derive(Parser)]
struct Args {
    /// Where to serve HTTP; port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// Where notifications wait
    #[arg(long, value_name = "URL", default_value = "sqlite:webhooks.db")]
    store: String,
    /// Divides the waits between attempts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    speed: u32,
    /// How long a merchant has to answer
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    timeout: u64,
    /// How many merchants are called at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How many requests each merchant takes in a second, from all instances together
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=10_000))]
    rate: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Payment {
    id: String,
    merchant: String,
    behavior: Behavior,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .init();
    let stop = Arc::new(Notify::new());
    let signal = stop.clone();
    ctrlc::set_handler(move || signal.notify_one())?; // Ctrl-C or SIGTERM.

    let store = (Store::open(&args.store).await).context("cannot open --store")?;
    // A group runs one task at a time by default. Being ordered, it also waits for that task's retries.
    let options = Options::default()
        .ordered_groups(true)
        .group_rate_limit(args.rate, Duration::from_secs(1));
    let queue: TaskQueue<Payment> = store.queue("webhooks", options).await?;
    let worker = queue
        .worker()
        .concurrency(args.concurrency.into())
        .retry_delays(RETRY_SECONDS.map(|wait| Duration::from_secs(wait) / args.speed));

    let merchants = Merchants::start(Duration::from_secs(args.timeout)).await?;
    let app = Router::new()
        .route("/payments", post(add))
        .route("/payments/{id}", get(show))
        .with_state(queue)
        .route("/health", get(health).with_state(worker.monitor()));
    let listener = (TcpListener::bind(&args.listen).await)
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    println!(
        r#"Listening on http://{address}
Report a payment, for a merchant that is "healthy", "flaky", "down", "gone" or "hanging":
  curl -w '\n' http://{address}/payments -H 'content-type: application/json' -d '{{"id": "P1", "merchant": "M1", "behavior": "flaky"}}'
  curl -w '\n' http://{address}/payments/P1
  curl -w '\n' http://{address}/health"#,
        address = listener.local_addr()?,
    );
    tokio::spawn(axum::serve(listener, app).into_future());

    let handler = move |lease| deliver(merchants.clone(), lease);
    worker.run_until(stop.notified(), handler).await;
    store.close().await?;
    info!("stopped");
    Ok(())
}

/// The worker marks the task done after `Ok`. After `Err` it keeps the error and tries again.
async fn deliver(merchants: Merchants, lease: Lease<Payment>) -> Result<()> {
    match merchants.notify(lease.payload()).await? {
        status if status.is_success() => info!("delivered"),
        StatusCode::GONE => lease.bury("the merchant answered 410 Gone").await?,
        status => bail!("the merchant answered {status}"),
    }
    Ok(())
}

type Queue = State<TaskQueue<Payment>>;
type Refusal = (StatusCode, String);

/// A payment that is reported twice is sent once, because the queue knows its id.
async fn add(State(queue): Queue, Json(payment): Json<Payment>) -> Result<StatusCode, Refusal> {
    let merchant = payment.merchant.clone();
    let task = Task::new(payment.id.clone(), payment).group(merchant);
    queue.add(task).await.map_err(refusal)?;
    Ok(StatusCode::ACCEPTED)
}

async fn show(State(queue): Queue, Path(id): Path<String>) -> Result<Json<Value>, Refusal> {
    let task = queue.status(&id).await.map_err(refusal)?;
    let task = task.ok_or((StatusCode::NOT_FOUND, "no payment has this id".into()))?;
    Ok(Json(json!({
        "state": format!("{:?}", task.state).to_lowercase(),
        "attempts": task.attempts,
        "last_error": task.last_error,
    })))
}

async fn health(State(monitor): State<Monitor>) -> (StatusCode, Json<Value>) {
    let status = match monitor.is_healthy() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let report = json!({
        "running": monitor.running(),
        "longest_running_ms": monitor.longest_running().map(|time| time.as_millis()),
        "store_error": monitor.last_error().map(|error| error.to_string()),
    });
    (status, Json(report))
}

fn refusal(error: tasks::Error) -> Refusal {
    match error.is_invalid_input() {
        true => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        false => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}
