//! The code in the manual that its doctests cannot run.

use duewheel::tasks::{Options, State, Store, Task, TaskQueue};
use duewheel_support::postgres_server::{Database, psql};

/// The blocks of code in `page` that are marked as `language`.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    Vec::from_iter(fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')))
}

fn sql_containing(text: &str) -> &'static str {
    let blocks = blocks(include_str!("../../docs/postgres.md"), "sql");
    let found = blocks.into_iter().find(|block| block.contains(text));
    found.unwrap_or_else(|| panic!("docs/postgres.md has no SQL with {text:?}"))
}

#[test]
fn the_recipes_in_the_manual_are_the_ones_that_are_tested() {
    let page = include_str!("../../docs/postgres-drivers.md");
    let tested = [
        include_str!("with_deadpool.rs"),
        include_str!("with_sqlx_0_8.rs"),
        include_str!("with_diesel_async.rs"),
        include_str!("with_sea_orm.rs"),
    ];
    assert_eq!(blocks(page, "rust"), tested);
    let guide = include_str!("../../docs/guides/follow-a-trace.md");
    assert_eq!(
        blocks(guide, "rust"),
        [include_str!("with_opentelemetry.rs")]
    );
}

#[tokio::test]
async fn the_grants_in_the_manual_are_enough_to_use_a_queue() {
    let database = Database::create();
    database.sql(duewheel::postgres::SCHEMA_SQL);
    database.sql("create role shop login");
    // As a careful administrator does, so that the grants cannot lean on this default.
    database.sql("revoke all on all functions in schema duewheel from public");
    let url = format!("{}?user=shop", database.url());
    assert!(Store::open(&url).await.unwrap_err().is_denied());

    database.sql(sql_containing("grant usage"));
    let store = Store::open(&url).await.unwrap();
    let queue = store.queue("orders", Options::default()).await.unwrap();
    queue.add(Task::new("A1", ())).await.unwrap();
    queue.claim().await.unwrap().unwrap().ack().await.unwrap();
    assert_eq!(queue.counts().await.unwrap().done, 1);
    let source = Store::open("memory:").await.unwrap();
    let copied = source.queue("copied", Options::default()).await.unwrap();
    copied
        .add_all((0..100).map(|n| Task::new(n.to_string(), ())))
        .await
        .unwrap();
    assert_eq!(source.copy_to(&store).await.unwrap(), 100);
    assert!(store.delete_queue("copied").await.unwrap());
    assert!(queue.remove("A1").await.unwrap().is_some());
    assert_eq!(
        psql(&url, sql_containing("select duewheel.add")),
        "new\ncancelled"
    );
    store.close().await.unwrap();
}

#[tokio::test]
async fn the_trigger_in_the_manual_gives_each_new_order_a_timeout() {
    let database = Database::create();
    let store = Store::open(&database.url()).await.unwrap();
    let queue = store.queue("unpaid-orders", Options::default()).await;
    let queue: TaskQueue<u32> = queue.unwrap();
    database.sql("create table orders (id text, items int)");
    database.sql(sql_containing("create trigger"));
    database.sql("insert into orders values ('A1', 2)");

    let status = queue.status("A1").await.unwrap().expect("a timeout");
    assert_eq!(status.state, State::Waiting);
    assert_eq!(
        queue.cancel("A1").await.unwrap(),
        duewheel::Cancel::Cancelled(2)
    );
    store.close().await.unwrap();
}
