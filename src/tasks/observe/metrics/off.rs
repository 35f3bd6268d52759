//! The calls of `on` and `sampler`, for a build without the feature `metrics`.

use std::sync::Arc;

use super::Counted;
use crate::tasks::Stats;
use crate::tasks::backend::{ClaimedTask, QueueStore};
use crate::tasks::background::Background;

pub fn count(_queue: &str, _: Counted, _times: usize) {}

#[derive(Default)]
pub struct Samplers {}

#[derive(Default)]
pub struct Metrics {}

impl Metrics {
    pub fn start(_queue: &str, _: &Arc<dyn QueueStore>, _: &Arc<Background>, _: &Samplers) -> Self {
        Self {}
    }

    pub fn task_done(&self) {}

    pub fn claimed(&self, _: &dyn QueueStore, _: &[ClaimedTask]) {}

    pub fn time_handler(&self) -> impl Sized {}

    pub fn stats_read(&self, _: &Stats) {}
}
