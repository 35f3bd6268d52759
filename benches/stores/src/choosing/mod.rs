//! The `choosing` block of `docs/choosing.md`: one stream of orders through each way to time them
//! out.

mod queues;
mod scan;
mod service;

use anyhow::Result;
use clap::ValueEnum;
use duewheel_support::bench::page::{Report, milliseconds, row};
use duewheel_support::postgres_server::Postgres;
use duewheel_support::rabbitmq_server::Rabbit;
use duewheel_support::redis_server::Redis;
use duewheel_support::wait::wait_until;

use crate::process::in_fresh_process;
pub use service::Service;
use service::{AT_THE_CRASH, Kind};

const SCAN_ROWS: u64 = 1_000_000;

pub fn report(report: &Report) -> Result<()> {
    let mut rows = vec![row![
        "Way",
        "p50 late",
        "p99 late",
        "Idle CPU",
        "Idle queries a minute",
        format!("Lost in a restart, of {AT_THE_CRASH}")
    ]];
    for &kind in Kind::value_variants() {
        let name = kind.to_possible_value().expect("none is skipped");
        eprintln!("{}", name.get_name());
        let directory = tempfile::tempdir()?;
        let file = directory.path().join("orders.db").display().to_string();
        let mut server = Server::None;
        let place = match kind {
            Kind::Scan | Kind::IndexedScan | Kind::FrequentScan => {
                let rows = SCAN_ROWS / if report.quick { 100 } else { 1 };
                scan::create(&file, rows, kind != Kind::Scan)?;
                file
            }
            Kind::Postgres => server.start_postgres(),
            Kind::Redis => server.start_redis(),
            Kind::Rabbitmq => server.start_rabbitmq(),
            Kind::Wheel => String::new(),
            Kind::Sqlite => format!("sqlite:{file}"),
        };
        let group = server.group().to_string();
        let mut args = vec!["choosing-service", name.get_name(), &place, &group];
        args.extend(report.quick.then_some("--quick"));
        let [p50, p99, cpu_share, queries] = in_fresh_process(&args)?;
        server.crash_and_restart();
        args.push("--recover");
        let [lost] = in_fresh_process(&args)?;
        rows.push(row![
            name.get_help().expect("each has a label"),
            milliseconds(p50),
            milliseconds(p99),
            format!("{:.3}%", cpu_share * 100.0),
            match queries.is_nan() {
                true => "–".to_owned(),
                false => format!("{queries:.0}"),
            },
            lost,
        ]);
    }
    report.table("choosing.md", "choosing", rows)
}

enum Server {
    None,
    Postgres(Postgres),
    Redis(Redis),
    Rabbit(Rabbit),
}

impl Server {
    /// Returns the URL. The extension counts queries.
    fn start_postgres(&mut self) -> String {
        let postgres = Postgres::start("fsync = on\nshared_preload_libraries = pg_stat_statements");
        postgres.sql("create extension pg_stat_statements");
        let url = postgres.url();
        *self = Self::Postgres(postgres);
        url
    }

    /// Returns the URL. It syncs each write to disk, as the other durable ways do.
    fn start_redis(&mut self) -> String {
        let redis = Redis::start("appendonly yes\nappendfsync always");
        let url = redis.url();
        *self = Self::Redis(redis);
        url
    }

    fn start_rabbitmq(&mut self) -> String {
        let rabbit = Rabbit::start_with_quick_retries();
        let url = rabbit.url();
        *self = Self::Rabbit(rabbit);
        url
    }

    /// Its process group, or one that no process is in.
    fn group(&self) -> i32 {
        let process = match self {
            Self::None => &None,
            Self::Postgres(postgres) => return postgres.process_id().as_raw(),
            Self::Redis(redis) => &redis.process,
            Self::Rabbit(rabbit) => &rabbit.process,
        };
        (process.as_ref()).map_or(i32::MAX, |process| process.group().as_raw())
    }

    fn crash_and_restart(&mut self) {
        match self {
            Self::None => {}
            Self::Postgres(postgres) => postgres.restart(),
            Self::Redis(redis) => {
                redis.restart();
                wait_until("Redis has loaded", || {
                    redis.try_ask::<u64>("DBSIZE").is_ok()
                });
            }
            Self::Rabbit(rabbit) => rabbit.restart(),
        }
    }
}
