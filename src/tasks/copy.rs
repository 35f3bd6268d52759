//! Copies every queue of one store into another, written once for all the stores.
//!
//! A copy first leaves a *marker* on each queue of the target, which stops claims there. It then
//! imports the tasks, and only then drops the markers. A later copy from the same source knows an
//! interrupted one by them.

use serde::{Deserialize, Serialize};

use super::backend::{Bulk, Opening, QueueChange};
use super::handle::Handle;
use super::model::Entry;
use super::{Store, schedules};
use crate::error::{Error, Kind};

#[derive(Serialize, Deserialize)]
struct Marker {
    source: String,
    /// A resumed copy drops the tasks that arrived no later, which are those that it had imported.
    /// Once all is imported it is the whole source's, and shows whether that has been added to since.
    last_arrival: u64,
    /// Every queue has been imported, and some may have lost their markers and be in use.
    is_imported: bool,
}

/// One queue, in both stores.
struct Pair {
    from: Handle,
    to: Handle,
    /// What an interrupted copy left.
    marker: Option<Marker>,
}

impl Store {
    /// Copies every queue into `target`, and returns how many ids those queues then hold. The stores
    /// can be of any kinds, and this one is left as it was.
    ///
    /// It is no snapshot, so **stop everything that uses this store first**. Every task keeps its
    /// state, times, attempts, error, headers and place in the order, and every schedule its next
    /// and last times. A paused queue stays paused.
    /// A leased task arrives due with its attempt given back, or done if it has a successor.
    ///
    /// Nothing can be claimed from those queues of `target` until the copy ends. If it fails, is
    /// dropped or is killed, call it again: it starts afresh. So **do not use `target` until the copy
    /// has ended**: a task that is cancelled there comes back. One that is added there stays, unless
    /// this store has the same id at the same or a higher version. To give the copy up,
    /// [delete](Self::delete_queue) the queues there.
    ///
    /// ```
    /// # use duewheel::tasks::{Error, Store};
    /// # async fn grow() -> Result<(), Error> {
    /// let old = Store::open_existing("sqlite:shop.db").await?;
    /// let new = Store::open("redis://cache").await?;
    /// old.copy_to(&new).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`], with nothing copied, if `target` already has tasks in one of
    /// these queues, or if either store has an unfinished copy from elsewhere.
    pub async fn copy_to(&self, target: &Store) -> Result<u64, Error> {
        let source = self.backend.identity();
        if source == target.backend.identity() {
            return refuse(format!("{source} cannot be copied to itself"));
        }
        let mut pairs = Vec::new();
        for name in self.queues().await? {
            let (from, to) = (
                self.inspect_as(&name, Opening::Existing).await?,
                target.inspect(&name).await?,
            );
            pairs.push(Pair::read(from, to, &source).await?);
        }
        let mut markers = pairs.iter().filter_map(|pair| pair.marker.as_ref());
        let count = match markers.find(|marker| marker.is_imported) {
            Some(marker) if last_arrival(&pairs).await? > marker.last_arrival => {
                return refuse(format!(
                    "{source} was added to after an earlier copy had all but finished, and the target may be in use: to copy again, delete the target's queues"
                ));
            }
            Some(_) => count_all(&pairs).await?,
            None => import_all(&pairs, &source).await?,
        };
        // In order, so that the marker which says that all is imported goes last.
        for pair in &pairs {
            pair.to.store.change(QueueChange::EndCopy).await?;
        }
        Ok(count)
    }
}

async fn import_all(pairs: &[Pair], source: &str) -> Result<u64, Error> {
    for pair in pairs.iter().filter(|pair| pair.marker.is_none()) {
        pair.check_target_is_empty().await?;
    }
    for pair in pairs {
        pair.prepare(source).await?;
    }
    for pair in pairs {
        pair.import().await?;
    }
    let count = count_all(pairs).await?;
    if let Some(last) = pairs.last() {
        last.mark(source, Some(last_arrival(pairs).await?), true)
            .await?;
    }
    Ok(count)
}

/// In the whole source.
async fn last_arrival(pairs: &[Pair]) -> Result<u64, Error> {
    let mut last = 0;
    for pair in pairs {
        last = last.max(pair.from.store.info().await?.last_arrival);
    }
    Ok(last)
}

/// Counted afterwards, since an export may give a record twice.
async fn count_all(pairs: &[Pair]) -> Result<u64, Error> {
    let mut count = 0;
    for pair in pairs {
        count += pair.to.store.counts().await?.total();
    }
    Ok(count)
}

impl Pair {
    async fn read(from: Handle, to: Handle, source: &str) -> Result<Self, Error> {
        let name = &from.name;
        if from.store.info().await?.copy_marker.is_some() {
            return refuse(format!(
                "the source's queue {name:?} is itself an unfinished copy: finish that first"
            ));
        }
        let marker = (to.store.info().await?.copy_marker.as_deref())
            .map(serde_json::from_str::<Marker>)
            .transpose()
            .map_err(|error| Kind::Incompatible.because("a copy's marker is damaged", error))?;
        if let Some(other) = marker.as_ref().filter(|marker| marker.source != source) {
            return refuse(format!(
                "the target's queue {name:?} is an unfinished copy of {}: finish that, or delete the queue",
                other.source
            ));
        }
        Ok(Self { from, to, marker })
    }

    async fn check_target_is_empty(&self) -> Result<(), Error> {
        match self.to.store.stats().await?.counts.total() {
            0 => Ok(()),
            _ => refuse(format!(
                "the target already has tasks in the queue {:?}",
                self.to.name
            )),
        }
    }

    async fn prepare(&self, source: &str) -> Result<(), Error> {
        // The source may have been used since the interrupted copy, so none of that is kept.
        let Some(Marker { last_arrival, .. }) = self.marker else {
            return self.mark(source, None, false).await;
        };
        self.to.bulk(Bulk::Clear { last_arrival }).await?;
        // What is left was added to the target. A higher bound would let the next try drop it.
        let has_own_tasks = self.to.store.stats().await?.counts.total() > 0;
        self.mark(source, has_own_tasks.then_some(last_arrival), false)
            .await
    }

    async fn mark(&self, source: &str, bound: Option<u64>, is_imported: bool) -> Result<(), Error> {
        let last_arrival = self.from.store.info().await?.last_arrival;
        let marker = Marker {
            source: source.to_owned(),
            last_arrival: bound.unwrap_or(last_arrival),
            is_imported,
        };
        let change = QueueChange::MarkCopy {
            marker: serde_json::to_string(&marker).expect("a marker always encodes"),
            last_arrival,
        };
        self.to.store.change(change).await
    }

    async fn import(&self) -> Result<(), Error> {
        let (from, to) = (&self.from.store, &self.to.store);
        let mut page = Some(from.export(None).await?);
        while let Some(exported) = page {
            let movable =
                |(id, record)| Some((id, Entry::new(Some(record), exported.now).export()?));
            let records = exported.records.into_iter().filter_map(movable).collect();
            let read_next = async {
                match exported.next {
                    Some(cursor) => from.export(Some(cursor)).await.map(Some),
                    None => Ok(None),
                }
            };
            (page, ()) = tokio::try_join!(read_next, to.import(records))?;
        }
        schedules::copy_all(&self.from, &self.to).await?;
        if from.info().await?.is_paused {
            to.change(QueueChange::Pause).await?;
        }
        tracing::debug!(queue = self.to.name, "queue copied");
        Ok(())
    }
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Kind::InvalidInput.error(message))
}
