//! The `redis` block of `docs/redis.md`.

mod clients;
mod extremes;
mod gauges;
mod peer;
mod rates;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::lateness;
use duewheel_support::bench::page::{Report, Rows, compared, milliseconds, per_second, row};
use duewheel_support::bench::stats::{median_of, percentile};
use duewheel_support::bench::work::{self, Day, Queue};
use duewheel_support::redis_server::Redis;

use clients::Clients;
use peer::BullMq;
use rates::{Contender, RATES};

/// The server's default, and its highest. BullMQ sleeps in a blocking command, which an idle
/// server times out only this many times a second.
const HZ: [u32; 2] = [10, 500];

/// With several, the server works for one while another reads its replies.
const CLIENTS: [usize; 4] = [1, 2, 4, 8];

struct Sizes {
    rounds: u64,
    per_round: u64,
    weighed: u64,
    timed_for_lateness: u64,
    crowd: u64,
    overload_for: Duration,
}

const FULL: Sizes = Sizes {
    rounds: 5,
    per_round: 12_800,
    weighed: 50_000,
    timed_for_lateness: 5_000,
    crowd: 1_000_000,
    overload_for: Duration::from_secs(12),
};
const QUICK: Sizes = Sizes {
    rounds: 1,
    per_round: 1_280,
    weighed: 10_000,
    timed_for_lateness: 500,
    crowd: 20_000,
    overload_for: Duration::from_secs(1),
};

struct Bench {
    server: Redis,
    sizes: &'static Sizes,
}

pub async fn report(report: &Report) -> Result<()> {
    let sizes = if report.quick { &QUICK } else { &FULL };
    let server = Redis::start("appendonly no\nslowlog-log-slower-than -1");
    let version = gauges::version(&server)?;
    let bench = Bench { server, sizes };

    let mut rows = vec![row![
        format!("On {version}"),
        "`redis://`",
        "BullMQ",
        "Higher is better"
    ]];
    eprintln!("Rates: {}", RATES.join("; "));
    let mut results = Vec::new();
    for clients in CLIENTS {
        results.push(bench.rates(clients).await?);
    }
    let [ours, theirs] = results[0];
    for (index, label) in RATES.into_iter().enumerate() {
        let best = |side: usize| results.iter().map(|r| r[side][index]).fold(0.0, f64::max);
        let labels = ["one client", "best number of clients"].map(|how| format!("{label}, {how}"));
        rows.push(compared(&labels[0], ours[index], theirs[index], per_second));
        rows.push(compared(&labels[1], best(0), best(1), per_second));
    }
    rows.extend(bench.forgetting().await?);
    rows.extend(bench.lateness().await?);
    rows.extend(bench.memory().await?);
    rows.extend(bench.crowded(ours).await?);
    rows.push(extremes::large_payloads(&bench).await?);
    rows.push(extremes::overload(&bench).await?);
    report.table("redis.md", "redis", rows)
}

impl Bench {
    fn url(&self) -> String {
        format!("{}?persistence=any", self.server.url())
    }

    /// Empties the server first.
    async fn ours(&self, clients: usize) -> Result<Clients<Queue>> {
        self.ours_with(clients, Options::default()).await
    }

    async fn ours_with(&self, clients: usize, options: Options) -> Result<Clients<Queue>> {
        self.server.ask::<()>("FLUSHALL SYNC");
        let open = async || {
            let store = Store::open(&self.url()).await?;
            Ok(store.queue("bench", options.clone()).await?)
        };
        Clients::open(clients, open).await
    }

    /// Empties the server first.
    async fn theirs(&self, clients: usize) -> Result<Clients<BullMq>> {
        self.server.ask::<()>("FLUSHALL SYNC");
        Clients::open(clients, async || BullMq::open(&self.server).await).await
    }

    /// Ours, then theirs.
    async fn rates(&self, clients: usize) -> Result<[[f64; 3]; 2]> {
        let (mut ours, mut theirs, count) = (Vec::new(), Vec::new(), self.sizes.per_round);
        for _ in 0..self.sizes.rounds {
            ours.push(rates::round(&self.ours(clients).await?, 0, count).await?);
            theirs.push(rates::round(&self.theirs(clients).await?, 0, count).await?);
        }
        let rates = [medians(&ours), medians(&theirs)];
        let [ours, theirs] = rates.map(|rates| rates.map(per_second).join(", "));
        eprintln!("Clients: {clients}. Ours: {ours}. BullMQ: {theirs}");
        Ok(rates)
    }

    async fn lateness(&self) -> Result<Rows> {
        let (numbers, mut rows) = (0..self.sizes.timed_for_lateness, Vec::new());
        for hz in HZ {
            eprintln!("Lateness with hz {hz}");
            self.server.ask::<()>(&format!("CONFIG SET hz {hz}"));
            let ours = lateness::measure(&self.ours(1).await?, numbers.clone()).await?;
            let theirs = lateness::measure(&self.theirs(1).await?, numbers.clone()).await?;
            let [ours, theirs] = [ours, theirs].map(|samples| percentile(&samples, 99));
            let label = format!("p99 lateness at 1,000 tasks/s, `hz {hz}`");
            rows.push(cost(&label, ours, theirs, milliseconds));
        }
        self.server.ask::<()>(&format!("CONFIG SET hz {}", HZ[0]));
        Ok(rows)
    }

