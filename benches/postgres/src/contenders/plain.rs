//! The least that a timeout can cost: a row in a table with indexes on the id and the due time.

use std::ops::Range;

use anyhow::Result;
use duewheel_support::bench::work::{self, Day};
use sqlx::{PgPool, PgTransaction};

use super::Producer;
use crate::database::Database;

pub struct Plain(PgPool);

impl Producer for Plain {
    const NAME: &str = "A plain INSERT";
    const TABLE: &str = "timeouts";
    const COLUMNS: &[(&str, &str)] = &[
        ("id", "task.id"),
        ("payload", "task.payload"),
        ("due_ms", "task.due_ms"),
    ];

    async fn open(database: &Database) -> Result<Self> {
        let schema = "create table timeouts (
                id text primary key, payload text not null, due_ms bigint not null,
                attempts int not null default 0);
            create index on timeouts (due_ms)";
        database.run(schema).await?;
        Ok(Self(database.pool.clone()))
    }

    async fn add_batch(&self, numbers: Range<u64>, day: Day) -> Result<()> {
        let mut transaction = self.0.begin().await?;
        for number in numbers {
            // Since `add_in` refuses an id that is there already.
            let delete = sqlx::query("delete from timeouts where id = $1").bind(work::id(number));
            delete.execute(&mut *transaction).await?;
            self.add_in(&mut transaction, number, day).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn add_in(
        &self,
        transaction: &mut PgTransaction<'_>,
        number: u64,
        day: Day,
    ) -> Result<()> {
        sqlx::query("insert into timeouts values ($1, $2, $3)")
            .bind(work::id(number))
            .bind(work::payload(number))
            .bind(day.due_ms(number) as i64)
            .execute(&mut **transaction)
            .await?;
        Ok(())
    }
}
