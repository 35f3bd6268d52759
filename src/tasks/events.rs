//! Logs what the stores report, so that every store is logged alike.

use std::sync::Arc;

use super::backend::{Event, Observer};
use super::model::Transition;

pub(super) fn observer(queue: &str) -> Observer {
    let queue = queue.to_owned();
    Arc::new(move |events| events.iter().for_each(|event| log(&queue, event)))
}

fn log(queue: &str, event: &Event) {
    let id = &*event.id;
    match event.transition {
        Transition::Expired => tracing::warn!(queue, id, "lease expired"),
        Transition::Dead => tracing::warn!(queue, id, "task is dead"),
        Transition::Retried => tracing::debug!(queue, id, "task will be retried"),
        Transition::Superseded => tracing::debug!(queue, id, "task superseded"),
    }
}
