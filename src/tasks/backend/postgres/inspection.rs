//! Looking at many queues in one statement: their stats, and whether they have anything near.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, column};
use super::failure::{Failure, wrong_shape};
use super::queue::Queue;
use super::session::{Reply, Request, call};
use super::statement::{Statement, argument};
use crate::error::Error;
use crate::tasks::backend::server::{Alarm, Lane, Watched};
use crate::tasks::model::time::system_time;
use crate::tasks::{Counts, Stats};

/// If each of these queues has as many tasks as are ever counted, the statement takes about a second.
pub(super) const STATS_AT_ONCE: f32 = 64.0;
/// A look has no bookmark, so it is slow on a queue whose dead rows a long transaction keeps. Such a queue is
/// then left to its own claims, for this many times as long as the look took.
const SLOW_LOOK_REST: u32 = 100;
const REST_AFTER_SILENCE: Duration = Duration::from_secs(5 * 60);

pub(super) async fn stats(queue: &Queue) -> Result<Stats, Error> {
    let ask = async || match call(&queue.client, Lane::Slow, Request::Stats(queue.key)).await? {
        Reply::Rows(mut rows) => rows.pop().ok_or_else(wrong_shape),
        _ => Err(wrong_shape()),
    };
    let mut row = ask().await?;
    if column(&row, "is_behind")? {
        queue.catch_up().await?;
        row = ask().await?;
    }
    let next_due_ms: Option<i64> = column(&row, "next_due_ms")?;
    Ok(Stats {
        counts: read_counts(&row)?,
        estimated: column(&row, "estimated")?,
        paused: column(&row, "paused")?,
        copying: column(&row, "copying")?,
        lag: Duration::from_millis(column::<i64>(&row, "lag_ms")?.cast_unsigned()),
        next_due: next_due_ms.map(i64::cast_unsigned).map(system_time),
    })
}

/// One row for each key.
pub(super) async fn query_stats(
    connection: &Connection,
    keys: &[i64],
) -> Result<Vec<Row>, Failure> {
    let arguments = [(&keys as _, Type::INT8_ARRAY)];
    (connection.query("select * from duewheel.stats($1)", &arguments)).await
}

pub(super) fn read_counts(row: &Row) -> Result<Counts, Error> {
    let counts: Vec<i64> = column(row, "counts")?;
    let counts = <[i64; 5]>::try_from(counts).map_err(|_| wrong_shape())?;
    Ok(Counts::from_array(counts.map(i64::cast_unsigned)))
}

impl Queue {
    /// A busy queue needs no look, and is the likeliest to have dead rows.
    pub fn note_tasks_claimed(&self) {
        self.rest_from_looks(Self::LOOK_EVERY);
    }

    fn rest_from_looks(&self, length: Duration) {
        let mut next_look = self.next_look();
        *next_look = (Instant::now() + length).max(*next_look);
    }

    fn next_look(&self) -> MutexGuard<'_, Instant> {
        (self.next_look.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watched for Queue {
    type Key = i64;

    /// `duewheel.near_ms` is longer.
    const LOOK_EVERY: Duration = Duration::from_secs(1);
    const LOOK_AT_ONCE: usize = 8_192;

    fn key(&self) -> i64 {
        self.key
    }

    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    async fn look(queues: &[Arc<Self>], lane: Lane) -> Result<Vec<bool>, Error> {
        let now = Instant::now();
        let keys = queues
            .iter()
            .map(|queue| (*queue.next_look() <= now).then_some(queue.key));
        let keys = Vec::from_iter(keys);
        let mut near = Vec::from_iter(keys.iter().map(Option::is_none));
        let arguments = vec![argument(keys, Type::INT8_ARRAY)];
        let look = Statement::new("select * from duewheel.look($1)", arguments);
        let rows = look.rows(&queues[0].client, lane).await.inspect_err(|_| {
            // It may have met such a queue, which must not hold up the lane for work again and again.
            if lane == Lane::Work && now.elapsed() >= queues[0].client.time_limit {
                (queues.iter()).for_each(|queue| queue.rest_from_looks(REST_AFTER_SILENCE));
            }
        });
        for row in rows? {
            let place = (column::<i64>(&row, "place")? as usize).wrapping_sub(1);
            let took =
                Duration::from_micros(column::<i64>(&row, "took_us")?.max(0).cast_unsigned());
            (queues.get(place).ok_or_else(wrong_shape)?).rest_from_looks(took * SLOW_LOOK_REST);
            near[place] |= column::<bool>(&row, "is_near")?;
        }
        Ok(near)
    }
}
