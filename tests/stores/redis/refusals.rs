//! An error that no retry can cure is not `is_unavailable()`, and has changed nothing.

use std::io::{Write, copy, sink};
use std::net::TcpListener;
use std::thread;

use duewheel::tasks::{Error, Store};

use super::support::*;

#[tokio::test]
async fn a_missing_command_is_incompatible_and_leaves_no_half_of_a_task() {
    let server = Redis::start("rename-command ZADD \"\"\nrename-command SCAN \"\"");
    let store = Store::open(&server.url()).await.unwrap();
    let queue: Queue = store.queue("jobs", lasting()).await.unwrap();
    let before = server.dump();
    assert_fails(queue.add(task("a")).await, Error::is_incompatible, "script");
    assert_eq!(server.dump(), before);
    assert_fails(store.queues().await, Error::is_incompatible, "no SCAN");
}

#[tokio::test]
async fn a_foreign_key_in_the_place_of_the_schedules_is_incompatible() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    server.ask::<()>("SET duewheel:{jobs}:schedules x");
    let answer = queue.unschedule("daily").await;
    assert_fails(answer, Error::is_incompatible, "duewheel");
}

#[tokio::test]
async fn a_user_who_may_not_wait_for_replicas_is_denied_before_any_write() {
    let server = Redis::start("");
    let url = format!("{}?replicas=1", server.url());
    let queue = jobs(&url).await;
    server.ask::<()>("ACL SETUSER default -wait");
    assert_fails(Store::open(&url).await, Error::is_denied, "wait");

    // This one is written before the refusal is known, and its error allows for that.
    assert_fails(queue.add(task("a")).await, Error::is_unavailable, "wait");
    let before = server.dump();
    assert_fails(queue.add(task("b")).await, Error::is_denied, "wait");
    assert_eq!(server.dump(), before);
}

#[tokio::test]
async fn a_user_who_may_not_select_the_database_is_denied() {
    let server = Redis::start("user default on nopass ~* &* +@all -select");
    let opened = Store::open(&format!("{}/2", server.url())).await;
    assert_fails(opened, Error::is_denied, "select");
}

#[tokio::test]
async fn a_server_of_another_kind_is_no_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().take(2).flatten() {
            let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            let _ = copy(&mut client, &mut sink());
        }
    });
    let opened = Store::open(&format!("redis://{address}")).await;
    assert_fails(opened, Error::is_incompatible, "as Redis does");
    assert_refused(Store::open(&format!("rediss://{address}")).await, "TLS");
}

#[tokio::test]
async fn a_name_that_no_certificate_can_have_is_refused() {
    let server = Redis::start("");
    let url = server.url().replace("redis:", "rediss:");
    assert_refused(Store::open(&format!("{url}?tls_name=a%20b")).await, "name");
}

#[tokio::test]
async fn a_server_with_no_room_for_another_client_is_only_unavailable() {
    let server = Redis::start("");
    let mut client = redis::Client::open(server.url())
        .unwrap()
        .get_connection()
        .unwrap();
    let mut command = redis::cmd("CONFIG");
    command
        .arg(("SET", "maxclients", 1))
        .exec(&mut client)
        .unwrap();
    let opened = Store::open(&server.url()).await;
    assert_fails(opened, Error::is_unavailable, &server.port.to_string());
}
