//! URLs as people type them. `AT` stands for the address of the test's own server.

use duewheel::tasks::Store;
use duewheel_support::server::free_port;

use super::support::*;

fn fill(url: &str, server: &Redis) -> String {
    url.replace("AT", &format!("127.0.0.1:{}", server.port))
}

#[tokio::test]
async fn every_spelling_reaches_the_same_queue() {
    let server = Redis::start("user shop on >a@b:c+d ~* &* +@all");
    add(&jobs(&server.url()).await, task("a")).await;
    let second_node = format!("redis://127.0.0.1:{}?node=AT", free_port());
    for url in [
        "redis://AT/",
        "redis://AT/0",
        "redis://AT/0/",
        "REDIS://AT",
        "  redis://AT/0\r\n",
        "redis://AT?",
        "valkey://AT",
        "redis://AT?protocol=3",
        "redis://AT/0?protocol=resp3",
        "redis://AT/?timeout_ms=9000&replicas=0&",
        "redis://AT?prefix=due%77heel",
        "redis://:@AT",
        "redis://shop:a@b:c+d@AT",
        "redis://shop:a%40b%3ac%2Bd@AT",
        &second_node,
    ] {
        let store = Store::open(&fill(url, &server)).await.expect(url);
        let queue = store.queue("jobs", lasting()).await.unwrap();
        assert!(state(&queue, "a").await.is_some(), "{url}");
    }
}

#[tokio::test]
async fn a_unix_socket_carries_calls_and_announcements() {
    let server = Redis::start("unixsocket \"my redis.sock\"\nuser shop on >a+b ~* &* +@all");
    let path = server.directory.path().join("my%20redis.sock");
    for (scheme, parameters) in [
        ("unix", ""),
        ("valkey+unix", "?db=0"),
        ("redis+unix", "?user=shop&pass=a+b"),
    ] {
        let queue = jobs(&format!("{scheme}://{}{parameters}", path.display())).await;
        let mut deliveries = Deliveries::start(&server, &queue).await;
        add(&jobs(&server.url()).await, task(scheme)).await;
        assert_eq!(deliveries.next().await.unwrap().id(), scheme);
        drop(deliveries);
    }
}

#[tokio::test]
async fn a_malformed_url_is_refused_with_its_cause_and_without_its_password() {
    let server = Redis::start("");
    for (url, naming) in [
        ("redis:AT", "redis://HOST"),
        ("redis:/AT", "redis://HOST"),
        ("\"redis://:hunter2@AT\"", "scheme"),
        ("redis://:hunter2@ATx", "port"),
        ("redis://AT,AT", "node="),
        ("redis://hunter2@AT", ":PASSWORD@"),
        ("redis://:hunter2/x@AT", "percent-encode"),
        ("redis://:hunter2?x@AT", "percent-encode"),
        ("redis://:hunter2#x@AT", "percent-encode"),
        ("redis://:hunter2%FF@AT", "utf-8"),
        ("redis://AT#hunter2", "%23"),
        ("redis://AT/hunter2", "database"),
        ("redis://AT/-1", "database"),
        ("redis://AT/0/1", "database"),
        ("redis://AT/0&prefix=a", "database"),
        ("redis://AT?password=hunter2", "parameters are"),
        ("redis://AT?hunter2", "NAME=VALUE"),
        ("redis://AT?db=1", "parameters are"),
        ("redis://AT?sentinel_password=hunter2", "for Sentinel"),
        ("redis://AT?timeout_ms=5s", "timeout_ms"),
        ("redis://AT?timeout_ms=5,000", "timeout_ms"),
        ("redis://AT?timeout_ms=", "timeout_ms"),
        ("redis://AT?timeout_ms=5", "at least 10"),
        ("redis://AT?replicas=-1", "replicas"),
        ("redis://AT?persistence=none", "persistence=any"),
        ("redis://AT?prefix", "NAME=VALUE"),
        ("redis://AT?prefix=%FF", "utf-8"),
        ("redis://AT?prefix=a&prefix=b", "twice"),
        ("redis://AT?prefix=a?replicas=1", "NAME=VALUE&"),
        ("redis://AT?node=redis://AT", "HOST:PORT"),
        ("redis://AT?node=:hunter2@AT", "HOST:PORT"),
        ("redis://AT?node=AT/1", "HOST:PORT"),
        ("redis://AT?node=AT,AT", "HOST:PORT"),
        ("redis://AT?protocol=4", "protocol"),
        ("redis://AT?tls_name=redis.internal", "rediss://"),
        ("rediss://AT?tls_insecure=yes", "true or false"),
        ("unix://:hunter2@host/redis.sock", "unix:///PATH"),
        ("unix:redis.sock", "unix:///PATH"),
        ("unix:///redis.sock?user=shop", "pass"),
        ("redis://AT?ca=ca.pem", "rediss://"),
        ("rediss://AT?ca=no-such.pem", "no-such.pem"),
        ("redis://AT?cert=a.pem&key=hunter2", "rediss://"),
        ("rediss://AT?key=hunter2", "together"),
        ("rediss://AT?cert=no-such.pem&key=hunter2", "no-such.pem"),
        ("redis+sentinel://:hunter2@AT", "service"),
        (
            "redis+sentinel://AT/main?sentinel_user=a",
            "sentinel_password",
        ),
    ] {
        let error = Store::open(&fill(url, &server)).await.expect_err(url);
        assert!(error.is_invalid_input(), "{url}: {error}");
        assert!(error.to_string().contains(naming), "{url}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{url}: {error}");
    }
    assert_eq!(server.calls(&["hello"]), 0, "one of them connected");
}
