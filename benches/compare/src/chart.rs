//! Draws line charts as SVG.

use std::ops::Range;

use anyhow::{Result, ensure};
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::report::count;

const SIZE: (u32, u32) = (860, 460);
const LEGEND_WIDTH: u32 = 220;
const FONT: &str = "sans-serif";
/// A line with more points than this is a curve, and gets no markers.
const MOST_MARKERS: usize = 12;
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub struct Chart<'a> {
    pub title: &'a str,
    pub x: Axis<'a>,
    pub y: Axis<'a>,
    pub series: Vec<Series>,
}

/// A scale, with a title that names its unit.
#[derive(Clone, Copy)]
pub enum Axis<'a> {
    Linear(&'a str),
    Log(&'a str),
}

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    /// Series with the same number share a colour.
    pub colour: usize,
    pub dashed: bool,
}

impl Series {
    /// A solid line.
    pub fn new(name: impl Into<String>, colour: usize, points: Vec<(f64, f64)>) -> Self {
        Self {
            name: name.into(),
            points,
            colour,
            dashed: false,
        }
    }
}

impl Chart<'_> {
    pub fn to_svg(&self) -> Result<String> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x = self.x.range(points().map(|point| point.0))?;
        let y = self.y.range(points().map(|point| point.1))?;
        match (self.x, self.y) {
            (Axis::Linear(_), Axis::Linear(_)) => self.draw(x, y),
            (Axis::Linear(_), Axis::Log(_)) => self.draw(x, y.log_scale()),
            (Axis::Log(_), Axis::Linear(_)) => self.draw(x.log_scale(), y),
            (Axis::Log(_), Axis::Log(_)) => self.draw(x.log_scale(), y.log_scale()),
        }
    }

    fn draw<R, S>(&self, x: R, y: S) -> Result<String>
    where
        R: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
        S: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let mut svg = String::new();
        {
            let root = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            root.fill(&WHITE)?;
            // Beside the plot, the legend cannot hide a line.
            let (plot, legend) = root.split_horizontally(SIZE.0 - LEGEND_WIDTH);
            let mut plot = ChartBuilder::on(&plot)
                .caption(self.title, (FONT, 22))
                .margin(18)
                .x_label_area_size(45)
                .y_label_area_size(70)
                .build_cartesian_2d(x, y)?;
            plot.configure_mesh()
                .x_desc(self.x.title())
                .y_desc(self.y.title())
                .x_label_formatter(&tick_label)
                .y_label_formatter(&tick_label)
                .label_style((FONT, 16))
                .bold_line_style(BLACK.mix(0.15))
                .light_line_style(TRANSPARENT)
                .draw()?;

            for (row, series) in (0..).zip(&self.series) {
                let colour = COLOURS[series.colour % COLOURS.len()];
                let stroke = colour.stroke_width(2);
                let points = series.points.iter().copied();
                let y = 64 + 24 * row;
                if series.dashed {
                    plot.draw_series(DashedLineSeries::new(points.clone(), 7, 5, stroke))?;
                    for x in [0, 12, 24] {
                        legend.draw(&PathElement::new([(x, y), (x + 7, y)], stroke))?;
                    }
                } else {
                    plot.draw_series(LineSeries::new(points.clone(), stroke))?;
                    legend.draw(&PathElement::new([(0, y), (31, y)], stroke))?;
                }
                if points.len() <= MOST_MARKERS {
                    plot.draw_series(points.map(|at| Circle::new(at, 3, colour.filled())))?;
                }
                legend.draw(&Text::new(series.name.as_str(), (38, y - 6), (FONT, 16)))?;
            }
            root.present()?;
        }
        Ok(svg)
    }
}

impl Axis<'_> {
    fn title(&self) -> &str {
        let (Self::Linear(title) | Self::Log(title)) = self;
        title
    }

    /// From zero if linear; otherwise from a little below the values to the next power of ten.
    fn range(self, values: impl Iterator<Item = f64>) -> Result<Range<f64>> {
        let (low, high) = values.fold((f64::INFINITY, 0.0), |(low, high), value| {
            (value.min(low), value.max(high))
        });
        ensure!(high > 0.0, "nothing to draw on `{}`", self.title());
        Ok(match self {
            Self::Linear(_) => 0.0..high * 1.02,
            Self::Log(title) => {
                ensure!(low > 0.0, "{low} has no place on the log axis `{title}`");
                10f64.powf(low.log10().floor()).max(low / 2.0)..10f64.powf(high.log10().ceil())
            }
        })
    }
}

fn tick_label(&value: &f64) -> String {
    if value >= 1000.0 {
        count(value.round() as usize)
    } else {
        // Single precision drops the rounding error of a computed tick.
        (value as f32).to_string()
    }
}
