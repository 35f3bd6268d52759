//! Cost per operation against the size of the queue.

use anyhow::Result;

use super::{Duel, OURS, THEIRS, ratio};
use crate::report::{Axis, Chart, Report, Series, count};
use crate::sample::cli_name;
use crate::workloads::Workload::{Drain, Insert, Remove, Reset};

pub fn report(report: &Report, duel: &mut Duel) -> Result<()> {
    let sizes = report.sizes();
    let last = sizes.len() - 1;
    let mut header = vec!["ns per operation".to_owned()];
    header.extend(sizes.iter().copied().map(count));
    header.push(format!(
        "{} / {}",
        count(sizes[last]),
        count(sizes[last - 1])
    ));

    let (mut rows, mut series) = (Vec::new(), Vec::new());
    for (colour, workload) in [Insert, Reset, Remove, Drain].into_iter().enumerate() {
        let pairs: Vec<_> = sizes
            .iter()
            .map(|&entries| duel.first_figures(workload, entries))
            .collect::<Result<_>>()?;
        for (side, queue) in [OURS, THEIRS].into_iter().enumerate() {
            let costs: Vec<_> = pairs.iter().map(|pair| pair[side]).collect();
            let name = format!("{}, {queue}", cli_name(workload));
            let mut row = vec![name.clone()];
            row.extend(costs.iter().map(|cost| format!("{cost:.1}")));
            row.push(ratio(costs[last], costs[last - 1]));
            rows.push(row);

            let points = sizes.iter().map(|&size| size as f64).zip(costs).collect();
            series.push(Series {
                dashed: queue == THEIRS,
                ..Series::new(name, colour, points)
            });
        }
    }
    report.table("scale", &header, &rows)?;
    report.chart(
        "scale",
        &Chart {
            title: "Cost per operation (lower is better)",
            x: Axis::Log("Entries in the queue"),
            y: Axis::Log("Time per operation (ns)"),
            series,
        },
    )
}
