//! Declaring, mending and removing a name's exchanges and queues, and format 1.

use std::time::Instant;

use duewheel::rabbitmq::{Error, Options, RabbitQueue, remove_topology};
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;
use serde_json::Value;

use super::support::{HOUR, NOW, SHARED, Site, assert_fails, counts, ms, next, take};

/// What the broker holds under a name, a sorted line for each thing.
fn listing(site: &Site) -> Vec<String> {
    let all = SHARED.control(&["export_definitions", "-"]);
    let all: Value = serde_json::from_str(&all).unwrap();
    let mut lines = Vec::new();
    for (kind, fields) in [
        ("exchanges", "name type durable auto_delete arguments"),
        ("queues", "name durable auto_delete arguments"),
        (
            "bindings",
            "source routing_key destination_type destination",
        ),
    ] {
        for thing in all[kind].as_array().unwrap() {
            let fields = fields.split(' ').map(|field| thing[field].to_string());
            lines.push(format!("{kind} {}", fields.collect::<Vec<_>>().join(" ")));
        }
    }
    lines.retain(|line| line.contains(site.part("").as_str()));
    lines.sort();
    lines
}

#[tokio::test]
async fn concurrent_opens_declare_format_1_and_remove_topology_deletes_it() {
    let site = Site::at(&SHARED, "orders").await;
    let queues = join_all([(); 3].map(|()| site.open())).await;
    queues[0].publish(&1, HOUR).await.unwrap();
    let again = site.open().await;
    assert_eq!(site.count("wait-10-3").await, 1, "opening is harmless");
    queues[1].publish(&2, ms(5)).await.unwrap();
    assert_eq!(take(&mut again.consumer()).await, (2, 1));
    for queue in queues.iter().chain([&again]) {
        queue.close().await.unwrap();
    }

    let pinned = include_str!("../../fixtures/rabbitmq-format-1.txt");
    assert_eq!(listing(&site), pinned.lines().collect::<Vec<_>>());

    for _ in 0..2 {
        remove_topology(&site.url, &site.name).await.unwrap();
    }
    assert_eq!(listing(&site), [""; 0]);
}

#[tokio::test]
async fn messages_are_read_and_written_in_format_1() {
    let site = Site::new().await;
    let queue = site.open_with(Options::default()).await;
    let properties = counts([("duewheel-attempts", 3)]);
    let (body, started) = (r#"["é",17]"#.as_bytes(), Instant::now());
    (site.publish_raw("level-04", "0.1.3.3.1", body, properties)).await;

    let delivery = next::<(String, u32)>(&mut queue.consumer()).await;
    // Without duewheel's extra millisecond.
    assert!(started.elapsed() >= ms(499));
    assert_eq!(delivery.payload(), &("é".to_owned(), 17));
    assert_eq!(delivery.attempt(), 4);

    delivery.retry_after(HOUR).await.unwrap();
    let copy = site.get("wait-10-3").await;
    assert_eq!(copy.data, body);
    assert_eq!(copy.properties.delivery_mode(), &Some(2));
    let content_type = copy.properties.content_type().as_ref().unwrap();
    assert_eq!(content_type.as_str(), "application/json");
    let headers = copy.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["duewheel-attempts"], AMQPValue::LongLongInt(4));
}

#[tokio::test]
async fn a_deleted_ready_queue_is_declared_again_and_nothing_jams() {
    let site = Site::new().await;
    let queue = site.open().await;

    // With no consumer to notice.
    site.delete_queue("ready").await;
    queue.publish(&1, ms(50)).await.unwrap();
    site.wait_for_count("spare", 1).await;
    let mut due = queue.consumer();
    assert_eq!(take(&mut due).await, (1, 1));

    // Under a consumer that is waiting.
    queue.publish(&2, ms(1000)).await.unwrap();
    assert!(due.next().now_or_never().is_none());
    site.delete_queue("ready").await;
    assert_eq!(take(&mut due).await, (2, 1));
    queue.publish(&3, ms(50)).await.unwrap();
    assert_eq!(take(&mut due).await, (3, 1));
    site.assert_drained(queue).await;
}

#[tokio::test]
async fn a_publish_declares_again_what_it_finds_missing_and_is_ok_only_if_stored() {
    let site = Site::new().await;
    let queue = site.open().await;

    // In one round, so that the messages that come back must be told from the others.
    site.delete_queue("wait-10-3").await;
    let delay = |id| if id % 3 == 0 { HOUR } else { 2 * HOUR };
    let publishes = join_all((0..30).map(|id| queue.publish(&id, delay(id)))).await;
    publishes.into_iter().for_each(Result::unwrap);
    assert_eq!(site.count("wait-10-3").await, 10);
    assert_eq!(site.count("wait-11-1").await, 20);

    let deleting = (site.channel).exchange_delete(site.part("level-10"), Default::default());
    deleting.await.unwrap();
    let refused = queue.publish(&0, HOUR).await;
    assert_fails(refused, Error::is_unavailable, "level-10");
    queue.publish(&0, HOUR).await.unwrap();
    assert_eq!(site.count("wait-10-3").await, 11);

    site.delete_queue("dead").await;
    queue.publish(&7, NOW).await.unwrap();
    next(&mut queue.consumer()).await.bury("no").await.unwrap();
    assert_eq!(site.dead().await, (b"7".into(), "no".into()));
}

#[tokio::test]
async fn a_name_that_is_taken_with_other_settings_is_refused_and_left_alone() {
    let site = Site::new().await;
    let (name, durable) = (site.part("ready"), QueueDeclareOptions::durable());
    let declare_classic =
        || (site.channel).queue_declare(name.clone(), durable, Default::default());
    declare_classic().await.unwrap();
    let refused = RabbitQueue::<u32>::open(&site.url, &site.name).await;
    assert_fails(refused, Error::is_incompatible, name.as_str());
    declare_classic().await.unwrap();
}
