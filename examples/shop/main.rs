//! A shop that cancels unpaid orders and releases their stock, through any crash.
//!
//! `cargo run --release --example shop --features sqlite,admin` starts it. The orders and their
//! timeouts share one SQLite file, and commit together. Read `orders.rs` first.

mod database;
mod error;
mod orders;
mod routes;
mod upgrade;
mod view;

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use duewheel::tasks::{Options, Store};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tracing::{info, warn};

use database::Database;
use orders::{Orders, Stock};

/// How long an order's timeout is held up if an instance dies while handling it.
const LEASE: Duration = Duration::from_secs(5);
/// How long requests may go on after the signal. A stalled client must not hold up the exit.
const REQUEST_GRACE: Duration = Duration::from_secs(2);

/// A shop that cancels orders which are not paid in time.
#[derive(Parser)]
struct Args {
    /// Where to serve HTTP; port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// The folder of the database, which instances may share
    #[arg(long, value_name = "DIR", default_value = "shop-data")]
    data: PathBuf,
    /// How many items a new shop has
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    stock: u32,
    /// How many times a new shop's coupon can be used
    #[arg(long, value_name = "N", default_value_t = 5_000)]
    coupons: u32,
}

async fn open(args: &Args) -> Result<(Store, Orders)> {
    std::fs::create_dir_all(&args.data)?;
    let file = args.data.join("orders.db");
    let path = file.to_str().context("--data must be UTF-8")?;
    let url = format!("sqlite:{}", utf8_percent_encode(path, NON_ALPHANUMERIC));
    let store = Store::open(&url).await?;
    let options = Options::default().lease(LEASE);
    let orders = Orders {
        database: Database::open(&file)?,
        timeouts: store.queue("unpaid-orders", options).await?,
    };
    let (stock, coupons) = (args.stock, args.coupons);
    orders.set_up(Stock { stock, coupons }).await?;
    Ok((store, orders))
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
    let address = listener.local_addr()?;
    let (store, orders) = (open(&args).await)
        .with_context(|| format!("cannot keep orders in {}", args.data.display()))?;
    println!(
        r#"Listening on http://{address}
Open that in a browser, or place an order that runs out of time:
  curl -w '\n' http://{address}/orders -H 'content-type: application/json' -d '{{"id": "A1", "timeout_ms": 3000, "coupon": "SAVE10"}}'
  curl -w '\n' http://{address}/stock
  sleep 4; curl -w '\n' http://{address}/stock"#
    );

    let app = routes::router(orders.clone(), stop.clone());
    #[cfg(feature = "admin")]
    let app = {
        use duewheel::admin::{Admin, Login};

        // A real service would read this from its configuration.
        let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let admin = Admin::new(store.clone(), Login::password(&password)?);
        println!("The queue's dashboard is at http://admin:{password}@{address}/admin");
        println!("If a browser asks, the user is admin and the password is {password}");
        app.nest_service("/admin", admin.allow_changes())
    };
    #[cfg(not(feature = "admin"))]
    let app = {
        let hint = "For the dashboard, start the shop with --features sqlite,admin";
        app.route("/admin", axum::routing::get(hint))
    };
    let server = axum::serve(listener, app).with_graceful_shutdown(stop.clone().wait());
    let server = tokio::spawn(server.into_future());
    let worker = orders.timeouts.worker();
    let expire = move |lease| orders.clone().expire(lease);
    let worker = tokio::spawn(worker.run_until(stop.clone().wait(), expire));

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
