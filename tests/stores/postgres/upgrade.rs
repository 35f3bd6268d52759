//! The upgrade of a large table from format 1, while a trigger of the user's adds tasks.
//!
//! `DUEWHEEL_UPGRADE_TASKS` sets the table's size. With `--nocapture`, each test prints the longest
//! time that one of the user's inserts took.

use std::cell::Cell;
use std::env;
use std::time::{Duration, Instant};

use duewheel::tasks::{Options, State, Store};
use duewheel_support::postgres_server::Database;
use futures::future::join_all;
use tokio_postgres::{Client, NoTls};

use super::support::*;

const FORMAT_1: &str = include_str!("../../fixtures/postgres-format-1.sql");

const USERS_TRIGGER: &str = "create table orders (id text primary key);
    create function add_timeout() returns trigger language plpgsql as $$
    begin
      perform duewheel.add('timeouts', new.id, '7', delay => interval '1 day');
      return null;
    end $$;
    create trigger add_timeout after insert on orders for each row execute function add_timeout()";

/// Ends the connection that runs the 1st, 2nd, 4th, 8th... DDL statement, so each try gets further
/// than the last. A sequence keeps its count through a rollback.
const KILLER: &str = "create sequence statements; create sequence kills;
    create function kill() returns event_trigger language plpgsql as $$
    declare
      number bigint := nextval('public.statements');
    begin
      if number & (number - 1) = 0 then
        perform nextval('public.kills'), pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
      end if;
    end $$;
    create event trigger kill on ddl_command_end execute function kill()";

const OUTLINE: &str = "select oid::regprocedure || ' ' || md5(prosrc)
      from pg_proc where pronamespace = 'duewheel'::regnamespace
    union all select concat_ws(' ', relname, attname, atttypid::regtype, attnotnull)
      from pg_attribute join pg_class c on c.oid = attrelid
      where relnamespace = 'duewheel'::regnamespace and not attisdropped
    union all select pg_get_indexdef(indexrelid) || ' ' || indisvalid
      from pg_index join pg_class c on c.oid = indrelid where relnamespace = 'duewheel'::regnamespace
    order by 1";

fn size() -> u64 {
    env::var("DUEWHEEL_UPGRADE_TASKS").map_or(20_000, |size| size.parse().unwrap())
}

/// In the queue `jobs`, task N has the payload N. Every tenth is due, the lowest first.
fn large_database() -> Database {
    let database = Database::create();
    database.sql(FORMAT_1);
    database.sql(&format!(
        "insert into duewheel.tasks (queue_key, queue, id, state, lane, at_ms, due_ms, arrival,
           written_by, attempts, fell_due, priority, version, payload)
         select (select duewheel.queue_key('jobs')), 'jobs', n::text::bytea, 'waiting', 255, due, due,
           nextval('duewheel.arrival'), pg_current_xact_id(), 0, false, 0, 0, n::text
         from generate_series(1, {}) n,
           lateral (select n + case n % 10 when 0 then 1577836800000 else 4733510400000 end) _ (due);
         {USERS_TRIGGER}",
        size()
    ));
    database
}

async fn open(database: &Database) -> Store {
    let url = format!("{}?timeout_ms=60000", database.url());
    persist(async || Store::open(&url).await).await
}

async fn connect(database: &Database) -> Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}

/// Inserts orders on one connection, from before `upgrade` until after it. Gives their number.
async fn insert_orders_during(database: &Database, upgrade: impl Future) -> u64 {
    let (client, repeater) = (connect(database).await, connect(database).await);
    let (mut count, mut longest) = (0, Duration::ZERO);
    let mut insert = async || {
        let (sql, started) = (
            format!("insert into orders values ('{count}')"),
            Instant::now(),
        );
        client.batch_execute(&sql).await.unwrap();
        (count, longest) = (count + 1, longest.max(started.elapsed()));
    };
    // So the connection has plans for the old functions.
    for _ in 0..10 {
        insert().await;
    }
    let (started, took) = (Instant::now(), Cell::new(None));
    let upgrade = async {
        upgrade.await;
        took.set(Some(started.elapsed()));
    };
    // A duplicate goes further into the old functions after it has waited for the upgrade.
    let repeats = async {
        while took.get().is_none() {
            let repeat = repeater.batch_execute("select duewheel.add('jobs', '2', '2')");
            repeat.await.unwrap();
        }
    };
    tokio::join!(upgrade, repeats, async {
        while took.get().is_none() {
            insert().await;
        }
        insert().await;
    });
    let (size, took) = (size(), took.get().unwrap());
    println!(
        "{size} tasks upgraded in {took:.1?}; the longest of {count} inserts took {longest:.1?}"
    );
    count
}

async fn assert_whole(database: &Database, orders: u64) {
    assert_eq!(
        database.sql(OUTLINE),
        installed_database().await.sql(OUTLINE)
    );
    let store = open(database).await;
    let queue = async |name| -> Queue { store.queue(name, Options::default()).await.unwrap() };
    let (jobs, timeouts) = (queue("jobs").await, queue("timeouts").await);

    let counts = jobs.counts().await.unwrap();
    assert_eq!(
        (counts.due, counts.waiting),
        (size() / 10, size() - size() / 10)
    );
    for number in [10, 20, 30] {
        let lease = jobs.claim().await.unwrap().unwrap();
        assert_eq!(
            (lease.id(), *lease.payload()),
            (&*number.to_string(), number)
        );
        lease.ack().await.unwrap();
    }
    assert_eq!(
        jobs.cancel("1").await.unwrap(),
        duewheel::Cancel::Cancelled(1)
    );

    // A list goes through the index that claims use.
    let (mut listed, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let page = timeouts
            .list(State::Waiting, cursor.as_deref(), 1000)
            .await
            .unwrap();
        listed.extend(
            page.tasks
                .iter()
                .map(|task| task.id.parse::<u64>().unwrap()),
        );
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    assert!(
        listed.iter().copied().eq(0..orders),
        "{orders} orders have the tasks {listed:?}"
    );
}

#[tokio::test]
async fn instances_upgrade_together_and_no_order_fails_or_loses_its_task() {
    let database = large_database();
    let instances = join_all((0..4).map(|_| open(&database)));
    let orders = insert_orders_during(&database, instances).await;
    assert_whole(&database, orders).await;
}

#[tokio::test]
async fn an_upgrade_that_is_killed_again_and_again_loses_nothing() {
    let database = large_database();
    database.sql(KILLER);
    let orders = insert_orders_during(&database, open(&database)).await;
    assert_eq!(database.sql("select last_value > 3 from kills"), "t");
    assert_whole(&database, orders).await;
}
