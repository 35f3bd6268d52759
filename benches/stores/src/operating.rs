//! What metrics and open dashboards cost a worker, and how long looking and copying take.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duewheel::admin::{Admin, Login};
use duewheel::tasks::{Options, Store};
use duewheel_support::bench::page::{Report, Rows, milliseconds};
use duewheel_support::bench::stats::percentile;
use duewheel_support::bench::work::{self, Day, Queue};
use futures_util::future::try_join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;
use tower_service::Service;

use crate::all_stores::{AllStores, HEADINGS, median_ratio, worker_rate};
use crate::process::in_fresh_process;

const TABS: usize = 50;

struct Sizes {
    tasks: u64,
    queues: u64,
    drained: u64,
    pairs: usize,
}

pub async fn report(report: &Report) -> Result<()> {
    let sizes = match report.quick {
        true => Sizes {
            tasks: 20_000,
            queues: 50,
            drained: 2_000,
            pairs: 1,
        },
        false => Sizes {
            tasks: 1_000_000,
            queues: 1_000,
            drained: 10_000,
            pairs: 21,
        },
    };
    let labels = [
        "A worker's rate with metrics",
        "A worker's rate with 50 tabs open",
        "`stats` of the large queue",
        "The dashboard's overview",
        "A page of 50 tasks",
    ];
    let mut rows: Rows = vec![Vec::from(HEADINGS.map(String::from))];
    rows.extend(labels.map(|label| vec![label.to_owned()]));

    // A queue that is opened before the recorder is installed has no metrics.
    let all = AllStores::start()?;
    let mut stores = Vec::new();
    for url in all.urls() {
        let store = Store::open(&url).await?;
        let plain = store.queue("plain", Options::default()).await?;
        fill(&store, &sizes).await?;
        stores.push((store, plain));
    }
    let buckets = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&buckets)?
        .install_recorder()?;
    for (store, plain) in stores {
        let cells = measure(&store, &plain, &prometheus, &sizes).await?;
        eprintln!("{store:?}: {cells:?}");
        (rows[1..].iter_mut().zip(cells)).for_each(|(row, cell)| row.push(cell));
        store.close().await?;
    }

    let (new, [_, sqlite, redis, postgres]) = (AllStores::start()?, all.urls());
    let [_, new_sqlite, new_redis, new_postgres] = new.urls();
    let mut times = vec![
        "Copying it to the next store on the right, or to SQLite".to_owned(),
        String::new(),
    ];
    let mut peaks = vec!["The peak memory of that copy".to_owned(), String::new()];
    for (from, to) in [
        (sqlite, new_redis),
        (redis, new_postgres),
        (postgres, new_sqlite),
    ] {
        let [count, seconds, peak_kib] = in_fresh_process(&["operating-copy", &from, &to])?;
        ensure!(
            count as u64 == sizes.tasks + sizes.queues,
            "{count} tasks were copied"
        );
        times.push(format!("{seconds:.0} s"));
        peaks.push(format!("{:.0} MB", peak_kib * 1024.0 / 1e6));
    }
    rows.extend([times, peaks]);
    report.table("operating.md", "operating", rows)
}

async fn fill(store: &Store, sizes: &Sizes) -> Result<()> {
    let large = store.queue("large", Options::default()).await?;
    for first in (0..sizes.tasks).step_by(10_000) {
        work::preload(&large, first..first + 10_000, Day::future()?).await?;
    }
    for number in 0..sizes.queues {
        let small = store
            .queue(&format!("small-{number}"), Options::default())
            .await?;
        work::add(&small, work::task(number)).await?;
    }
    Ok(())
}

async fn measure(
    store: &Store,
    plain: &Queue,
    prometheus: &PrometheusHandle,
    sizes: &Sizes,
) -> Result<[String; 5]> {
    let rate = async || worker_rate(plain, sizes.drained).await;
    let recorded = store.queue("recorded", Options::default()).await?;
    let with_metrics = async || {
        let rate = worker_rate(&recorded, sizes.drained).await?;
        ensure!(
            prometheus.render().contains("lateness_seconds_count"),
            "nothing was recorded"
        );
        Ok(rate)
    };
    let metrics = median_ratio(sizes.pairs, rate, with_metrics).await?;

    let admin = Admin::new(store.clone(), Login::external());
    let mut times = Vec::new();
    for call in [
        "stats?queue=large",
        "stats",
        "tasks?queue=large&state=waiting",
    ] {
        let mut samples = Vec::new();
        for _ in 0..5 {
            let started = Instant::now();
            get(&admin, call).await?;
            samples.push(started.elapsed().as_secs_f64() * 1e3);
        }
        times.push(milliseconds(percentile(&samples, 50)));
    }

    // Long enough to take in the cache's refreshes, which a short sample would mostly miss.
    let sustained = async || {
        let (started, mut seconds, mut tasks) = (Instant::now(), 0.0, 0.0);
        while started.elapsed() < Duration::from_millis(sizes.drained / 4) {
            seconds += sizes.drained as f64 / rate().await?;
            tasks += sizes.drained as f64;
        }
        Ok(tasks / seconds)
    };
    let with_tabs = async || {
        tokio::select! {
            rate = sustained() => rate,
            ended = try_join_all((0..TABS).map(|_| poll_as_a_tab(&admin))) => ended.map(|_| f64::NAN),
        }
    };
    let tabs = median_ratio(sizes.pairs.min(5), sustained, with_tabs).await?;
    let [metrics, tabs] = [metrics, tabs].map(|ratio| format!("{:.0}%", ratio * 100.0));
    Ok([
        metrics,
        tabs,
        times.remove(0),
        times.remove(0),
        times.remove(0),
    ])
}

async fn poll_as_a_tab(admin: &Admin) -> Result<()> {
    loop {
        get(admin, "stats?cached=true").await?;
        sleep(Duration::from_secs(2)).await;
    }
}

async fn get(admin: &Admin, call: &str) -> Result<()> {
    let request = http::Request::get(format!("/api/{call}")).body(String::new())?;
    let status = admin.clone().call(request).await?.status();
    ensure!(status == 200, "{call} gave {status}");
    Ok(())
}

/// Prints the count, the seconds, and the process's peak memory in KiB.
pub async fn copy(from: &str, to: &str) -> Result<()> {
    let started = Instant::now();
    let (from, to) = (Store::open_existing(from).await?, Store::open(to).await?);
    let count = from.copy_to(&to).await?;
    let peak = procfs::process::Process::myself()?.status()?.vmhwm;
    println!(
        "{count} {} {}",
        started.elapsed().as_secs_f64(),
        peak.unwrap_or_default()
    );
    Ok(to.close().await?)
}
