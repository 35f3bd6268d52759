//! An order and its timeout in one transaction.

use std::cell::Cell;
use std::ops::Range;

use anyhow::{Result, ensure};
use duewheel_support::bench::work::{self, Day};

use super::Calls;
use crate::bench::Bench;
use crate::contenders::Producer;

const CLIENTS: Calls = Calls {
    tasks_each: 1,
    in_flight: 16,
};
/// Untimed, so that connecting and preparing statements are left out.
const WARM_UP: u64 = 200;

pub async fn measure(bench: &Bench<impl Producer>) -> Result<f64> {
    let (database, sizes, day) = (&bench.database, bench.sizes, Day::future()?);
    let schema = "create table orders (id bigint primary key, details text not null)";
    database.run(schema).await?;
    let place = async |Range { start: number, .. }| {
        let mut transaction = database.pool.begin().await?;
        sqlx::query("insert into orders values ($1, $2)")
            .bind(number as i64)
            .bind(work::payload(number))
            .execute(&mut *transaction)
            .await?;
        bench.queue.add_in(&mut transaction, number, day).await?;
        Ok(transaction.commit().await?)
    };
    let placed = Cell::new(0);
    let round = async |count| {
        let numbers = bench.fresh_numbers(count);
        let (added, rate) = CLIENTS.make(numbers, sizes.round_limit, &place).await?;
        bench.check_added(added).await?;
        placed.set(placed.get() + added);
        let found = database.number("select count(*) from orders").await?;
        ensure!(found == placed.get(), "orders were lost");
        Ok(rate)
    };
    round(WARM_UP).await?;
    let timed = async |_| round(sizes.orders).await;
    bench.best_rate("Orders", &[CLIENTS], timed).await
}
