//! Schema format 1, as `tests/fixtures/README.md` describes it.

use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use duewheel::tasks::{Options, Store, Task, TaskQueue};

use super::fixture_tasks::{act_on_every_state, read_additions, read_every_state, write_additions};
use crate::postgres_server::Database;

const YEAR_2020_MS: u64 = 1_577_836_800_000;
const YEAR_2120_MS: u64 = 4_733_510_400_000;

async fn assert_holds_the_fixtures_tasks(dump: &str) {
    let restore = async || {
        let database = Database::create();
        database.sql(dump);
        Store::open(&database.url()).await.unwrap()
    };
    read_every_state(&restore().await).await;
    read_additions(&restore().await).await;
    act_on_every_state(&restore().await).await;
}

#[tokio::test]
async fn format_1_opens_with_every_state() {
    assert_holds_the_fixtures_tasks(include_str!("../../fixtures/postgres-format-1.sql")).await;
}

/// `DUEWHEEL_SAVE_DUMP` names a file to keep the dump in, as the fixture of a new format.
#[tokio::test]
async fn every_state_survives_pg_dump_and_a_restore() {
    let database = Database::create();
    let store = Store::open(&database.url()).await.unwrap();
    write_every_state(&store).await;
    write_additions(&store).await;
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
