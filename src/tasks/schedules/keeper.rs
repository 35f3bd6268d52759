//! Puts back the definitions that this instance has stored, if another has replaced them with no higher version.
//!
//! Without it, an old instance that restarts during a deploy would have the last word. With it, the instances that
//! go on running do. It never creates a schedule, and it leaves a pause alone.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::calls::{read, try_replace};
use super::definition::Definition;
use super::draft::Draft;
use super::whole_queue::Pages;
use crate::error::Error;
use crate::tasks::handle::{Declaration, Handle};

/// The gaps between checks double from this, since a rival is likeliest just after a start.
const FIRST_GAP: Duration = Duration::from_secs(1);
/// A check may be left to another handle's that was half a gap ago, and the two together are under a minute.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// Up to this many are read by name, so that a few do not cost a reading of all that the queue has.
const READ_BY_NAME: usize = 16;

pub(super) fn declare(handle: &Arc<Handle>, name: &str, definition: &Definition) {
    if has_rivals(handle) {
        let declaration = Declaration {
            version: definition.version,
            json: definition.encode(),
        };
        (handle.shared.declared).insert(&handle.name, name, declaration);
        start(handle);
    }
}

/// It goes on until the handle is dropped.
pub(super) fn start(handle: &Arc<Handle>) {
    if has_rivals(handle) && !handle.schedules.has_keeper.swap(true, Relaxed) {
        (handle.shared.background).spawn(keep(Arc::downgrade(handle)));
    }
}

/// No other instance can reach a `memory:` store, so that needs no timer, and a test can skip a year.
fn has_rivals(handle: &Handle) -> bool {
    handle.shared.background.has_own_thread()
}

async fn keep(handle: Weak<Handle>) {
    let mut gap = FIRST_GAP;
    loop {
        tokio::time::sleep(gap).await;
        let is_open = |handle: &Arc<Handle>| !handle.shared.background.closing.is_set();
        let Some(handle) = handle.upgrade().filter(is_open) else {
            return;
        };
        let declared = (handle.shared.declared).start_check(&handle.name, gap / 2);
        if let Err(error) = check(&handle, declared).await {
            tracing::debug!(queue = handle.name, %error, "could not check the schedules");
        }
        gap = LONGEST_GAP.min(gap * 2);
    }
}

async fn check(handle: &Handle, mut doubtful: HashMap<String, Declaration>) -> Result<(), Error> {
    if doubtful.len() > READ_BY_NAME {
        let mut pages = Pages::of(handle);
        while let Some(page) = pages.next().await? {
            for stored in page.schedules {
                let is_same = |own: &Declaration| is_same(&own.json, &stored.definition);
                if doubtful.get(&stored.name).is_some_and(is_same) {
                    doubtful.remove(&stored.name);
                }
            }
        }
    }
    for (name, own) in &doubtful {
        put_back(handle, name, own).await?;
    }
    Ok(())
}

fn is_same(own: &str, stored: &str) -> bool {
    own == stored
        || matches!((Definition::decode(own), Definition::decode(stored)),
            (Ok(own), Ok(stored)) if own.is_same_as(&stored))
}

async fn put_back(handle: &Handle, name: &str, own: &Declaration) -> Result<(), Error> {
    let (declared, queue) = (&handle.shared.declared, &handle.name);
    let definition = Definition::decode(&own.json)?;
    let mut began_ms = None;
    loop {
        let (stored, now_ms) = read(handle, name).await?;
        let began_ms = *began_ms.get_or_insert(now_ms);
        let draft = stored.and_then(|stored| Draft::of(&stored, now_ms).ok());
        let Some(draft) = draft.filter(|draft| draft.definition.version <= own.version) else {
            // It has been removed or outdated, so whatever has its name from now on is not this instance's.
            declared.forget_if(queue, name, |present| present.is(own));
            return Ok(());
        };
        // Asked after the read, which may have seen a change that this instance has made since.
        if draft.definition.is_same_as(&definition) || !declared.has(queue, name, own) {
            return Ok(());
        }
        if try_replace(handle, draft, &definition, began_ms).await? {
            tracing::warn!(queue, schedule = name, "put back this instance's schedule");
            return Ok(());
        }
    }
}
