//! PgBouncer in transaction mode, where a server process serves each client in turn.

use duewheel::tasks::{Added, Error};
use duewheel_support::pgbouncer::PgBouncer;
use duewheel_support::postgres_server::{Database, shared_server};
use futures::future::join_all;
use sqlx::{Connection, PgConnection};

use super::support::*;

fn start(config: &str) -> PgBouncer {
    // sqlx sets this.
    let config = format!("ignore_startup_parameters = extra_float_digits\n{config}");
    PgBouncer::start(shared_server().port, &config)
}

#[tokio::test]
async fn instances_install_the_schema_and_work_through_a_pooler() {
    let (pooler, database) = (start(""), Database::create());
    // This makes each statement a transaction of three messages, which the pooler must keep together.
    let name = &database.name;
    database.sql(&format!(
        "alter database {name} set default_transaction_isolation = serializable"
    ));
    let url = pooler.url(&database.name);
    let queues = join_all([jobs(&url), jobs(&url), jobs(&url)]).await;
    join_all(queues.iter().enumerate().map(async |(instance, queue)| {
        for number in 0..20 {
            queue
                .add(task(&format!("{instance}-{number}")))
                .await
                .unwrap();
            queue.claim().await.unwrap().unwrap().ack().await.unwrap();
        }
    }))
    .await;
    assert_eq!(queues[0].counts().await.unwrap().done, 60);
}

#[tokio::test]
async fn a_consumer_behind_a_pooler_gets_its_tasks_and_warns_once() {
    let consumer = logging_consumer().await;
    let (pooler, database) = (start(""), Database::create());
    let producer = jobs(&database.url()).await;
    let mut child = consumer.spawn(&format!("{}&{HASTY}", pooler.url(&database.name)));
    let mut log = Vec::new();
    read_until(&mut child, &mut log, "set listen_url");
    for id in ["a", "b", "c"] {
        producer.add(task(id)).await.unwrap();
        read_until(&mut child, &mut log, &format!("done {id}"));
    }
    log.retain(|line| line.contains("listen_url"));
    assert!(log.len() == 1 && log[0].contains("WARN"), "{log:#?}");
}

#[tokio::test]
async fn listen_url_restores_wake_ups_behind_a_pooler() {
    let (pooler, database) = (start(""), Database::create());
    let url = pooler.url(&database.name);
    let queue = jobs(&format!("{url}&listen_url={}", database.url())).await;
    assert_announced(&queue, &jobs(&url).await).await;
}

#[tokio::test]
async fn a_password_that_the_pooler_refuses_is_not_an_outage() {
    let pooler = start("");
    let url = format!("{}?password=hunter2", url_at(pooler.port, "postgres"));
    assert_refused(&url, Error::is_denied, "authentication failed").await;
}

#[tokio::test]
async fn no_listen_is_sent_to_a_server_process_that_others_share() {
    let consumer = logging_consumer().await;
    for overrides in [
        "server_round_robin = 0",
        "min_pool_size = 2",
        "default_pool_size = 1",
    ] {
        let (pooler, database) = (start(overrides), installed_database().await);
        let name = &database.name;
        database.sql(&format!("alter database {name} set log_statement = 'all'"));
        let pooled = pooler.url(&database.name);
        for url in [
            pooled.clone(),
            format!(
                "{}?listen_url={}",
                database.url(),
                pooled.replace('?', "%3F")
            ),
        ] {
            read_until(&mut consumer.spawn(&url), &mut Vec::new(), "set listen_url");
        }
        let log = shared_server().log();
        let mut ours = log
            .lines()
            .filter(|line| line.contains(&format!("] {name} LOG:")));
        assert!(ours.clone().any(|line| line.contains("pg_backend_pid")));
        assert_eq!(
            ours.find(|line| line.contains(": listen ")),
            None,
            "{overrides}"
        );
    }
}

#[tokio::test]
async fn a_pooler_in_session_mode_carries_wake_ups() {
    let pooler = start("pool_mode = session\ndefault_pool_size = 9");
    let database = Database::create();
    let queue = jobs(&pooler.url(&database.name)).await;
    assert_announced(&queue, &queue).await;
}

#[tokio::test]
async fn sqlx_adds_through_a_pooler_on_any_connection_in_a_transaction_or_not() {
    let (pooler, database) = (start(""), Database::create());
    let (url, queue) = (pooler.url(&database.name), jobs(&database.url()).await);
    let connect = async || PgConnection::connect(&url).await.unwrap();
    // Makes the pooler open both of its server processes.
    let (mut first, mut second) = (connect().await, connect().await);
    for transaction in [first.begin().await, second.begin().await] {
        transaction.unwrap().commit().await.unwrap();
    }
    for number in 0..3 {
        let mut connection = connect().await;
        let ids = ["alone", "within"].map(|how| format!("{how} $1 ' \\ é {number}"));
        assert_eq!(
            queue.add_in(&mut connection, task(&ids[0])).await.unwrap(),
            Added::New
        );
        let mut transaction = connection.begin().await.unwrap();
        assert_eq!(
            queue.add_in(&mut transaction, task(&ids[1])).await.unwrap(),
            Added::New
        );
        transaction.commit().await.unwrap();
        for id in ids {
            let lease = queue.claim().await.unwrap().unwrap();
            assert_eq!((lease.id(), *lease.payload()), (&*id, 7));
            lease.ack_in(&mut connection).await.unwrap();
        }
    }
}

#[tokio::test]
async fn sqlx_prepares_our_statement_where_the_application_prepares_its_own() {
    let database = Database::create();
    let queue = jobs(&database.url()).await;
    let mut connection = PgConnection::connect(&database.url()).await.unwrap();
    sqlx::query("select $1")
        .bind(1)
        .execute(&mut connection)
        .await
        .unwrap();
    queue.add_in(&mut connection, task("a")).await.unwrap();
    assert_eq!(connection.cached_statements_size(), 2);
}
