//! Logs and counts what the stores report, so that it is the same on every store.

use std::sync::Arc;

use super::metrics::{self, Counted};
use crate::tasks::backend::{Event, Observer};
use crate::tasks::model::Transition;

pub fn observer(queue: &str) -> Observer {
    let queue = queue.to_owned();
    Arc::new(move |events| events.iter().for_each(|event| report(&queue, event)))
}

fn report(queue: &str, event: &Event) {
    let id = &*event.id;
    match event.transition {
        Transition::Expired => {
            tracing::warn!(queue, id, "lease expired");
            metrics::count(queue, Counted::LeaseExpired, 1);
        }
        Transition::Dead => {
            tracing::warn!(queue, id, "task is dead");
            metrics::count(queue, Counted::Dead, 1);
        }
        Transition::Retried => {
            tracing::debug!(queue, id, "task will be retried");
            metrics::count(queue, Counted::Retried, 1);
        }
        Transition::FailedAndSuperseded => {
            tracing::warn!(queue, id, "task failed, and a higher version took over");
        }
        Transition::Superseded => tracing::debug!(queue, id, "task superseded"),
    }
}
