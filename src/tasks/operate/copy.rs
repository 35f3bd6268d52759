//! Copies every queue of one store into another, written once for all the stores.
//!
//! A copy goes only into queues that the target does not have. It leaves a *marker* on each, which stops
//! claims and changes there, so a marked queue holds nothing but what the copy brought. A later copy from
//! the same source simply empties it and starts again. The markers go once every queue is filled.

use serde::{Deserialize, Serialize};

use super::take_steps;
use crate::error::{Error, Kind};
use crate::tasks::backend::{Bulk, Opening, QueueChange};
use crate::tasks::handle::Handle;
use crate::tasks::model::Entry;
use crate::tasks::{Store, schedules};

/// Later than every arrival, and still a number on every store.
const ALL_ARRIVALS: u64 = i64::MAX as u64;

#[derive(Serialize, Deserialize)]
struct Marker {
    copy_of: String,
    /// Only on the last queue, whose marker goes last.
    filled: Option<Filled>,
}

/// Every queue has been filled, and some may have lost their markers and be in use.
#[derive(Clone, Serialize, Deserialize)]
struct Filled {
    count: u64,
    source: Fingerprint,
}

/// Enough of a store's state to show that it has been in use.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Fingerprint {
    last_arrival: u64,
    /// The tasks that are neither done nor dead, in the queues that can be counted exactly.
    unfinished: u64,
}

/// One queue, in both stores.
struct Pair {
    from: Handle,
    to: Handle,
}

impl Store {
    /// Moves a stopped service to another store: copies every queue into `target`, and returns how many
    /// ids that was. The stores can be of any kinds, and this one is left as it was.
    ///
    /// Every task keeps its state, times, attempts, error, headers and place in the order, and every
    /// schedule its next and last times. A paused queue stays paused. A leased task arrives due with its
    /// attempt given back, or done if it has a successor.
    ///
    /// Until the copy ends, those queues of `target` deliver nothing and refuse changes. If it fails, is
    /// dropped or is killed, call it again. To give it up, [delete](Self::delete_queue) the queues there.
    ///
    /// ```
    /// # use duewheel::tasks::{Error, Store};
    /// # async fn grow() -> Result<(), Error> {
    /// let old = Store::open_existing("sqlite:shop.db").await?;
    /// let new = Store::open("redis://queues").await?;
    /// old.copy_to(&new).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::is_invalid_input`], with nothing copied, if `target` already [lists](Self::queues) one
    ///   of these queues, even an empty one, or if either store has an unfinished copy from elsewhere.
    /// - [`Error::is_unavailable`] if this store is found to have been in use during the copy.
    pub async fn copy_to(&self, target: &Store) -> Result<u64, Error> {
        let source = self.backend.identity();
        if source == target.backend.identity() {
            return refuse(format!("{source} cannot be copied to itself"));
        }
        let (names, mut pairs) = (self.every_queue().await?, Vec::new());
        for name in &names {
            let from = self.inspect_as(name, Opening::Existing).await?;
            if from.store.info().await?.copy_marker.is_some() {
                return refuse(format!(
                    "the source's queue {name:?} is itself an unfinished copy: finish that first"
                ));
            }
            let to = target.inspect(name).await?;
            pairs.push(Pair { from, to });
        }
        let filled = match pairs.last() {
            Some(last) => last.marker(&source).await?.and_then(|marker| marker.filled),
            None => None,
        };
        let count = match filled {
            Some(filled) if filled.source.has_changed(&pairs).await? => {
                return refuse(format!(
                    "{source} was used after an earlier copy had all but finished, and the target may be in use: to copy again, delete the target's queues"
                ));
            }
            Some(filled) => {
                for Pair { to, .. } in &pairs {
                    if !to.store.info().await?.is_listed {
                        return refuse(format!(
                            "the target's queue {:?} was deleted after an earlier copy had all but finished: to copy again, delete the target's other queues",
                            to.name
                        ));
                    }
                }
                filled.count
            }
            None => {
                for pair in &pairs {
                    pair.check_target(&source).await?;
                }
                target.delete_leftovers(&source, &names).await?;
                fill_all(&pairs, &source).await?
            }
        };
        for pair in &pairs {
            pair.finish().await?;
        }
        Ok(count)
    }

    async fn every_queue(&self) -> Result<Vec<String>, Error> {
        let mut found = self.queue_names().await?;
        found.unreachable.pop().map_or(Ok(found.names), Err)
    }

    /// Deletes what an interrupted copy brought of the queues that its source no longer has.
    async fn delete_leftovers(&self, source: &str, kept: &[String]) -> Result<(), Error> {
        for name in self.every_queue().await? {
            if kept.binary_search(&name).is_ok() {
                continue;
            }
            let queue = self.inspect_as(&name, Opening::Existing).await?;
            let marker = match queue.store.info().await {
                // A queue in another format is not this copy's.
                Err(error) if error.is_incompatible() => None,
                info => info?.copy_marker.as_deref().and_then(Marker::decode),
            };
            if marker.is_some_and(|marker| marker.copy_of == source) {
                empty(&queue).await?;
                queue.store.change(QueueChange::Forget).await?;
            }
        }
        Ok(())
    }
}

