//! URLs that need no file or server.

use duewheel::tasks::Store;
use duewheel_support::tasks::*;

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause() {
    for (url, naming) in [
        ("mysql://localhost/shop", "mysql"),
        ("shop.db", "no scheme"),
        ("", "no scheme"),
        ("memory:shop", "memory:"),
    ] {
        assert_refused(Store::open(url).await, naming);
    }
}

#[tokio::test]
async fn an_error_never_shows_a_password() {
    for url in [
        "mysql://user:hunter2@localhost/shop",
        "memory://user:hunter2@localhost",
        "user:hunter2@localhost",
        "hunter2@localhost",
        "hunter2@localhost:6379",
        "localhost?password=hunter2&at=a:b",
    ] {
        let error = Store::open(url).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn each_memory_store_is_new_and_empty() {
    let open = async || {
        Store::open("memory:")
            .await
            .unwrap()
            .queue("jobs", lasting())
            .await
            .unwrap()
    };
    let first = open().await;
    add(&first, task("a")).await;
    assert_nothing_due(&open().await).await;
}
