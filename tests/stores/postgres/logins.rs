//! Passwords: accepted, refused, and never shown.

use duewheel::tasks::{Error, Store};
use duewheel_support::proxy::Proxy;

use super::secure_server::{PASSWORD, secure_server};
use super::support::*;

#[tokio::test]
async fn a_password_with_any_characters_logs_in() {
    let server = secure_server();
    let url = server.url_as(&format!("shop:{PASSWORD}"));
    for url in [
        format!("{url}?sslmode=disable"),
        format!("{url}?sslmode=require&channel_binding=require"),
        format!(
            "{}?user=shop&password={PASSWORD}",
            server.url_as("other:wrong")
        ),
    ] {
        let store = Store::open(&url).await.unwrap();
        assert!(!format!("{store:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_refused_login_is_not_an_outage() {
    let server = secure_server();
    let unbound =
        server.url_as(&format!("shop:{PASSWORD}")) + "?sslmode=disable&channel_binding=require";
    for (url, naming) in [
        (server.url_as("shop:hunter2"), "password"),
        (server.url_as("shop"), "password"),
        (server.url_as("stranger:hunter2"), "pg_hba.conf"),
        (unbound, "channel binding"),
    ] {
        assert_refused(&url, Error::is_denied, naming).await;
    }
}

#[tokio::test]
async fn the_log_of_an_outage_has_no_password() {
    let consumer = logging_consumer().await;
    let server = &secure_server().postgres;
    server.sql("create database logged");
    let producer = jobs(&server.url_of("logged")).await;
    let proxy = Proxy::start(server.port);
    let url = format!("postgres://shop:{PASSWORD}@127.0.0.1:{}/logged", proxy.port);
    let listen_url = url.replace('%', "%25");
    let mut child = consumer.spawn(&format!("{url}?listen_url={listen_url}"));
    let mut log = Vec::new();
    producer.add(task("before")).await.unwrap();
    read_until(&mut child, &mut log, "done before");
    proxy.swallow();
    proxy.cut();
    read_until(&mut child, &mut log, "could not subscribe");
    read_until(&mut child, &mut log, "server unavailable");
    proxy.heal();
    producer.add(task("after")).await.unwrap();
    read_until(&mut child, &mut log, "done after");
    assert!(!log.concat().contains("hunter2"), "{log:#?}");
}
