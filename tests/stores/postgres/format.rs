//! Each format of the schema, as `tests/fixtures/README.md` describes it, and the upgrade between them.

use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use duewheel::postgres::SCHEMA_SQL;
use duewheel::tasks::{Error, Options, Store, Task, TaskQueue};
use duewheel_support::format::{
    act_on_every_state, read_additions, read_every_state, read_suspect, write_additions,
    write_suspect,
};
use duewheel_support::postgres_server::{Database, psql, shared_server};
use duewheel_support::wait::{PATIENCE, until_within};
use futures::future::try_join_all;
use tokio_postgres::NoTls;

use super::support::{assert_refused, assert_works, installed_database, jobs};

const FORMAT_1: &str = include_str!("../../fixtures/postgres-format-1.sql");
const FORMAT_2: &str = include_str!("../../fixtures/postgres-format-2.sql");
const YEAR_2020_MS: u64 = 1_577_836_800_000;
const YEAR_2120_MS: u64 = 4_733_510_400_000;

fn restored(dump: &str) -> Database {
    let database = Database::create();
    database.sql(dump);
    database
}

async fn open(dump: &str) -> Store {
    Store::open(&restored(dump).url()).await.unwrap()
}

async fn assert_holds_the_fixtures_tasks(dump: &str) {
    read_every_state(&open(dump).await).await;
    read_additions(&open(dump).await).await;
    act_on_every_state(&open(dump).await).await;
}

#[tokio::test]
async fn every_format_opens_with_every_state() {
    assert_holds_the_fixtures_tasks(FORMAT_1).await;
    assert_holds_the_fixtures_tasks(FORMAT_2).await;
    read_suspect(&open(FORMAT_2).await).await;
}

#[tokio::test]
async fn instances_upgrade_together_to_the_schema_that_a_new_database_gets() {
    let (upgraded, new) = (restored(FORMAT_1), installed_database().await);
    let url = format!("{}?timeout_ms=60000", upgraded.url());
    try_join_all((0..4).map(|_| Store::open(&url)))
        .await
        .unwrap();
    let outline = "select oid::regprocedure || ' ' || md5(prosrc) || coalesce(proconfig::text, '')
          from pg_proc where pronamespace = 'duewheel'::regnamespace
        union all select concat_ws(' ', relname, attnum, attname, atttypid::regtype, attnotnull)
          from pg_attribute join pg_class c on c.oid = attrelid where relnamespace = 'duewheel'::regnamespace
        order by 1";
    assert_eq!(upgraded.sql(outline), new.sql(outline));
}

#[tokio::test]
async fn looking_upgrades_nothing() {
    let database = restored(FORMAT_1);
    let before = database.dump();
    let error = Store::open_existing(&database.url()).await.unwrap_err();
    assert!(error.is_incompatible() && error.to_string().contains("Store::open"));
    assert_eq!(database.dump(), before);
}

#[tokio::test]
async fn the_exported_sql_upgrades_for_a_role_that_may_not() {
    let database = restored(FORMAT_1);
    let (name, port) = (&database.name, shared_server().port);
    database.sql(&format!(
        "create role {name}_app login; grant usage on schema duewheel to {name}_app;
         grant all on all tables in schema duewheel to {name}_app; grant usage on duewheel.arrival to {name}_app;
         revoke all on all functions in schema duewheel from public; grant all on all functions in schema duewheel to {name}_app"
    ));
    let url = format!("postgres://{name}_app@127.0.0.1:{port}/{name}");
    assert_refused(&url, Error::is_denied, "SCHEMA_SQL").await;
    for _ in 0..2 {
        database.sql(&format!("begin; {SCHEMA_SQL} commit"));
    }
    let queue = jobs(&url).await;
    assert_works(&queue, "a").await;
    psql(
        &url,
        "select duewheel.add('jobs', 'b', '7', group_name => 'g')",
    );
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    assert_eq!(queue.remove_group("g").await.unwrap(), 1);
    let public = "select count(*) from pg_proc
        where pronamespace = 'duewheel'::regnamespace and has_function_privilege('public', oid, 'execute')";
    assert_eq!(database.sql(public), "0");
}

