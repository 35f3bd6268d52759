//! A steady number of idle sessions, which are touched, closed, opened and expire all at once.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use duewheel::DelayMap;
use fastrand::Rng;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::time::delay_queue::{DelayQueue, Key};

use crate::report::{Report, time};
use crate::sample::{SEED, cli_name, in_task, rerun, take_turns};
use crate::workloads::nanos;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// For filling the map, so that no session is overdue when the timing starts.
const LEAD_NANOS_PER_SESSION: u64 = 3_000;
const TICK: Duration = Duration::from_millis(1);
const TOUCHES_PER_TICK: usize = 100;
const CLOSES_PER_TICK: usize = 25;
const SESSIONS_PER_TICK_OF_RUNNING: usize = 250;

/// A session's value is its place in the list of open ones.
trait Sessions: Default + Send + 'static {
    fn open(&mut self, id: String, place: usize, timeout: Duration);
    fn touch(&mut self, id: &str) -> bool;
    fn close(&mut self, id: &str) -> Option<usize>;
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>>;
}

impl Sessions for DelayMap<String, usize> {
    fn open(&mut self, id: String, place: usize, timeout: Duration) {
        self.insert(id, place, timeout);
    }

    fn touch(&mut self, id: &str) -> bool {
        DelayMap::touch(self, id, IDLE_TIMEOUT)
    }

    fn close(&mut self, id: &str) -> Option<usize> {
        self.remove(id)
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>> {
        self.poll_next_unpin(cx).map(|due| Some(due?.value))
    }
}

/// As in the example of tokio-util's own documentation.
#[derive(Default)]
struct QueueAndMap {
    queue: DelayQueue<String>,
    sessions: HashMap<String, (usize, Key)>,
}

impl Sessions for QueueAndMap {
    fn open(&mut self, id: String, place: usize, timeout: Duration) {
        let key = self.queue.insert(id.clone(), timeout);
        self.sessions.insert(id, (place, key));
    }

    fn touch(&mut self, id: &str) -> bool {
        let found = self.sessions.get(id);
        found
            .map(|(_, key)| self.queue.reset(key, IDLE_TIMEOUT))
            .is_some()
    }

    fn close(&mut self, id: &str) -> Option<usize> {
        let (place, key) = self.sessions.remove(id)?;
        self.queue.remove(&key);
        Some(place)
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<usize>> {
        let due = self.queue.poll_expired(cx);
        due.map(|due| Some(self.sessions.remove(due?.get_ref())?.0))
    }
}

const CALLS: [&str; 4] = ["Touch", "Close", "Open", "Poll for an expiry"];

struct Service<S> {
    sessions: S,
    /// The number of the session at each place.
    open: Vec<u64>,
    /// The nanoseconds of each of `CALLS`.
    times: [Vec<u64>; 4],
}

fn id(number: u64) -> String {
    format!("session-{number:016x}")
}

impl<S: Sessions> Service<S> {
    fn time<R>(&mut self, kind: usize, call: impl FnOnce(&mut S) -> R) -> R {
        let started = Instant::now();
        let result = call(&mut self.sessions);
        self.times[kind].push(nanos(started.elapsed()));
        result
    }

    fn open_another(&mut self, place: usize) {
        self.open[place] += self.open.len() as u64;
        let id = id(self.open[place]);
        self.time(2, |sessions| sessions.open(id, place, IDLE_TIMEOUT));
    }

    /// Gives the mean and the p99.99 of each kind of call.
    async fn run(count: usize) -> Vec<f64> {
        let mut rng = Rng::with_seed(SEED);
        let mut service = Self {
            sessions: S::default(),
            open: (0..count as u64).collect(),
            times: Default::default(),
        };
        let mut tick = Instant::now() + Duration::from_nanos(LEAD_NANOS_PER_SESSION * count as u64);
        for place in 0..count {
            let deadline = tick + IDLE_TIMEOUT.mul_f64(place as f64 / count as f64);
            service
                .sessions
                .open(id(place as u64), place, deadline - Instant::now());
        }
        let (ticks, mut refused) = (count.div_ceil(SESSIONS_PER_TICK_OF_RUNNING), 0);
        for _ in 0..ticks {
            tick += TICK;
            sleep_until(tick).await;
            for _ in 0..TOUCHES_PER_TICK {
                let id = id(service.open[rng.usize(..count)]);
                refused += usize::from(!service.time(0, |sessions| sessions.touch(&id)));
            }
            for _ in 0..CLOSES_PER_TICK {
                let place = rng.usize(..count);
                let id = id(service.open[place]);
                assert_eq!(service.time(1, |sessions| sessions.close(&id)), Some(place));
                service.open_another(place);
            }
            while let Poll::Ready(place) =
                poll_fn(|cx| Poll::Ready(service.time(3, |sessions| sessions.poll_expired(cx))))
                    .await
            {
                service.open_another(place.expect("a session"));
            }
        }
        assert!(
            refused * 100 < ticks * TOUCHES_PER_TICK,
            "{refused} touches failed"
        );
        let figures = |mut times: Vec<u64>| {
            times.sort_unstable();
            let mean = times.iter().sum::<u64>() as f64 / times.len() as f64;
            [mean, times[times.len() * 9_999 / 10_000] as f64]
        };
        service.times.into_iter().flat_map(figures).collect()
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Map {
    Delay,
    QueueAndMap,
}

#[derive(clap::Args)]
pub struct Sample {
    map: Map,
    #[arg(default_value = "1000000")]
    sessions: usize,
}

impl Sample {
    pub fn run(self) -> Result<()> {
        let figures = match self.map {
            Map::Delay => in_task(Service::<DelayMap<String, usize>>::run(self.sessions)),
            Map::QueueAndMap => in_task(Service::<QueueAndMap>::run(self.sessions)),
        };
        figures.iter().for_each(|figure| println!("{figure}"));
        Ok(())
    }
}

pub fn report(report: &Report) -> Result<()> {
    let count = report.entries();
    let sample = |map| rerun(["sessions-sample", &cli_name(map), &count.to_string()]);
    let figures = take_turns(Map::value_variants(), count, report.samples(), sample)?;
    let row = |(kind, call): (usize, &str)| {
        let mut row = vec![call.to_owned()];
        for column in [2 * kind, 2 * kind + 1] {
            let (ours, theirs) = (figures[0][column], figures[1][column]);
            row.extend([time(ours), time(theirs), format!("{:.1}x", theirs / ours)]);
        }
        row
    };
    let header = [
        "Call",
        "Mean, duewheel",
        "Peer",
        "Ratio",
        "p99.99, duewheel",
        "Peer",
        "Ratio",
    ];
    report.table(
        "sessions",
        &header,
        &Vec::from_iter(CALLS.into_iter().enumerate().map(row)),
    )
}
