//! One process of the service under test. It uses only duewheel's public API.
//!
//! SIGTERM shuts it down, and SIGUSR1 makes it drop its futures.

mod audit;
mod context;
mod handler;
mod producer;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, panic, process};

use duewheel::tasks::{Error, Options, Store, TaskQueue};
use duewheel_soak::LEASE_MS;
use duewheel_soak::ledger::Entry;
use duewheel_support::frozen_clock::unlink_shared_memory;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use context::Context;
use handler::Plan;

const SETTINGS_VARIABLE: &str = "DUEWHEEL_SOAK_INSTANCE";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub number: u64,
    pub role: Role,
    pub seed: u64,
    pub url: String,
    pub ledger: PathBuf,
    /// The instance creates it once it is ready for signals.
    pub ready_file: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Adds, changes and runs tasks.
    Serve,
    /// Runs the tasks that are left and records every task's state, before it heeds SIGTERM.
    Audit,
    /// Copies the store to this URL, and exits.
    Copy(String),
}

impl Settings {
    /// The environment variable that turns this program into an instance.
    pub fn variable(&self) -> (&'static str, String) {
        (SETTINGS_VARIABLE, serde_json::to_string(self).unwrap())
    }

    pub fn inherited() -> Option<Self> {
        Some(serde_json::from_str(&env::var(SETTINGS_VARIABLE).ok()?).unwrap())
    }
}

pub fn run(settings: Settings) -> ! {
    unlink_shared_memory(process::id().cast_signed());
    // A panic on any thread must fail the run, although the worker or tokio would catch it.
    panic::set_hook(Box::new(|panic| {
        eprintln!("an instance {panic}");
        process::exit(101);
    }));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(play_role(settings));
    process::exit(0);
}

async fn play_role(settings: Settings) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let drop_requests = signal(SignalKind::user_defined1()).unwrap();
    let (store, queue) = through_outage(async || open(&settings.url).await).await;
    let context = Arc::new(Context::new(&settings, queue));
    fs::write(&settings.ready_file, "").unwrap();

    if let Role::Copy(url) = &settings.role {
        through_outage(async || store.copy_to(&Store::open(url).await?).await).await;
        return;
    }
    let audit = async {
        if let Role::Audit = settings.role {
            audit::run(&context).await;
        }
    };
    let shutdown = async {
        tokio::join!(terminate.recv(), audit);
        context.ledger.write(Entry::Stopping {
            instance: settings.number,
        });
    };
    if let Role::Serve = settings.role {
        tokio::spawn(producer::run(context.clone(), context.new_rng()));
    }
    workers::run(&context, shutdown, drop_requests).await;
    match store.close().await {
        Err(error) if !error.is_unavailable() => panic!("could not close the store: {error}"),
        _ => {}
    }
}

async fn open(url: &str) -> Result<(Store, TaskQueue<Plan>), Error> {
    let options = Options::default()
        .lease(Duration::from_millis(LEASE_MS))
        .ordered_groups(true)
        .remember_done(Duration::MAX);
    let store = Store::open(url).await?;
    let queue = store.queue("soak", options).await?;
    Ok((store, queue))
}

/// Repeats a call for as long as the store is away. The supervising process limits the wait.
async fn through_outage<T>(call: impl AsyncFn() -> Result<T, Error>) -> T {
    loop {
        match call().await {
            Err(error) if error.is_unavailable() => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            result => return result.unwrap(),
        }
    }
}