    /// In a steady service each finished task also frees an earlier one. Gives the rate of that, and
    /// the server's CPU time for it.
    async fn forgetting(&self) -> Result<Rows> {
        eprintln!("Forgetting");
        let (mut ours, mut theirs, count) = (Vec::new(), Vec::new(), self.sizes.per_round);
        for _ in 0..self.sizes.rounds {
            let options = Options::default().remember_done(rates::BRIEF_MEMORY);
            ours.push(
                self.steady_round(&self.ours_with(1, options).await?, count)
                    .await?,
            );
            self.server.ask::<()>("FLUSHALL SYNC");
            let peer = Clients::open(1, async || {
                Ok(BullMq::open(&self.server).await?.forgetful())
            })
            .await?;
            theirs.push(self.steady_round(&peer, count).await?);
        }
        let [ours, theirs] =
            [ours, theirs].map(|rounds| [0, 1].map(|index| median_of(&rounds, index)));
        Ok(vec![
            compared(
                "Claim, ack and forget, one client",
                ours[0],
                theirs[0],
                per_second,
            ),
            cost(
                "The server's CPU time for that",
                ours[1],
                theirs[1],
                |micros| format!("{micros:.1} µs"),
            ),
        ])
    }

    async fn steady_round(&self, queue: &impl Contender, count: u64) -> Result<[f64; 2]> {
        rates::add(queue, 0..count, Day::PAST).await?;
        let before = gauges::cpu_seconds(&self.server)?;
        let rate = rates::drain_and_forget(queue, 0..count).await?;
        let cpu = gauges::cpu_seconds(&self.server)? - before;
        Ok([rate, cpu * 1e6 / count as f64])
    }

    async fn memory(&self) -> Result<Rows> {
        eprintln!("Memory");
        let ours = self.bytes_per_task(&self.ours(1).await?).await?;
        let theirs = self.bytes_per_task(&self.theirs(1).await?).await?;
        let show = |bytes| format!("{bytes:.0} B");
        Ok(vec![
            cost("Redis memory per waiting task", ours[0], theirs[0], show),
            cost("Redis memory per done id", ours[1], theirs[1], show),
        ])
    }

    /// While it waits, and once it is done.
    async fn bytes_per_task(&self, queue: &impl Contender) -> Result<[f64; 2]> {
        let (count, empty) = (self.sizes.weighed, gauges::used_bytes(&self.server)?);
        // The done come first. Tasks that waited meanwhile would keep an index at its peak size.
        rates::add(queue, 0..count, Day::PAST).await?;
        rates::drain(queue, 0..count).await?;
        let done = gauges::used_bytes(&self.server)?;
        rates::add(queue, count..2 * count, Day::future()?).await?;
        let both = gauges::used_bytes(&self.server)?;
        Ok([both - done, done - empty].map(|bytes| bytes / count as f64))
    }

    /// Our rates in a large queue, as shares of those in a `small` one.
    async fn crowded(&self, small: [f64; 3]) -> Result<Rows> {
        let Sizes {
            rounds,
            per_round,
            crowd,
            ..
        } = *self.sizes;
        eprintln!("{crowd} tasks waiting");
        let queue = self.ours(1).await?;
        let waiting = async {
            work::preload(queue.first(), 0..crowd, Day::future()?).await?;
            let mut results = Vec::new();
            for round in 0..rounds {
                let first = crowd + round * 2 * per_round;
                results.push(rates::round(&queue, first, per_round).await?);
            }
            Ok(medians(&results))
        };
        let (waiting, longest_waiting) = gauges::with_longest_script(&self.server, waiting).await?;

        eprintln!("{crowd} tasks due at once");
        let queue = self.ours(1).await?;
        let due = async {
            let tasks = (0..crowd).map(|number| work::task(number).at(UNIX_EPOCH));
            queue.first().add_all(tasks).await?;
            rates::drain(&queue, 0..crowd).await
        };
        let (due, longest_due) = gauges::with_longest_script(&self.server, due).await?;

        let crowd = crowd as f64 / 1e6;
        let held = |index: usize, state, rate: f64| {
            let label = format!("{}, {crowd}M {state}", RATES[index]);
            let share = format!("{:.0}% of a small queue", 100.0 * rate / small[index]);
            row![label, per_second(rate), "", share]
        };
        let mut rows = Rows::from([0, 1, 2].map(|index| held(index, "waiting", waiting[index])));
        rows.push(held(2, "due at once", due));
        let longest = milliseconds(longest_waiting.max(longest_due));
        rows.push(row![format!("Longest script with {crowd}M tasks"), longest]);
        Ok(rows)
    }
}

/// A row of two figures of which less is better.
fn cost(label: &str, ours: f64, theirs: f64, show: fn(f64) -> String) -> Vec<String> {
    row![
        label,
        show(ours),
        show(theirs),
        format!("{:.1}x", theirs / ours)
    ]
}

fn medians(rounds: &[[f64; 3]]) -> [f64; 3] {
    std::array::from_fn(|index| median_of(rounds, index))
}
