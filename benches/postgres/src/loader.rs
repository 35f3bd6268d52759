//! Fills a contender's table by SQL, with copies of a row that the contender wrote itself.

use std::ops::Range;

use anyhow::{Result, ensure};
use duewheel_support::bench::work::{self, Day};
use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::AssertSqlSafe;

use crate::contenders::Producer;
use crate::database::Database;

const ROWS_PER_STATEMENT: usize = 20_000;
const STATEMENTS_IN_FLIGHT: usize = 2;

pub struct Loader {
    table: &'static str,
    insert: String,
}

impl Loader {
    /// The table must hold exactly one row, which becomes the template.
    pub async fn new<P: Producer>(database: &Database) -> Result<Self> {
        let table = P::TABLE;
        let copy = format!("create table template as select * from {table}; analyze template");
        database.run(&copy).await?;
        let writable = format!(
            "select attname::text from pg_attribute where attrelid = '{table}'::regclass
            and attnum > 0 and not attisdropped and attidentity = '' and attgenerated = ''"
        );
        let mut columns = database.texts(&writable).await?;
        let (own_columns, own_values): (Vec<_>, Vec<_>) = P::COLUMNS.iter().copied().unzip();
        for own in &own_columns {
            ensure!(columns.iter().any(|c| c == own), "{table} has no {own}");
        }
        columns.retain(|column| !own_columns.contains(&&**column));
        let copied = Vec::from_iter(columns.iter().map(|column| format!("template.{column}")));
        let insert = format!(
            "insert into {table} ({}, {}) select {}, {} from template,
            unnest($1::text[], $2::text[], $3::bigint[]) as task (id, payload, due_ms)",
            own_columns.join(", "),
            columns.join(", "),
            own_values.join(", "),
            copied.join(", "),
        );
        Ok(Self { table, insert })
    }

    pub async fn load(&self, database: &Database, numbers: Range<u64>, day: Day) -> Result<()> {
        self.insert(database, Vec::from_iter(numbers), day).await?;
        database.run(&format!("analyze {}", self.table)).await
    }

    /// Builds the indexes afterwards, which is quicker. Those that back a constraint must stay, so
    /// the rows come in order of id. Every index then ends up as tightly packed as a new one.
    pub async fn load_many(
        &self,
        database: &Database,
        numbers: Range<u64>,
        day: Day,
    ) -> Result<()> {
        let indexes = format!(
            "from pg_index where indrelid = '{}'::regclass
            and not exists (select from pg_constraint where conindid = indexrelid)",
            self.table
        );
        let drops = format!("select 'drop index ' || indexrelid::regclass {indexes}");
        let creates = format!("select pg_get_indexdef(indexrelid) {indexes}");
        let creates = database.texts(&creates).await?;
        database
            .run(&database.texts(&drops).await?.join(";"))
            .await?;

        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_by_cached_key(|&number| work::id(number));
        self.insert(database, numbers, day).await?;

        database.run(&creates.join(";")).await?;
        let vacuum = format!("vacuum analyze {}", self.table);
        database.run(&vacuum).await?;
        database.run("checkpoint").await
    }

    async fn insert(&self, database: &Database, numbers: Vec<u64>, day: Day) -> Result<()> {
        let statements = stream::iter(numbers.chunks(ROWS_PER_STATEMENT)).map(|chunk| {
            let numbers = || chunk.iter().copied();
            sqlx::query(AssertSqlSafe(&*self.insert))
                .bind(Vec::from_iter(numbers().map(work::id)))
                .bind(Vec::from_iter(numbers().map(work::payload)))
                .bind(Vec::from_iter(numbers().map(|n| day.due_ms(n) as i64)))
                .execute(&database.pool)
        });
        let results = statements.buffer_unordered(STATEMENTS_IN_FLIGHT);
        Ok(results.try_for_each(async |_| Ok(())).await?)
    }
}