async fn fill_all(pairs: &[Pair], source: &str) -> Result<u64, Error> {
    let (before, mut count) = (Fingerprint::of(pairs).await?, 0);
    for pair in pairs {
        pair.mark(source, None).await?;
    }
    for pair in pairs {
        count += pair.fill().await?;
    }
    let interrupted = |why| Err(Kind::Unavailable.error(format!("{why}, and copy again")));
    if before.has_changed(pairs).await? {
        return interrupted(format!(
            "{source} was in use during the copy: stop what uses it"
        ));
    }
    for pair in pairs {
        if pair.marker(source).await?.is_none() {
            let name = &pair.to.name;
            return interrupted(format!(
                "the target's queue {name:?} was deleted during the copy: delete what is left of it"
            ));
        }
    }
    if let Some(last) = pairs.last() {
        let filled = Filled {
            count,
            source: before,
        };
        last.mark(source, Some(filled)).await?;
    }
    Ok(count)
}

impl Marker {
    fn decode(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }
}

impl Fingerprint {
    async fn of(pairs: &[Pair]) -> Result<Self, Error> {
        let mut print = Self::default();
        for Pair { from, .. } in pairs {
            print.last_arrival = (print.last_arrival).max(from.store.info().await?.last_arrival);
            let stats = from.store.stats().await?;
            if !stats.estimated {
                print.unfinished += stats.counts.waiting + stats.counts.due + stats.counts.leased;
            }
        }
        Ok(print)
    }

    async fn has_changed(&self, pairs: &[Pair]) -> Result<bool, Error> {
        let now = Self::of(pairs).await?;
        Ok(now.last_arrival > self.last_arrival || now.unfinished != self.unfinished)
    }
}

impl Pair {
    /// The target's marker. It refuses one that is not from `source`.
    async fn marker(&self, source: &str) -> Result<Option<Marker>, Error> {
        let Some(json) = self.to.store.info().await?.copy_marker else {
            return Ok(None);
        };
        let other = match Marker::decode(&json) {
            Some(marker) if marker.copy_of == source => return Ok(Some(marker)),
            Some(marker) => format!("of {}: finish that, or delete the queue", marker.copy_of),
            None => "by another release: delete the queue".to_owned(),
        };
        let name = &self.to.name;
        refuse(format!(
            "the target's queue {name:?} is an unfinished copy {other}"
        ))
    }

    /// A queue stays listed when it is empty, so this also knows one that has run an earlier copy's tasks.
    async fn check_target(&self, source: &str) -> Result<(), Error> {
        if self.marker(source).await?.is_none() && self.to.store.info().await?.is_listed {
            return refuse(format!(
                "the target already has tasks or schedules in the queue {:?}, or has had: to replace them, delete that queue first",
                self.to.name
            ));
        }
        Ok(())
    }

    async fn mark(&self, source: &str, filled: Option<Filled>) -> Result<(), Error> {
        let copy_of = source.to_owned();
        let marker = serde_json::to_string(&Marker { copy_of, filled });
        let change = QueueChange::MarkCopy {
            marker: marker.expect("a marker always encodes"),
            last_arrival: self.from.store.info().await?.last_arrival,
        };
        self.to.store.change(change).await
    }

    /// Gives the number of ids.
    async fn fill(&self) -> Result<u64, Error> {
        let (from, to) = (&self.from.store, &self.to.store);
        empty(&self.to).await?;
        let (mut page, mut sent) = (Some(from.export(None).await?), 0);
        while let Some(exported) = page {
            let movable =
                |(id, record)| Some((id, Entry::new(Some(record), exported.now).export()?));
            let records = Vec::from_iter(exported.records.into_iter().filter_map(movable));
            sent += records.len() as u64;
            let read_next = async {
                match exported.next {
                    Some(cursor) => from.export(Some(cursor)).await.map(Some),
                    None => Ok(None),
                }
            };
            (page, ()) = tokio::try_join!(read_next, to.import(records))?;
        }
        schedules::copy_all(&self.from, &self.to).await?;
        tracing::debug!(queue = self.to.name, "queue copied");
        // An export may give a record twice, so the target's own count is better where it has one.
        let stats = to.stats().await?;
        Ok(if stats.estimated {
            sent
        } else {
            stats.counts.total()
        })
    }

    /// Drops the marker, unless an interrupted copy has.
    async fn finish(&self) -> Result<(), Error> {
        let to = &self.to.store;
        if to.info().await?.copy_marker.is_some() {
            if self.from.store.info().await?.is_paused {
                to.change(QueueChange::Pause).await?;
            }
            to.change(QueueChange::EndCopy).await?;
        }
        Ok(())
    }
}

/// Removes all that a copy brought.
async fn empty(target: &Handle) -> Result<(), Error> {
    schedules::remove_all(target).await?;
    let last_arrival = ALL_ARRIVALS;
    take_steps(target, Bulk::Clear { last_arrival })
        .await
        .map(drop)
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Kind::InvalidInput.error(message))
}
