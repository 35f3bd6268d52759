//! The calls of `on` and `sampler`, for a build without the feature `metrics`.

use super::Counted;
use crate::tasks::Stats;
use crate::tasks::backend::ClaimedTask;
use crate::tasks::handle::Handle;

pub fn count(_queue: &str, _: Counted, _times: usize) {}

#[derive(Default)]
pub struct Samplers {}

#[derive(Default)]
pub struct Metrics {}

impl Metrics {
    pub fn start(_: &Handle, _: &Samplers) -> Self {
        Self {}
    }

    pub fn task_done(&self) {}

    pub fn claimed(&self, _: &Handle, _: &[ClaimedTask]) {}

    pub fn time_handler(&self) -> impl Sized {}

    pub fn stats_read(&self, _: &Stats) {}
}
