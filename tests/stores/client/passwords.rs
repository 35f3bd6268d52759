//! A password that comes from a callback.

use std::sync::{Arc, Mutex, mpsc};

use duewheel::tasks::{Account, Error, Options, Store, Task};
use duewheel_support::redis_server::Redis;
use duewheel_support::wait::{PATIENCE, persist, until_within};

use crate::postgres::secure_server::secure_server;

/// `url` logs in as `expiring`. `change` gives that user a new password, and ends its connections.
async fn assert_survives_expiry(url: &str, port: u16, change: impl Fn(&str)) {
    let current = Arc::new(Mutex::new("first"));
    let (_held, never) = mpsc::channel::<()>();
    let (shared, never) = (current.clone(), Arc::new(Mutex::new(never)));
    let password = move |login: Account| {
        assert_eq!(
            (&*login.host, login.port, &*login.user),
            ("127.0.0.1", port, "expiring")
        );
        let (now, never) = (*shared.lock().unwrap(), never.clone());
        async move {
            match now {
                "fail" => Err("the vault is sealed"),
                "panic" => panic!("as the test asks"),
                "hang" => std::future::pending().await,
                "block" => never
                    .lock()
                    .unwrap()
                    .recv()
                    .map(|()| String::new())
                    .or(Err("ended")),
                password => Ok(password.to_owned()),
            }
        }
    };
    change("first");
    let url = format!("{url}?timeout_ms=1000");
    let store = persist(async || Store::open_with_password(&url, password.clone()).await).await;
    let queue = persist(async || store.queue("expiring", Options::default()).await).await;
    for (fault, naming) in [
        ("fail", "callback failed: the vault is sealed"),
        ("panic", "callback panicked"),
        ("hang", "callback gave no answer"),
        ("block", "callback gave no answer"),
    ] {
        *current.lock().unwrap() = fault;
        let is_named = |error: Error| error.is_unavailable() && error.to_string().contains(naming);
        let opened = Store::open_with_password(&url, password.clone()).await;
        assert!(is_named(opened.unwrap_err()), "{fault}");
        change("second");
        until_within(PATIENCE, async || {
            queue.add(Task::new("a", 7)).await.is_err_and(is_named)
        })
        .await;
    }
    *current.lock().unwrap() = "second";
    persist(async || queue.add(Task::new("a", 7)).await).await;
}

#[tokio::test]
async fn postgres_outlasts_its_password_and_any_fault_of_the_callback() {
    let server = secure_server();
    let postgres = &server.postgres;
    postgres.sql("create role expiring login superuser");
    assert_survives_expiry(
        &server.url_as("expiring:stale"),
        postgres.port,
        |password| {
            postgres.sql(&format!("alter role expiring password '{password}'"));
            postgres.sql(
                "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'expiring'",
            );
        },
    )
    .await;
}

#[tokio::test]
async fn redis_outlasts_its_password_and_any_fault_of_the_callback() {
    let server = Redis::start("user expiring on ~* &* +@all");
    let url = format!("redis://expiring@127.0.0.1:{}", server.port);
    assert_survives_expiry(&url, server.port, |password| {
        server.ask::<()>(&format!("ACL SETUSER expiring resetpass >{password}"));
        server.ask::<()>("CLIENT KILL USER expiring");
    })
    .await;
}
