//! The ways that duewheel offers.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use duewheel::SharedDelayMap;
use duewheel::rabbitmq::RabbitQueue;
use duewheel::tasks::{Options, Store, Task, TaskQueue};
use duewheel_support::bench::flight::IN_FLIGHT;
use duewheel_support::postgres_server::psql;
use futures_util::{Stream, StreamExt};

use super::service::Way;

fn delay_until(deadline: SystemTime) -> Duration {
    (deadline.duration_since(SystemTime::now())).unwrap_or_default()
}

impl Way for SharedDelayMap<u64, ()> {
    async fn place(&self, id: u64, deadline: SystemTime) -> Result<()> {
        self.insert(id, (), delay_until(deadline))?;
        Ok(())
    }

    async fn pay(&self, id: u64) -> Result<()> {
        let _ = self.cancel(&id);
        Ok(())
    }

    fn expiries(&self) -> impl Stream<Item = Result<(u64, SystemTime)>> {
        self.clone().map(|due| Ok((due.key, SystemTime::now())))
    }
}

impl Way for RabbitQueue<u64> {
    async fn place(&self, id: u64, deadline: SystemTime) -> Result<()> {
        Ok(self.publish(&id, delay_until(deadline)).await?)
    }

    /// A broker cannot cancel, so the timeout arrives and is ignored.
    async fn pay(&self, _id: u64) -> Result<()> {
        Ok(())
    }

    fn expiries(&self) -> impl Stream<Item = Result<(u64, SystemTime)>> {
        self.consumer().then(async |delivery| {
            let (delivery, arrived) = (delivery?, SystemTime::now());
            delivery.ack().await?;
            Ok((*delivery.payload(), arrived))
        })
    }
}

pub struct Tasks {
    queue: TaskQueue<u64>,
    url: String,
}

impl Tasks {
    pub async fn open(url: &str) -> Result<Self> {
        let store = Store::open(url).await?;
        Ok(Self {
            queue: store.queue("orders", Options::default()).await?,
            url: url.to_owned(),
        })
    }
}

impl Way for Tasks {
    async fn place(&self, id: u64, deadline: SystemTime) -> Result<()> {
        let task = Task::new(id.to_string(), id).at(deadline);
        self.queue.add(task).await?;
        Ok(())
    }

    async fn pay(&self, id: u64) -> Result<()> {
        let _ = self.queue.cancel(&id.to_string()).await?;
        Ok(())
    }

    fn expiries(&self) -> impl Stream<Item = Result<(u64, SystemTime)>> {
        let acks = self.queue.consumer().map(async |lease| {
            let (lease, arrived) = (lease?, SystemTime::now());
            lease.ack().await?;
            Ok((*lease.payload(), arrived))
        });
        acks.buffer_unordered(IN_FLIGHT)
    }

    /// PostgreSQL's statements, or Redis's scripts and checks of a subscription, as the server counts them.
    /// `sqlite:` has no server to ask.
    fn queries(&self) -> Result<Option<u64>> {
        if self.url.starts_with("postgres:") {
            let count = "select sum(calls) from pg_stat_statements
                where query not like '%pg_stat_statements%'";
            return Ok(Some(psql(&self.url, count).parse()?));
        }
        if !self.url.starts_with("redis:") {
            return Ok(None);
        }
        let mut connection = redis::Client::open(&*self.url)?.get_connection()?;
        let mut command = redis::cmd("INFO");
        let info: redis::InfoDict = command.arg("commandstats").query(&mut connection)?;
        let calls = ["evalsha", "eval", "hello"].into_iter().filter_map(|name| {
            let line: String = info.get(&format!("cmdstat_{name}"))?;
            line.split(['=', ',']).nth(1)?.parse::<u64>().ok()
        });
        Ok(Some(calls.sum()))
    }
}
