//! Schedules that cannot be run, and what waiting costs the server.

use std::time::UNIX_EPOCH;

use duewheel::tasks::{Error, Missed, Schedule, Scheduled, Store};
use tokio::time::sleep;

use super::support::*;

/// An instance without the feature `cron` meets a cron schedule in the same way.
#[tokio::test]
async fn a_schedule_that_cannot_be_read_is_left_alone_and_holds_up_nothing() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let key = "duewheel:{jobs}:schedules";
    let mut client = redis::Client::open(server.url()).unwrap();
    let read = |client: &mut redis::Client| {
        redis::cmd("HGET")
            .arg((key, "later"))
            .query::<Vec<u8>>(client)
            .unwrap()
    };
    queue
        .schedule("later", Schedule::every(millis(10)), 0)
        .await
        .unwrap();
    let mut record = read(&mut client);
    let field = record
        .windows(8)
        .position(|bytes| bytes == b"every_ms")
        .unwrap();
    record[field] = b'E';
    redis::cmd("HSET")
        .arg((key, "later", &record))
        .exec(&mut client)
        .unwrap();

    sleep(millis(20)).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;
    queue
        .schedule("known", Schedule::every(millis(10)), 0)
        .await
        .unwrap();
    for _ in 0..3 {
        let run = deliveries.next().await.unwrap();
        assert!(run.id().starts_with("known@"));
        run.ack().await.unwrap();
    }
    assert_eq!(read(&mut client), record);

    assert!(queue.unschedule("known").await.unwrap());
    let stored = queue.schedules().await.unwrap()[0].next.unwrap();
    let replaced = queue.schedule("later", Schedule::every(FAR), 0).await;
    assert_eq!(replaced.unwrap(), Scheduled::Replaced);
    let due_ms = stored.duration_since(UNIX_EPOCH).unwrap().as_millis();
    let kept = queue.status(&format!("later@{due_ms}")).await.unwrap();
    assert!(kept.is_some(), "the occurrence that was due must still run");
}

#[tokio::test]
async fn a_cron_schedule_is_stored_with_its_zones_offset() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let daily = Schedule::cron("@daily", "Asia/Shanghai").unwrap();
    queue.schedule("daily", daily, 0).await.unwrap();
    let record = server.ask::<Vec<u8>>("HGET duewheel:{jobs}:schedules daily");
    assert!(String::from_utf8_lossy(&record).contains(r#""utc_offset_s":28800,"#));
}

#[tokio::test]
async fn a_lost_schedule_does_not_stop_the_queue_and_can_be_stored_again() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let every = || Schedule::every(millis(10));
    queue.schedule("tick", every(), 0).await.unwrap();
    server.ask::<()>("DEL duewheel:{jobs}:schedules");
    sleep(millis(20)).await;
    let mut deliveries = Deliveries::start(&server, &queue).await;
    queue.schedule("tick", every(), 1).await.unwrap();
    assert_eq!(*deliveries.next().await.unwrap().payload(), 1);
}

#[tokio::test]
async fn storing_the_same_schedule_mends_a_lost_index() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let store = async || queue.schedule("tick", Schedule::every(millis(10)), 0).await;
    store().await.unwrap();
    server.ask::<()>("DEL duewheel:{jobs}:schedule-times");
    assert_eq!(store().await.unwrap(), Scheduled::Unchanged);
    sleep(millis(10)).await;
    assert!(claim(&queue).await.id().starts_with("tick@"));
}

#[tokio::test]
async fn a_full_server_gets_no_occurrences_but_can_be_drained() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let store = async |name| queue.schedule(name, Schedule::every(millis(10)), 0).await;
    queue.add_all(numbered(2)).await.unwrap();
    store("tick").await.unwrap();
    server.ask::<()>("CONFIG SET maxmemory 1");
    sleep(millis(20)).await;
    assert_eq!(store("tick").await.unwrap(), Scheduled::Unchanged);
    assert_fails(store("new").await, Error::is_full, "out of memory");
    assert_eq!(drain(&queue).await.len(), 2);
    assert!(queue.unschedule("tick").await.unwrap());
}

#[tokio::test]
async fn a_full_server_lets_an_overdue_schedule_be_changed_or_removed() {
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    // Four of these fill a call, so the overdue occurrences take several.
    let large = "x".repeat(250_000);
    let store = Store::open(&server.url()).await.unwrap();
    let texts = store.queue::<String>("texts", lasting()).await.unwrap();
    let often = || Schedule::every(millis(10)).missed(Missed::RunAll);
    texts.schedule("large", often(), large).await.unwrap();
    queue.schedule("tick", often(), 0).await.unwrap();
    server.ask::<()>("CONFIG SET maxmemory 1");
    sleep(millis(100)).await;

    let changed = texts.schedule("large", Schedule::every(FAR), String::new());
    assert_eq!(changed.await.unwrap(), Scheduled::Replaced);
    assert!(texts.unschedule("large").await.unwrap());
    assert!(texts.schedules().await.unwrap().is_empty());
    let changed = queue.schedule("tick", Schedule::every(FAR), 0).await;
    assert_eq!(changed.unwrap(), Scheduled::Replaced);
    assert!(drain(&queue).await.len() >= 9);
}

#[tokio::test]
async fn a_consumer_at_its_limit_or_with_idle_schedules_does_not_poll() {
    let server = Redis::start("");
    let store = Store::open(&server.url()).await.unwrap();
    let queue = store
        .queue("jobs", lasting().rate_limit(1, FAR))
        .await
        .unwrap();
    queue
        .schedule("rare", Schedule::every(FAR * 36_500), 0)
        .await
        .unwrap();
    queue.add_all(numbered(5)).await.unwrap();
    // This returns only once the server has had no script for a while.
    let _deliveries = Deliveries::start(&server, &queue).await;
    assert!(server.script_runs() < 15, "{}", server.script_runs());
    assert_eq!(counts(&queue).await, [0, 4, 1, 0, 0]);
}

#[tokio::test]
async fn the_log_of_claims_stays_short() {
    let server = Redis::start("");
    let queue = jobs_with(&server.url(), lasting().rate_limit(u32::MAX, millis(1))).await;
    queue.add_all(numbered(400)).await.unwrap();
    assert_eq!(drain(&queue).await.len(), 400);
    assert_eq!(server.ask::<u32>("ZCARD duewheel:{jobs}:claim-log"), 256);
}

#[tokio::test]
async fn many_schedules_advance_in_few_round_trips() {
    const MANY: u64 = 256;
    let server = Redis::start("");
    let queue = jobs(&server.url()).await;
    let names = Vec::from_iter((0..MANY).map(|number| number.to_string()));
    let often = || Schedule::every(millis(100));
    let storing = names.iter().map(|name| queue.schedule(name, often(), 0));
    futures::future::try_join_all(storing).await.unwrap();
    // By the third, each has runs to look at and one to withdraw.
    for _ in 0..3 {
        sleep(millis(100)).await;
        let before = server.script_runs();
        drop(claim(&queue).await);
        let runs = server.script_runs() - before;
        assert!(runs < 64, "{runs}");
    }
    assert_eq!(counts(&queue).await, [0, 2 * MANY - 3, 3, 0, 0]);
}
