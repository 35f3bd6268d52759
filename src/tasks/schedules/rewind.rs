//! Brings schedules back after the clock has been set back.
//!
//! A clock that was fast for a moment leaves each next occurrence far ahead. A store cannot tell that from a
//! long period, so it keeps the latest time from which any schedule was worked out. A claim says when that
//! is ahead of the clock.

use super::draft::{Draft, commit_all};
use super::schedule::{END_MS, Rule};
use super::whole_queue::Pages;
use crate::error::Error;
use crate::tasks::backend::{QueueChange, StoredSchedule};
use crate::tasks::handle::Handle;
use crate::tasks::model::time::{floor_millis, is_set_back};

/// The first occurrence after now. It is after the last one too, unless the clock is far behind that.
pub(super) fn next_occurrence(rule: &Rule, last_ms: Option<u64>, now_ms: u64) -> u64 {
    let last_ms = last_ms.filter(|&last_ms| !is_set_back(last_ms, now_ms));
    let after_ms = now_ms.max(last_ms.unwrap_or(0));
    rule.first_from(after_ms + 1).unwrap_or(END_MS)
}

/// False if some are left for an instance that can work out their times.
pub(super) async fn rewind_all(handle: &Handle) -> Result<bool, Error> {
    let (mut pages, mut is_whole) = (Pages::of(handle), true);
    while let Some(page) = pages.next().await? {
        let mut drafts = Vec::new();
        for stored in &page.schedules {
            match rewind(stored, floor_millis(page.now)) {
                Ok(draft) => drafts.extend(draft),
                Err(_) => is_whole = false,
            }
            tokio::task::coop::consume_budget().await;
        }
        // A write is refused only if someone else has just worked the schedule out.
        commit_all(handle, drafts).await?;
    }
    if is_whole {
        handle.store.change(QueueChange::SchedulesRewound).await?;
        tracing::warn!(queue = handle.name, "the clock was set back");
    }
    Ok(is_whole)
}

fn rewind(stored: &StoredSchedule, now_ms: u64) -> Result<Option<Draft>, Error> {
    let mut draft = Draft::of(stored, now_ms)?;
    let rule = draft.definition.rule()?;
    let next_ms = next_occurrence(&rule, draft.last_ms, now_ms);
    Ok((next_ms < draft.next_ms).then(|| {
        draft.set_next(&rule, next_ms);
        draft
    }))
}
