//! The tables and chart of `Wheel` beside the textbook designs, by size and by span.

use anyhow::Result;

use super::classics::{FlatWheel, RoundsWheel};
use super::sample::{Design, Sample, compare};
use super::workloads::{CANCEL, EXPIRY, HEAP, IDLE_WAKES, INSERT};
use crate::report::{Axis, Chart, Report, Series, count, time};

const DESIGNS: [(&str, Design); 5] = [
    ("duewheel", Design::DuewheelWoken),
    ("Min-heap", Design::MinHeap),
    ("Flat wheel", Design::FlatWheel),
    ("Round counters", Design::RoundsWheel),
    ("Task per item", Design::SleepTasks),
];
const SPANS: [(&str, u64); 3] = [("1 minute", 1), ("1 day", 1_440), ("30 days", 43_200)];
const ENTRIES_PER_SPAN: usize = 100_000;
const MOST_BYTES: u64 = 1_000_000_000;
const MOST_VISITS: u64 = 2_000_000_000;

/// A design's figures, or why it was not run.
type Outcome = Result<Vec<f64>, String>;

pub fn report_classics(report: &Report) -> Result<()> {
    let sizes = report.sizes();
    let mut by_size = Vec::new();
    for &entries in sizes {
        by_size.push((count(entries), measure(entries, 30, report.samples())?));
    }
    // The chart has every size; the table has the ends and the usual large one.
    let shown = by_size
        .iter()
        .zip(sizes)
        .filter(|(_, size)| !(10_000..=100_000).contains(*size));
    table(report, "classics", "Entries", shown.map(|(group, _)| group))?;
    report.chart("classics", &chart(sizes, &by_size))?;

    let entries = ENTRIES_PER_SPAN.min(report.entries());
    let mut by_span = Vec::new();
    for (label, minutes) in SPANS {
        by_span.push((
            label.to_owned(),
            measure(entries, minutes, report.samples())?,
        ));
    }
    table(report, "classics-spans", "Span", &by_span)?;
    expiry_on_the_clock(report)
}

/// A task reads the real clock, so its peer for expiry is `DelayQueue` and not the bare wheel.
fn expiry_on_the_clock(report: &Report) -> Result<()> {
    let mut rows = Vec::new();
    for &entries in report
        .sizes()
        .iter()
        .filter(|&&size| size >= report.entries())
    {
        let contenders = [Design::DelayQueueExpiry, Design::SleepTasksExpiry]
            .map(|design| Sample::new(design, entries, 1));
        let figures = compare(&contenders, report.samples())?;
        let (queue, tasks) = (figures[0][0], figures[1][0]);
        let ratio = format!("{:.1}x", tasks / queue);
        rows.push(vec![count(entries), time(queue), time(tasks), ratio]);
    }
    let header = ["Entries", "`DelayQueue`", "Task per item", "Ratio"];
    report.table("classics-tasks", &header, &rows)
}

fn measure(entries: usize, minutes: u64, turns: usize) -> Result<Vec<Outcome>> {
    let all = DESIGNS.map(|(_, design)| Sample::new(design, entries, minutes));
    let fitting: Vec<_> = all
        .into_iter()
        .filter(|&sample| obstacle(sample).is_none())
        .collect();
    let mut figures = compare(&fitting, turns)?.into_iter();
    let mut next = || figures.next().expect("every design that fits was run");
    Ok(all
        .map(|sample| obstacle(sample).map_or_else(|| Ok(next()), Err))
        .into())
}

fn obstacle(sample: Sample) -> Option<String> {
    let (entries, span) = (sample.entries.get(), sample.span());
    match sample.design {
        Design::FlatWheel => {
            let bytes = FlatWheel::ring_bytes(span);
            (bytes > MOST_BYTES).then(|| format!("{:.1} GB of slots", bytes as f64 / 1e9))
        }
        Design::RoundsWheel => {
            let visits = RoundsWheel::visits(entries, span);
            (visits > MOST_VISITS).then(|| format!("{:.1} billion visits", visits as f64 / 1e9))
        }
        _ => None,
    }
}

fn table<'a>(
    report: &Report,
    name: &str,
    axis: &str,
    groups: impl IntoIterator<Item = &'a (String, Vec<Outcome>)>,
) -> Result<()> {
    let header = [
        "Design",
        axis,
        "Insert",
        "Cancel",
        "Expiry",
        "Idle wake-ups",
        "Heap per entry",
    ];
    let mut rows = Vec::new();
    for (label, outcomes) in groups {
        for ((design, _), outcome) in DESIGNS.iter().zip(outcomes) {
            let mut row = vec![(*design).to_owned(), label.clone()];
            match outcome {
                Ok(figures) => row.extend(cells(figures)),
                Err(obstacle) => row.push(format!("not run: {obstacle}")),
            }
            row.resize(header.len(), String::new());
            rows.push(row);
        }
    }
    report.table(name, &header, &rows)
}

fn cells(figures: &[f64]) -> [String; 5] {
    let nanos: fn(f64) -> String = |nanos| format!("{nanos:.1} ns");
    let cell = |place: usize, show: fn(f64) -> String| {
        figures
            .get(place)
            .copied()
            .map_or_else(|| "n/a".to_owned(), show)
    };
    [
        cell(INSERT, nanos),
        cell(CANCEL, nanos),
        cell(EXPIRY, nanos),
        cell(IDLE_WAKES, |wakes| format!("{wakes:.0}")),
        cell(HEAP, |bytes| format!("{bytes:.1} B")),
    ]
}

fn chart(sizes: &[usize], by_size: &[(String, Vec<Outcome>)]) -> Chart<'static> {
    let mut series = Vec::new();
    for (number, (design, _)) in DESIGNS.iter().enumerate() {
        for (end, place) in [("cancel", CANCEL), ("expiry", EXPIRY)] {
            let point = |(&size, (_, outcomes)): (&usize, &(String, Vec<Outcome>))| {
                let figures = outcomes[number].as_ref().ok()?;
                Some((size as f64, figures[INSERT] + figures.get(place)?))
            };
            let points: Vec<_> = sizes.iter().zip(by_size).filter_map(point).collect();
            if !points.is_empty() {
                let line = Series::new(format!("{design}, {end}"), number, points);
                series.push(Series {
                    dashed: place == EXPIRY,
                    ..line
                });
            }
        }
    }
    Chart {
        title: "An insert, then a cancel or an expiry",
        x: Axis::Log("Entries, due in 1 to 30 minutes"),
        y: Axis::Log("ns per entry"),
        series,
    }
}