#[tokio::test]
async fn a_rule_that_is_bound_to_the_old_add_outlasts_the_upgrade() {
    let database = restored(FORMAT_1);
    database.sql(
        "create table orders (id text);
         create rule timeout as on insert to orders do also select duewheel.add('jobs', new.id, '7')",
    );
    let queue = jobs(&database.url()).await;
    database.sql("insert into orders values ('a'); select duewheel.add('jobs', 'b', '7')");
    assert_eq!(queue.counts().await.unwrap().due, 2);
}

#[tokio::test]
async fn an_upgrade_that_waits_for_a_transaction_lets_other_adds_through() {
    let database = restored(FORMAT_1);
    let connect = async || {
        let (client, connection) = tokio_postgres::connect(&database.url(), NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        client
    };
    let (slow, other) = (connect().await, connect().await);
    let add = |id| format!("select duewheel.add('jobs', '{id}', '7')");
    slow.batch_execute(&format!("begin; {}", add("slow")))
        .await
        .unwrap();
    let meanwhile = async {
        let waiting = "select count(*) from pg_locks where not granted and relation = 'duewheel.tasks'::regclass";
        until_within(PATIENCE, async || database.sql(waiting) != "0").await;
        other.batch_execute(&add("other")).await.unwrap();
        slow.batch_execute("commit").await.unwrap();
    };
    let url = database.url();
    let (queue, ()) = tokio::join!(jobs(&url), meanwhile);
    assert_eq!(queue.counts().await.unwrap().due, 2);
}

/// `DUEWHEEL_SAVE_DUMP` names a file to keep the dump in, as the fixture of a new format.
#[tokio::test]
async fn every_state_survives_pg_dump_and_a_restore() {
    let database = Database::create();
    let store = Store::open(&database.url()).await.unwrap();
    write_every_state(&store).await;
    write_additions(&store).await;
    write_suspect(&store).await;
    database.sql(&format!(
        "update duewheel.tasks set at_ms = greatest(at_ms, {YEAR_2120_MS}) where state in ('leased', 'done');
         update duewheel.tasks set at_ms = {YEAR_2020_MS} where id in ('expired', 'expired-last');
         update duewheel.tasks set earlier_forget_ms = {YEAR_2120_MS} where earlier_forget_ms is not null"
    ));
    let dump = database.dump();
    if let Some(path) = env::var_os("DUEWHEEL_SAVE_DUMP") {
        fs::write(path, format!("{dump}\n")).unwrap();
    }
    assert_holds_the_fixtures_tasks(&dump).await;
    read_suspect(&open(&dump).await).await;
}

async fn write_every_state(store: &Store) {
    let [past, future] =
        [YEAR_2020_MS, YEAR_2120_MS].map(|ms| UNIX_EPOCH + Duration::from_millis(ms));
    let lasting = Options::default().lease(Duration::from_secs(3600));
    let open = async |name, options| store.queue::<String>(name, options).await.unwrap();
    let task = |id: &str| Task::new(id, id.to_owned()).at(past);
    let lease = async |queue: &TaskQueue<String>, task| {
        queue.add(task).await.unwrap();
        queue.claim().await.unwrap().unwrap()
    };
    let orders = open("orders", lasting.clone()).await;
    let for_ever = open("orders", lasting.clone().remember_done(Duration::MAX)).await;
    let one_attempt = open("orders", lasting.clone().max_attempts(1)).await;

    lease(&orders, task("done")).await.ack().await.unwrap();
    lease(&for_ever, task("done-for-ever"))
        .await
        .ack()
        .await
        .unwrap();
    lease(&orders, task("waiting-again").version(1))
        .await
        .ack()
        .await
        .unwrap();
    lease(&orders, task("dead"))
        .await
        .bury("card declined")
        .await
        .unwrap();
    drop(lease(&orders, task("leased")).await);
    drop(lease(&orders, task("with-successor").version(1)).await);
    drop(lease(&orders, task("expired")).await);
    drop(lease(&one_attempt, task("expired-last")).await);
    for task in [
        task("waiting").version(3).priority(7).at(future),
        task("waiting-again").version(2).at(future),
        task("with-successor").version(2).at(future),
        task("postponed"),
        task("due"),
        task("due-second"),
        task("max-version").version(u64::MAX).priority(255),
    ] {
        orders.add(task).await.unwrap();
    }
    assert!(orders.reschedule_at("postponed", future).await.unwrap());
    let other = Task::new("waiting", "olá".to_owned()).at(past);
    open("émails", lasting).await.add(other).await.unwrap();
}
