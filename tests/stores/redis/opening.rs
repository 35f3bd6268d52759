//! Credentials, permissions, and servers that cannot be reached.

use std::net::TcpListener;

use duewheel::tasks::{Error, Store};
use duewheel_support::server::free_port;
use duewheel_support::sleeper::next_lease;

use super::log::{logged, logged_with_drivers};
use super::support::*;

const PASSWORD: &str = "hunter2";
const MANUAL: &str = include_str!("../../../docs/redis.md");

fn documented_rules() -> &'static str {
    let rules = MANUAL.lines().find(|line| line.starts_with("~duewheel:*"));
    rules.unwrap()
}

#[track_caller]
fn assert_hidden(error: &Error, log: &str) {
    // `Debug` covers the sources too.
    let shown = format!("{error} {error:?} {log}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}

async fn assert_not_opened(login: &str, port: u16, kind: fn(&Error) -> bool, naming: &str) {
    let url = format!("redis://{login}127.0.0.1:{port}?timeout_ms=20000");
    let (opened, log) = logged(Store::open(&url)).await;
    assert_hidden(opened.as_ref().unwrap_err(), &log);
    assert_fails(opened, kind, naming);
}

#[tokio::test]
async fn wrong_or_missing_credentials_are_denied_and_never_shown() {
    let server = Redis::start("requirepass right\nuser shop on >right ~* &* +@all");
    for login in [":hunter2@", "shop:hunter2@", "hunter2:right@", ""] {
        assert_not_opened(login, server.port, Error::is_denied, "password").await;
    }
}

#[tokio::test]
async fn a_server_without_hello_is_too_old_and_its_echo_of_the_password_is_not_shown() {
    let server = Redis::start("rename-command HELLO \"\"");
    assert_not_opened(":hunter2@", server.port, Error::is_incompatible, "7.0").await;
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    let port = free_port();
    let naming = format!("127.0.0.1:{port} could not be reached");
    assert_not_opened(":hunter2@", port, Error::is_unavailable, &naming).await;
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let opened = eventually(Store::open(&hasty_url(port))).await;
    assert_fails(opened, Error::is_unavailable, "timed out");
}

#[tokio::test]
async fn a_password_that_is_changed_in_use_is_denied_until_it_is_restored() {
    let server = Redis::start("user shop on >hunter2 ~* &* +@all");
    let url = format!("redis://shop:hunter2@127.0.0.1:{}", server.port);
    let (error, log) = logged_with_drivers(async {
        let store = Store::open(&url).await.unwrap();
        let queue = store.queue("jobs", lasting()).await.unwrap();
        let mut deliveries = Deliveries::start(&server, &queue).await;
        assert!(!format!("{store:?} {queue:?}").contains(PASSWORD));

        server.ask::<()>("ACL SETUSER shop resetpass >other");
        server.ask::<()>("CLIENT KILL USER shop");
        let error = loop {
            match deliveries.next().await.unwrap_err() {
                error if error.is_unavailable() => {}
                error => break error,
            }
        };
        server.ask::<()>("ACL SETUSER shop >hunter2");
        add(&jobs(&server.url()).await, task("a")).await;
        eventually(async { while deliveries.next().await.is_err() {} }).await;
        error
    })
    .await;
    assert!(error.is_denied(), "{error}");
    assert!(log.contains("refused the user or password"), "{log}");
    assert_hidden(&error, &log);
}

#[tokio::test]
async fn a_user_an_awkward_password_and_a_database_hold_across_a_reconnection() {
    let server = Redis::start("");
    let rules = documented_rules();
    server.ask::<()>(&format!("ACL SETUSER shöp@eu on >p@:/?#%+&=é\"\\ {rules}"));
    for command in ["FUNCTION FLUSH", "SCRIPT FLUSH", "FLUSHALL"] {
        assert_ne!(
            server.ask::<String>(&format!("ACL DRYRUN shöp@eu {command}")),
            "OK"
        );
    }
    let login = "sh%C3%B6p%40eu:p%40%3A%2F%3F%23%25+&=é%22%5C";
    let queue = jobs(&format!("redis://{login}@127.0.0.1:{}/3", server.port)).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;
    for id in ["before", "after"] {
        persist(async || queue.add(task(id)).await).await;
        assert_eq!(deliveries.after_outage().await.0.id(), id);
        server.settle_with_subscribers(1).await;
        assert_eq!(server.ask::<u32>("CLIENT KILL USER shöp@eu"), 3);
    }
    let keyspace: String = server.ask("INFO keyspace");
    let databases = keyspace.lines().filter_map(|line| line.split_once(':'));
    assert!(databases.map(|(name, _)| name).eq(["db3"]), "{keyspace}");
}

#[tokio::test]
async fn a_user_who_lacks_a_permission_is_denied() {
    let server = Redis::start("");
    let url = format!("redis://shop:hunter2@127.0.0.1:{}", server.port);
    for rules in ["~other:* +@all", "~* +@all -@scripting", "~* +@all -zadd"] {
        server.ask::<()>(&format!("ACL SETUSER shop reset on >hunter2 &* {rules}"));
        let added = async {
            let queue: Queue = Store::open(&url).await?.queue("jobs", lasting()).await?;
            queue.add(task("a")).await
        };
        assert_fails(added.await, Error::is_denied, "permission");
    }
    // No refused add was half written.
    server.ask::<()>("ACL SETUSER shop +@all");
    let store = Store::open(&url).await.unwrap();
    let queue: Queue = store.queue("jobs", lasting()).await.unwrap();
    assert_eq!(queue.status("a").await.unwrap(), None);
}

#[tokio::test]
async fn a_database_that_the_server_lacks_is_refused() {
    let node = format!("cluster-enabled yes\ncluster-port {}", free_port());
    for server in ["databases 2", &node].map(Redis::start) {
        let opened = Store::open(&format!("{}/2", server.url())).await;
        assert_refused(opened, "database");
    }
}

/// Grants the documented rules, with `patterns` in place of those for keys and channels.
fn grant(server: &Redis, patterns: &str) {
    let rules = documented_rules().replace("~duewheel:* &duewheel:*", patterns);
    server.ask::<()>(&format!("ACL SETUSER shop reset on >hunter2 {rules}"));
}

async fn open_with_prefix(server: &Redis, prefix: &str) -> Result<(Store, Queue), Error> {
    let port = server.port;
    let url = format!("redis://shop:hunter2@127.0.0.1:{port}?prefix={prefix}");
    let store = Store::open(&url).await?;
    let queue = store.queue("jobs", lasting()).await?;
    Ok((store, queue))
}

async fn assert_permitted(server: &Redis, prefix: &str) {
    let (store, queue) = open_with_prefix(server, prefix).await.unwrap();
    let consuming = tokio::spawn(next_lease(queue.consumer()));
    until(async || !server.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").is_empty()).await;
    server.ask::<()>("ACL LOG RESET");
    add(&queue, task("a")).await;
    let lease = eventually(consuming).await.unwrap().unwrap();
    lease.ack().await.unwrap();
    assert_eq!(store.queues().await.unwrap(), ["jobs"]);
    assert_eq!(server.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[tokio::test]
async fn the_documented_rules_work_for_a_prefix_with_punctuation() {
    let (_, example) = MANUAL.split_once("`prefix=shop/prod` needs `").unwrap();
    let server = Redis::start("");
    grant(&server, example.split_once('`').unwrap().0);
    assert_permitted(&server, "shop/prod").await;
}

#[tokio::test]
async fn a_refused_key_is_reported_with_the_rules_that_would_allow_it() {
    for prefix in ["shop/prod", "a*[b]%20{é}", "plain"] {
        let server = Redis::start("");
        grant(&server, "~shop/prod:* &shop/prod:*");
        let error = open_with_prefix(&server, prefix).await.unwrap_err();
        assert!(error.is_denied(), "{error}");
        let message = error.to_string();
        grant(&server, message.split('`').nth(1).expect(&message));
        assert_permitted(&server, prefix).await;
    }
}
