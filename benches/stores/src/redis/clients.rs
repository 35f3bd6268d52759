//! Several clients of one queue, each with connections of its own, that share the calls in flight.

use std::time::SystemTime;

use anyhow::Result;
use duewheel_support::bench::worker::{Handler, Worked};
use futures_util::future::try_join_all;
use tokio::sync::watch;

use super::rates::{Contender, Tally};

pub struct Clients<C>(Vec<C>);

impl<C> Clients<C> {
    pub async fn open(count: usize, open: impl AsyncFn() -> Result<C>) -> Result<Self> {
        Ok(Self(try_join_all((0..count).map(|_| open())).await?))
    }

    pub fn first(&self) -> &C {
        &self.0[0]
    }

    fn pick(&self, number: u64) -> &C {
        &self.0[number as usize % self.0.len()]
    }
}

impl<C: Worked> Worked for Clients<C> {
    async fn add_at(&self, number: u64, due: SystemTime) -> Result<()> {
        self.pick(number).add_at(number, due).await
    }

    async fn work_until(&self, stop: impl Future, slots: usize, handler: Handler) -> Result<()> {
        let (stop_all, stopped) = watch::channel(());
        let stopping = async {
            stop.await;
            drop(stop_all);
            Ok(())
        };
        let workers = self.0.iter().map(async |client| {
            let (mut stopped, slots) = (stopped.clone(), slots / self.0.len());
            (client.work_until(stopped.changed(), slots, handler.clone())).await
        });
        tokio::try_join!(stopping, try_join_all(workers)).map(drop)
    }
}

impl<C: Contender> Contender for Clients<C> {
    async fn cancel(&self, number: u64) -> Result<()> {
        self.pick(number).cancel(number).await
    }

    async fn tally(&self) -> Result<Tally> {
        self.first().tally().await
    }
}
