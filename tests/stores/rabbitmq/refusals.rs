//! Clear errors for what cannot work.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use duewheel::rabbitmq::{Error, Options, RabbitQueue, remove_topology};
use duewheel_support::rabbitmq_server::Rabbit;
use duewheel_support::server::free_port;
use duewheel_support::wait::{PATIENCE, within};
use serde_json::{Value, json};

use super::support::{MAX_MESSAGE_SIZE, NOW, Site, assert_fails, next, write_certificates};

async fn open(url: &str) -> Result<RabbitQueue<u32>, Error> {
    within(PATIENCE, RabbitQueue::open(url, "orders")).await
}

fn nowhere() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[tokio::test]
async fn an_unreachable_broker_is_named() {
    let at = nowhere();
    let url = format!("amqp://{at}");
    assert_fails(open(&url).await, Error::is_unavailable, &at);
    let removed = within(PATIENCE, remove_topology(&url, "orders")).await;
    assert_fails(removed, Error::is_unavailable, &at);
}

#[tokio::test]
async fn a_bad_url_is_refused_without_showing_its_password() {
    let at = nowhere();
    let absent = tempfile::tempdir().unwrap().path().join("ca.pem");
    let (absent, not_pem) = (absent.display(), "Cargo.toml");
    let files = tempfile::tempdir().unwrap();
    write_certificates(files.path());
    let files = files.path().display();
    let with_cert = format!("amqps://{at}?cert={files}/client.pem");
    for (url, words) in [
        (String::new(), "URL"),
        (at.clone(), "URL"),
        (format!("shop:hunter2@{at}"), "amqp://HOST"),
        (format!("redis://shop:hunter2@{at}"), "amqp://HOST"),
        (format!("\"amqp://shop:hunter2@{at}\""), "URL"),
        (format!("amqp://shop:hunter2@{at}0000"), "port"),
        (format!("amqp://{at}/hunter2@{at}"), "%2F"),
        (format!("amqp://{at}#hunter2@{at}"), "fragment"),
        (format!("amqp://{at}?hunter2@{at}"), "parameters"),
        (format!("amqp://{at}?password=hunter2"), "parameters"),
        (format!("amqp://{at}?heartbeat=hunter2"), "URL"),
        (format!("amqp://{at}?frame_max=large"), "URL"),
        (format!("amqp://{at}/{}", "v".repeat(256)), "255 bytes"),
        (format!("amqp://{at}?cacertfile={not_pem}"), "amqps://"),
        (format!("amqps://{at}?cacertfile={absent}"), "ca.pem"),
        (format!("amqps://{at}?cacertfile={not_pem}"), "no PEM"),
        (format!("amqps://{at}?ca=a&cacertfile=b"), "twice"),
        (format!("amqp://{at}?heartbeat=1&heartbeat=2"), "twice"),
        (format!("amqp://{at}?cert=a&key=b"), "amqps://"),
        (format!("amqps://{at}?key=hunter2"), "together"),
        (format!("amqps://{at}?ca=-----BEGIN%20hunter2"), "path"),
        (with_cert.clone(), "together"),
        (format!("{with_cert}&key=hunter2"), "the key file"),
        (format!("{with_cert}&key={files}/client.pem"), "private key"),
        (
            format!("{with_cert}&key={files}/server.key"),
            "cannot be used with",
        ),
    ] {
        let refused = open(&url).await;
        assert!(!format!("{refused:?}").contains("hunter2"), "{refused:?}");
        assert_fails(refused, Error::is_invalid_input, words);
    }
}

#[tokio::test]
async fn a_bad_name_or_option_is_refused_before_connecting() {
    let url = format!("amqp://{}", nowhere());
    for name in ["", "orders\r\n", "a\0b", &"é".repeat(65)] {
        let refused = RabbitQueue::<u32>::open(&url, name).await;
        assert_fails(refused, Error::is_invalid_input, "1 to 128 bytes");
        let refused = remove_topology(&url, name).await;
        assert_fails(refused, Error::is_invalid_input, "1 to 128 bytes");
    }
    let default = Options::default;
    for (options, words) in [
        (default().prefetch(0), "prefetch"),
        (default().max_attempts(0), "max_attempts"),
        (default().settle_timeout(Duration::ZERO), "settle_timeout"),
        (default().max_payload(0), "max_payload"),
        (default().max_payload(usize::MAX), "max_payload"),
        (default().timeout(Duration::ZERO), "timeout"),
        (default().timeout(Duration::MAX), "timeout"),
    ] {
        let refused = RabbitQueue::<u32>::open_with(&url, "orders", options).await;
        assert_fails(refused, Error::is_invalid_input, words);
    }
}

#[tokio::test]
async fn a_payload_that_cannot_be_sent_is_refused_and_the_next_one_is_not() {
    let site = Site::new().await;
    let json_of = |bytes: usize| "x".repeat(bytes - r#""""#.len());
    let queue = site.open_with(Options::default()).await;
    let refused = queue.publish(&json_of((1 << 20) + 1), NOW).await;
    assert_fails(refused, Error::is_invalid_input, "1048576 bytes");
    queue.publish(&json_of(1 << 20), NOW).await.unwrap();

    let lax = site
        .open_with(Options::default().max_payload(8 << 20))
        .await;
    let refused = lax.publish(&json_of(MAX_MESSAGE_SIZE + 1), NOW).await;
    let limit = MAX_MESSAGE_SIZE.to_string();
    assert_fails(refused, Error::is_invalid_input, &limit);
    lax.publish(&json_of(MAX_MESSAGE_SIZE), NOW).await.unwrap();

    let maps = site.open_with(Options::default()).await;
    let refused = maps.publish(&HashMap::from([((1, 2), 3)]), NOW).await;
    assert_fails(refused, Error::is_invalid_input, "cannot be JSON");

    let mut due = queue.consumer();
    for bytes in [1 << 20, MAX_MESSAGE_SIZE] {
        let delivery = next(&mut due).await;
        assert!(*delivery.payload() == json_of(bytes));
        delivery.ack().await.unwrap();
    }
    queue.close().await.unwrap();

    let values = site.open_with::<Value>(Options::default()).await;
    let nested = |levels| (0..levels).fold(json!(7), |inner, _| json!([inner]));
    let refused = values.publish(&nested(128), NOW).await;
    assert_fails(refused, Error::is_invalid_input, "127 levels");
    values.publish(&nested(127), NOW).await.unwrap();
    assert!(*next(&mut values.consumer()).await.payload() == nested(127));
}

#[tokio::test]
async fn a_broker_that_is_too_old_is_refused_and_left_untouched() {
    let rabbit = Rabbit::start_with(|directory| {
        let config = r#"[{rabbit, [{server_properties, [{version, "3.9.29"}]}]}]."#;
        fs::write(directory.join("advanced.config"), config).unwrap();
        String::new()
    });
    let words = "version 3.9.29, and duewheel needs 3.10";
    assert_fails(open(&rabbit.url()).await, Error::is_incompatible, words);
    assert_eq!(rabbit.control(&["list_queues"]).trim(), "");
}
