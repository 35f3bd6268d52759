//! A shop that cancels unpaid orders and releases their stock, through any crash.
//!
//! `cargo run --release --example shop --features sqlite,admin` starts it. The orders table and the
//! queue cannot commit together, so:
//!
//! 1. The order's row is the truth. The queue only says when to look at it.
//! 2. Payment and expiry are conditional updates, so one of them wins, once (`orders.rs`).
//! 3. A scan at start-up adds again any pending order that the queue lacks (`timeouts.rs`).

mod orders;
mod routes;
mod timeouts;
mod view;

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use duewheel::tasks::Store;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tracing::{info, warn};

use orders::{Orders, Stock};
use timeouts::Timeouts;

/// How long requests may go on after the signal. A stalled client must not hold up the exit.
const REQUEST_GRACE: Duration = Duration::from_secs(2);

/// A shop that cancels orders which are not paid in time.
#[derive(Parser)]
struct Args {
    /// Where to serve HTTP; port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// The folder of the orders table, which instances may share
    #[arg(long, value_name = "DIR", default_value = "shop-data")]
    data: PathBuf,
    /// Where timeouts wait, such as redis://127.0.0.1 [default: sqlite:DIR/timeouts.db]
    #[arg(long, value_name = "URL")]
    queue: Option<String>,
    /// How many items a new shop has
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    stock: u32,
    /// How many times a new shop's coupon can be used
    #[arg(long, value_name = "N", default_value_t = 5_000)]
    coupons: u32,
}

impl Args {
    async fn open_store(&self) -> Result<Store> {
        if let Some(url) = &self.queue {
            return Store::open(url).await.context("cannot open --queue");
        }
        let file = self.data.join("timeouts.db");
        let path = file.to_str().context("--data must be UTF-8")?;
        let url = format!("sqlite:{}", utf8_percent_encode(path, NON_ALPHANUMERIC));
        let hint = "cannot open the queue's file (instances that share --data need --queue)";
        Store::open(&url).await.context(hint)
    }
}

/// Set by Ctrl-C or SIGTERM.
#[derive(Clone, Default)]
struct Stop(watch::Sender<bool>);

impl Stop {
    async fn wait(self) {
        let _ = self.0.subscribe().wait_for(|is_set| *is_set).await;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .init();
    let stop = Stop::default();
    let signal = stop.0.clone();
    ctrlc::set_handler(move || _ = signal.send_replace(true))?;

    let listener = (TcpListener::bind(&args.listen).await)
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let first_stock = Stock {
        stock: args.stock,
        coupons: args.coupons,
    };
    let orders = (Orders::open(args.data.clone(), first_stock).await)
        .with_context(|| format!("cannot keep orders in {}", args.data.display()))?;
    let store = args.open_store().await?;
    let timeouts = Timeouts::open(&store, orders.clone()).await?;
    println!(
        r#"Listening on http://{address}
Open that in a browser, or place an order that runs out of time:
  curl -w '\n' http://{address}/orders -H 'content-type: application/json' -d '{{"id": "A1", "timeout_ms": 3000, "coupon": "SAVE10"}}'
  curl -w '\n' http://{address}/stock
  sleep 4; curl -w '\n' http://{address}/stock"#,
        address = listener.local_addr()?,
    );

    let worker = tokio::spawn(timeouts.clone().run_until(stop.clone().wait()));
    let app = routes::router(orders, timeouts, stop.clone());
    #[cfg(feature = "admin")]
    let app = {
        use duewheel::admin::{Admin, Login};

        // A real service would read this from its configuration.
        let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let admin = Admin::new(store.clone(), Login::password(&password)?);
        let address = listener.local_addr()?;
        println!("The queue's dashboard is at http://admin:{password}@{address}/admin");
        app.nest_service("/admin", admin.allow_changes())
    };
    let server = axum::serve(listener, app).with_graceful_shutdown(stop.clone().wait());
    let server = tokio::spawn(server.into_future());

    stop.wait().await;
    info!("shutting down");
    let (served, _) = tokio::join!(timeout(REQUEST_GRACE, server), worker);
    store.close().await?;
    if served.is_err() {
        warn!("gave up on stalled requests");
        // No worse than a crash, which loses nothing. Returning would wait for a blocked query.
        std::process::exit(0)
    }
    info!("stopped");
    Ok(())
}
