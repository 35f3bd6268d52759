//! The `postgres` block of `docs/postgres.md`. In every ratio, higher is better for duewheel.

use duewheel_support::bench::page::{Rows, milliseconds, per_second, row};

use crate::workloads::Both;
use crate::workloads::promptness::{Lateness, Promptness};
use crate::workloads::rivals::Rivals;
use crate::workloads::snapshot::Claims;
use crate::workloads::turnovers::Turnovers;

/// What is measured of every contender. A figure that was not asked for is `None`.
#[derive(Default)]
pub struct Figures {
    pub adds: Option<f64>,
    pub orders: Option<f64>,
    pub drain: Option<Both<f64>>,
    pub promptness: Option<Both<Promptness>>,
}

#[derive(Default)]
pub struct Results {
    pub duewheel: Figures,
    pub graphile: Figures,
    pub river: Figures,
    pub plain_orders: Option<f64>,
    pub remembering: Option<Both<f64>>,
    pub rivals: Option<Rivals>,
    pub snapshot: Option<Claims>,
    pub turnovers: Option<Turnovers>,
}

#[derive(Clone, Copy)]
struct Unit {
    show: fn(f64) -> String,
    is_more_better: bool,
}

const RATE: Unit = Unit {
    show: |rate| match rate < 1e3 {
        true => format!("{rate:.0}/s"),
        false => per_second(rate),
    },
    is_more_better: true,
};
const TIME: Unit = cost(milliseconds);
const SHORT_TIME: Unit = cost(|length| format!("{length:.2} ms"));
const QUERIES: Unit = cost(|rate| format!("{rate:.1}/s"));
const SIZE: Unit = cost(|bytes| format!("{:.1} MB", bytes / 1e6));

const fn cost(show: fn(f64) -> String) -> Unit {
    Unit {
        show,
        is_more_better: false,
    }
}

/// The tuned figure, and the text that shows it.
type Cell = Option<(f64, String)>;

impl Unit {
    fn ratio(self, ours: f64, theirs: f64) -> f64 {
        match self.is_more_better {
            true => ours / theirs,
            false => theirs / ours,
        }
    }

    fn alone(self, figure: Option<f64>) -> Cell {
        figure.map(|figure| (figure, (self.show)(figure)))
    }

    /// `read` gives a figure, and whether that is only a lower bound.
    fn both<T>(self, figures: Option<Both<T>>, read: impl Fn(T) -> (f64, bool)) -> Cell {
        let [tuned, default] = figures.map(|both| [both.tuned, both.default].map(read))?;
        let show = |(figure, is_lower_bound)| {
            let over = if is_lower_bound { "over " } else { "" };
            format!("{over}{}", (self.show)(figure))
        };
        Some((tuned.0, format!("{} ({})", show(tuned), show(default))))
    }

    /// Compares tuned figures.
    fn against_peers(self, label: &str, cells: [Cell; 3]) -> Option<Vec<String>> {
        let figures = cells.each_ref().map(|cell| Some(cell.as_ref()?.0));
        let [ours, peers @ ..] = figures;
        let ratios = (peers.iter()).filter_map(|&theirs| Some(self.ratio(ours?, theirs?)));
        let ratio = ratios.reduce(f64::min);
        let ratio = ratio.map_or(String::new(), |ratio| format!("{ratio:.2}x the best peer"));
        let [ours, graphile, river] = cells.map(|cell| cell.unwrap_or_default().1);
        (figures.iter().any(Option::is_some)).then(|| row![label, ours, graphile, river, ratio])
    }

    fn against(self, label: &str, ours: f64, what: &str, other: f64) -> Vec<String> {
        let (ratio, other) = (self.ratio(ours, other), (self.show)(other));
        let ratio = format!("{ratio:.2}x {what}, {other}");
        row![label, (self.show)(ours), "", "", ratio]
    }
}

pub fn rows(results: &Results) -> Rows {
    let all = [&results.duewheel, &results.graphile, &results.river];
    let drain = |rates| RATE.both(rates, |rate| (rate, false));
    let late = |pick: fn(Lateness) -> f64| {
        let read = |it: Promptness| (pick(it.lateness), it.lateness.is_lower_bound);
        all.map(|figures| TIME.both(figures.promptness, read))
    };

    let mut rows = vec![row![
        "Tuned (and by default)",
        "`postgres://`",
        "graphile_worker",
        "riverqueue",
        "Higher is better"
    ]];
    let adds = all.map(|figures| RATE.alone(figures.adds));
    rows.extend(RATE.against_peers("Adds with ids, batched", adds));
    let orders = all.map(|figures| RATE.alone(figures.orders));
    rows.extend(RATE.against_peers("An order and its add in one transaction", orders));
    if let Some((ours, plain)) = results.duewheel.orders.zip(results.plain_orders) {
        let label = "The same, beside a plain INSERT";
        rows.push(RATE.against(label, ours, "the INSERT", plain));
    }
    let drains = all.map(|figures| drain(figures.drain));
    rows.extend(RATE.against_peers("Claim and ack, remembering nothing", drains));
    if results.remembering.is_some() {
        let cells = [results.remembering, all[1].drain, all[2].drain].map(drain);
        rows.extend(RATE.against_peers("Claim and ack, duewheel remembering done ids", cells));
    }
    let (medians, p99s) = (late(|it| it.median_ms), late(|it| it.p99_ms));
    rows.extend(TIME.against_peers("Median lateness at 1,000 tasks/s", medians));
    rows.extend(TIME.against_peers("p99 lateness at 1,000 tasks/s", p99s));
    let idle = all.map(|figures| QUERIES.both(figures.promptness, |it| (it.idle_queries, false)));
    rows.extend(QUERIES.against_peers("Queries when idle", idle));
    if let Some(Rivals {
        claims_per_task,
        p99_ms,
    }) = results.rivals
    {
        let claims = format!("{claims_per_task:.1}");
        rows.push(row![
            "20 instances: claims for each task",
            claims,
            "",
            "",
            ""
        ]);
        rows.push(row![
            "20 instances: p99 lateness",
            milliseconds(p99_ms),
            "",
            "",
            ""
        ]);
    }
    if let Some(Claims { normal, held }) = results.snapshot {
        let label = "A claim under a held snapshot";
        rows.push(SHORT_TIME.against(label, held, "a normal one", normal));
    }
    if let Some(Turnovers { early, late }) = results.turnovers {
        let figures = [("size", SIZE), ("adds", RATE), ("claim and ack", RATE)];
        for (index, (name, unit)) in figures.into_iter().enumerate() {
            let label = format!("After ten turnovers: {name}");
            rows.push(unit.against(&label, late[index], "the early ones", early[index]));
        }
    }
    rows
}
