//! Servers that restart, fall silent, turn read-only or fail over.

use duewheel::tasks::{Added, Error, State};
use duewheel_support::postgres_server::{Postgres, shared_server};
use duewheel_support::proxy::Proxy;
use tokio::net::TcpSocket;

use super::support::*;

#[tokio::test]
async fn tasks_leases_and_wake_ups_survive_a_crash_of_the_server() {
    let mut server = Postgres::start("");
    let producer = jobs(&server.url()).await;
    let queue = jobs(&format!("{}?{HASTY}", server.url())).await;
    assert_announced(&queue, &producer).await;
    producer
        .add_all([task("leased"), task("due")])
        .await
        .unwrap();
    let lease = persist(async || queue.claim().await).await.unwrap();

    server.kill();
    let error = queue.add(task("refused")).await.unwrap_err();
    let names_server = error.to_string().contains(&server.port.to_string());
    assert!(error.is_unavailable() && names_server, "{error}");
    server.restart();

    persist(async || lease.ack().await).await;
    assert_eq!(state(&queue, "leased").await, Some(State::Done));
    assert_eq!(
        persist(async || queue.claim().await).await.unwrap().id(),
        "due"
    );
    assert_eq!(state(&queue, "refused").await, None);
    assert_announced(&queue, &producer).await;
}

#[tokio::test]
async fn a_store_follows_the_writable_server() {
    let old = Postgres::start("");
    let on_old = jobs(&old.url()).await;
    let new = old.start_standby();
    let (old_port, new_port) = (old.port, new.port);
    assert_refused(&new.url(), Error::is_unavailable, "read-only").await;
    let both = format!("postgres://postgres@127.0.0.1:{new_port},127.0.0.1:{old_port}/postgres");
    let queue = jobs(&both).await;
    assert_announced(&queue, &on_old).await;
    queue.add_all([task("leased"), task("due")]).await.unwrap();
    let lease = queue.claim().await.unwrap().unwrap();
    let written = old.sql("select pg_current_wal_lsn()");
    let has_arrived = format!("select pg_last_wal_replay_lsn() >= '{written}'");
    until_within(PATIENCE, async || new.sql(&has_arrived) == "t").await;

    // The old server keeps its connections open, and answers writes with 25006.
    old.sql("alter system set default_transaction_read_only = on");
    old.sql("select pg_reload_conf()");
    let is_read_only = async || old.sql("show transaction_read_only") == "on";
    until_within(PATIENCE, is_read_only).await;
    let error = queue.add(task("refused")).await.unwrap_err();
    assert!(
        error.is_unavailable() && error.to_string().contains("read-only"),
        "{error}"
    );

    new.sql("select pg_promote()");
    let on_new = jobs(&new.url()).await;
    persist(async || lease.ack().await).await;
    assert_eq!(state(&on_new, "leased").await, Some(State::Done));
    assert_eq!(
        persist(async || queue.claim().await).await.unwrap().id(),
        "due"
    );
    assert_eq!(
        persist(async || queue.add(task("refused")).await).await,
        Added::New
    );
    assert_eq!(on_new.claim().await.unwrap().unwrap().id(), "refused");
    assert_announced(&queue, &on_new).await;
}

#[tokio::test]
async fn a_listener_that_dies_silently_is_replaced() {
    let (database, proxy) = (
        installed_database().await,
        Proxy::start(shared_server().port),
    );
    let listen_url = format!("{}%3F{HASTY}", url_at(proxy.port, &database.name));
    let queue = jobs(&format!("{}?listen_url={listen_url}", database.url())).await;
    assert_announced(&queue, &queue).await;
    proxy.swallow();
    proxy.heal();
    assert_announced(&queue, &queue).await;
}

#[tokio::test]
async fn silent_and_dead_hosts_are_passed_over_and_named_if_none_works() {
    let (database, port) = (installed_database().await, shared_server().port);
    let silent = Proxy::start(port);
    silent.swallow();
    // It is bound and does not listen, so its port refuses connections and stays ours.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead_port = dead.local_addr().unwrap().port();
    let hosts = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{dead_port}",
        silent.port
    );
    let url = format!(
        "{hosts},127.0.0.1:{port}/{}?connect_timeout=1",
        database.name
    );
    assert_works(&jobs(&url).await, "a").await;

    let url = format!("{hosts}?timeout_ms=200");
    let silence = format!("{} gave no answer", silent.port);
    assert_refused(&url, Error::is_unavailable, &silence).await;
    let refusal = format!("{dead_port} could not be reached");
    assert_refused(&url, Error::is_unavailable, &refusal).await;
}
