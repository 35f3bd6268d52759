//! The process that takes orders and times them out, in one of the ways.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use duewheel::SharedDelayMap;
use duewheel::rabbitmq::RabbitQueue;
use duewheel_support::bench::flight::in_flight;
use duewheel_support::bench::stats::percentile;
use fastrand::Rng;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::queues::Tasks;
use super::scan::Scan;
use crate::process::cpu_time;

const GAP: Duration = Duration::from_millis(5);
const TIMEOUT_MICROS: Range<u64> = 2_000_000..4_000_000;
/// An order with an even id is paid this many orders later, which is a second.
const PAYMENT_LAG: u64 = 200;
const WHILE_IDLE: Range<u64> = 1_000_000..1_001_000;
pub const AT_THE_CRASH: u64 = 1_000;
const CRASH_IDS: Range<u64> = 2_000_000..2_000_000 + AT_THE_CRASH;
/// After this long with no expiry, the rest are lost.
const SILENCE: Duration = Duration::from_secs(15);

/// A way to time out orders.
pub trait Way {
    async fn place(&self, id: u64, deadline: SystemTime) -> Result<()>;

    async fn pay(&self, id: u64) -> Result<()>;

    /// Each order's id, and when the service learnt that it was due.
    fn expiries(&self) -> impl Stream<Item = Result<(u64, SystemTime)>>;

    /// How often it has asked its store, if it has a way to ask.
    fn queries(&self) -> Result<Option<u64>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// Scan every second, no index
    Scan,
    /// Scan every second, indexed
    IndexedScan,
    /// Scan every 100 ms, indexed
    FrequentScan,
    /// PostgreSQL table: `postgres://`
    Postgres,
    /// Redis sorted set: `redis://`
    Redis,
    /// Dead-letter queues: `RabbitQueue`
    Rabbitmq,
    /// In-memory wheel: `SharedDelayMap`
    Wheel,
    /// SQLite table: `sqlite:`
    Sqlite,
}

#[derive(clap::Args)]
pub struct Service {
    kind: Kind,
    /// A file or a URL.
    place: String,
    /// The process group of the server.
    server: i32,
    #[arg(long)]
    quick: bool,
    /// Prints how many orders the last run lost.
    #[arg(long)]
    recover: bool,
}

impl Service {
    pub async fn run(&self) -> Result<()> {
        let scan = |millis| Scan::open(&self.place, Duration::from_millis(millis));
        match self.kind {
            Kind::Scan | Kind::IndexedScan => self.serve(scan(1_000)?).await,
            Kind::FrequentScan => self.serve(scan(100)?).await,
            Kind::Postgres | Kind::Redis | Kind::Sqlite => {
                self.serve(Tasks::open(&self.place).await?).await
            }
            Kind::Rabbitmq => {
                let queue = RabbitQueue::open(&self.place, "orders").await?;
                self.serve(queue).await
            }
            Kind::Wheel => self.serve(SharedDelayMap::new()).await,
        }
    }

    async fn serve(&self, way: impl Way) -> Result<()> {
        let mut expiries = std::pin::pin!(way.expiries());
        if self.recover {
            let mut missing: HashSet<_> = CRASH_IDS.collect();
            while !missing.is_empty()
                && let Ok(Some(expiry)) = timeout(SILENCE, expiries.next()).await
            {
                missing.remove(&expiry?.0);
            }
            println!("{}", missing.len());
            return Ok(());
        }
        let (orders, idle_seconds) = if self.quick { (400, 1) } else { (3_000, 20) };
        let lateness = trade(&way, &mut expiries, orders).await?;
        let rest = async {
            let idle = self.idle(&way, Duration::from_secs(idle_seconds)).await?;
            place_all(&way, CRASH_IDS, Duration::from_secs(5)).await?;
            anyhow::Ok(idle)
        };
        let [cpu_share, queries] = tokio::select! {
            idle = rest => idle?,
            () = expiries.for_each(async |_| {}) => unreachable!("nothing closes the stream"),
        };
        let [p50, p99] = [50, 99].map(|percent| percentile(&lateness, percent));
        println!("{p50} {p99} {cpu_share} {queries}");
        // As a crash does, this runs no destructor and closes nothing.
        std::process::exit(0)
    }

    /// The share of a core that the service and its server use, and its queries a minute.
    async fn idle(&self, way: &impl Way, length: Duration) -> Result<[f64; 2]> {
        place_all(way, WHILE_IDLE, Duration::from_secs(60 * 60)).await?;
        // Lets the store finish with those.
        sleep(length / 4).await;
        let queries_before = way.queries()?;
        let cpu_share = cpu_time(self.server, sleep(length)).await?;
        let queries = way.queries()?.zip(queries_before);
        let queries = queries.map_or(f64::NAN, |(after, before)| (after - before) as f64);
        let seconds = length.as_secs_f64();
        Ok([cpu_share.as_secs_f64() / seconds, queries * 60.0 / seconds])
    }
}

async fn place_all(way: &impl Way, ids: Range<u64>, timeout: Duration) -> Result<()> {
    let place = async |id| way.place(id, SystemTime::now() + timeout).await;
    in_flight(ids, place).await.map(drop)
}

/// Returns the lateness of each unpaid order in milliseconds. One that is early or lost is an error.
async fn trade(
    way: &impl Way,
    expiries: &mut (impl Stream<Item = Result<(u64, SystemTime)>> + Unpin),
    orders: u64,
) -> Result<Vec<f64>> {
    let (started, started_at) = (Instant::now(), SystemTime::now());
    let timeout_of = |id| Duration::from_micros(Rng::with_seed(id).u64(TIMEOUT_MICROS));
    let deadline = |id: u64| started_at + GAP * id as u32 + timeout_of(id);
    let customers = in_flight(0..orders + PAYMENT_LAG, async |step| {
        sleep_until(started + GAP * step as u32).await;
        if step < orders {
            way.place(step, deadline(step)).await?;
        }
        match step.checked_sub(PAYMENT_LAG) {
            Some(id) if id % 2 == 0 => way.pay(id).await,
            _ => Ok(()),
        }
    });
    let watch = async {
        let mut unpaid: HashSet<_> = (1..orders).step_by(2).collect();
        let mut lateness = Vec::new();
        while !unpaid.is_empty() {
            let next = timeout(SILENCE, expiries.next()).await.ok().flatten();
            let (id, time) = next.context("an order was lost")??;
            if unpaid.remove(&id) {
                let late = time.duration_since(deadline(id));
                lateness.push(late.context("an order expired early")?.as_secs_f64() * 1e3);
            }
        }
        Ok(lateness)
    };
    Ok(tokio::try_join!(customers, watch)?.1)
}
