//! The `rabbitmq` block of `docs/rabbitmq.md`.

mod contender;
mod peer;
mod traffic;

use std::time::Duration;

use anyhow::{Result, ensure};
use duewheel::rabbitmq::RabbitQueue;
use duewheel_support::bench::page::{Report, compared, milliseconds, per_second, row};
use duewheel_support::bench::stats::{median_of, percentile};
use duewheel_support::rabbitmq_server::Rabbit;

use contender::Contender;
use peer::SingleQueue;
use traffic::Traffic;

const STEADY: Traffic = Traffic {
    gap: Duration::from_millis(5),
    delay_ms: 100..3_000,
};
/// The delays are short, so that the waiting is a small part of the time.
const BURST: Traffic = Traffic {
    gap: Duration::ZERO,
    delay_ms: 100..500,
};

struct Sizes {
    steady: u64,
    bursts: u64,
    per_burst: u64,
}

const FULL: Sizes = Sizes {
    steady: 1_500,
    bursts: 3,
    per_burst: 20_000,
};
const QUICK: Sizes = Sizes {
    steady: 200,
    bursts: 1,
    per_burst: 1_000,
};

struct Figures {
    early: usize,
    steady_lateness_ms: Vec<f64>,
    /// Of each burst: confirmed publishes a second, and messages a second end to end.
    rates: Vec<[f64; 2]>,
}

pub async fn report(report: &Report) -> Result<()> {
    let sizes = if report.quick { &QUICK } else { &FULL };
    let server = Rabbit::start("");
    let version = server.control(&["version"]);
    let count_queues = || server.control(&["list_queues", "name"]).lines().count();

    let ladder = RabbitQueue::open(&server.url(), "bench").await?;
    let our_queues = count_queues();
    let single = SingleQueue::open(&server.url()).await?;
    let their_queues = count_queues() - our_queues;

    eprintln!("RabbitQueue");
    let ours = measure(&ladder, sizes).await?;
    ensure!(ours.early == 0, "{} messages were early", ours.early);
    ladder.close().await?;
    eprintln!("One queue");
    let theirs = measure(&single, sizes).await?;

    let title = format!("On RabbitMQ {}", version.trim());
    let mut rows = vec![
        row![title, "`RabbitQueue`", "TTL per message", "Ratio"],
        row!["Early messages", ours.early, theirs.early],
    ];
    for percent in [50, 99] {
        let [ours, theirs] = [&ours, &theirs]
            .map(|side| milliseconds(percentile(&side.steady_lateness_ms, percent)));
        let label = format!("p{percent} lateness at 200 messages/s");
        rows.push(row![label, ours, theirs]);
    }
    let labels = ["Burst, confirmed publishes", "Burst, end to end"];
    for (index, label) in labels.into_iter().enumerate() {
        let [ours, theirs] = [&ours, &theirs].map(|side| median_of(&side.rates, index));
        rows.push(compared(label, ours, theirs, per_second));
    }
    rows.push(row!["Queues", our_queues, their_queues]);
    report.table("rabbitmq.md", "rabbitmq", rows)
}

async fn measure(queue: &impl Contender, sizes: &Sizes) -> Result<Figures> {
    let mut arrivals = std::pin::pin!(queue.arrivals().await?);
    let mut next = 0;
    let mut send = async |traffic: &Traffic, count| {
        next += count;
        traffic.run(queue, &mut arrivals, next - count..next).await
    };
    // Keeps the consumer's connecting out of the figures.
    let mut early = send(&BURST, 1).await?.early();
    let steady = send(&STEADY, sizes.steady).await?;
    early += steady.early();
    let mut rates = Vec::new();
    for _ in 0..sizes.bursts {
        let burst = send(&BURST, sizes.per_burst).await?;
        early += burst.early();
        let rate = |time: Duration| sizes.per_burst as f64 / time.as_secs_f64();
        let [confirmed, received] = [burst.all_confirmed, burst.all_received].map(rate);
        eprintln!("Burst: {confirmed:.0}/s confirmed, {received:.0}/s end to end");
        rates.push([confirmed, received]);
    }
    Ok(Figures {
        early,
        steady_lateness_ms: steady.lateness_ms,
        rates,
    })
}
