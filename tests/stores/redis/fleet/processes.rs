//! Consumers in separate processes share one queue.

use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::Added;
use duewheel_support::child::{Child, Role, say};
use duewheel_support::redis_server::Redis;
use futures::future::join_all;
use futures::{StreamExt, stream};

use super::ledger::{Cancelled, Ledger, await_drained};
use super::support::{HOUR, QUEUE, Queue, SHORT_LEASE, open, task};

const PROCESSES: usize = 4;
const LANES: usize = 32;

/// Says `EVENT ID ATTEMPT` after each answer.
async fn consume(url: &str, lease: Duration) {
    let queue = open(url, QUEUE, lease).await;
    say("ready");
    let lane = async |_| {
        let mut consumer = queue.consumer();
        loop {
            let lease = consumer.next().await.unwrap().unwrap();
            assert_eq!(lease.payload(), lease.id());
            let tell = |event| say(format!("{event} {} {}", lease.id(), lease.attempt()));
            tell("claimed");
            match lease.ack().await {
                Ok(()) => tell("acked"),
                Err(error) => assert!(error.is_lease_lost(), "{error}"),
            }
        }
    };
    join_all((0..LANES).map(lane)).await;
}

fn spawn(consumer: &Role, redis: &Redis) -> Child {
    let mut child = consumer.spawn(&redis.url());
    assert_eq!(child.line(), "ready");
    child
}

fn record(ledger: &mut Ledger, lines: impl IntoIterator<Item = String>) {
    for line in lines {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["claimed", id, attempt] => ledger.of(id).claims.push(attempt.parse().unwrap()),
            ["acked", id, attempt] => ledger.of(id).acks.push(attempt.parse().unwrap()),
            _ => panic!("the child said {line:?}"),
        }
    }
}

/// Adds tasks, and at once tries to cancel every other one. Their delays range from none to 4 s,
/// so that at any speed some cancels meet their task just as it falls due.
async fn add_and_cancel(queue: &Queue, ids: &[String]) -> Vec<(String, Cancel<String>)> {
    let delay = || Duration::from_millis(fastrand::u64(..1 << fastrand::u32(..=12)));
    let added = queue.add_all(ids.iter().map(|id| task(id).after(delay())));
    assert_eq!(added.await.unwrap(), vec![Added::New; ids.len()]);
    let cancel = async |id: &String| (id.clone(), queue.cancel(id).await.unwrap());
    join_all(ids.iter().step_by(2).map(cancel)).await
}

#[tokio::test]
async fn racing_processes_cancel_or_deliver_each_task_exactly_once() {
    const TASKS: usize = 100_000;
    let consumer = Role::declare("consumer", async |url| consume(&url, HOUR).await).await;
    let redis = Redis::start("");
    let children = [(); PROCESSES].map(|()| spawn(&consumer, &redis));
    let ids: Vec<_> = (0..TASKS).map(|number| number.to_string()).collect();
    let produce = async |ids: &[String]| {
        let queue = open(&redis.url(), QUEUE, HOUR).await;
        let rounds = stream::iter(ids.chunks(100)).then(|ids| add_and_cancel(&queue, ids));
        rounds.concat().await
    };
    let cancels = join_all(ids.chunks(TASKS / 2).map(produce)).await;

    let (mut ledger, mut too_late) = (Ledger::default(), 0);
    for (id, outcome) in cancels.into_iter().flatten() {
        if outcome == Cancel::TooLate {
            too_late += 1;
        } else {
            assert_eq!(outcome, Cancel::Cancelled(id.clone()));
            ledger.of(&id).cancelled = Cancelled::Yes;
        }
    }
    let queue = open(&redis.url(), QUEUE, HOUR).await;
    await_drained(&queue, 0).await;
    for child in children {
        let lines = child.kill();
        assert!(lines.len() > 1_000, "a process said {} lines", lines.len());
        record(&mut ledger, lines);
    }
    for id in &ids {
        let history = ledger.of(id);
        let is_cancelled = history.cancelled == Cancelled::Yes;
        let expected: &[u32] = if is_cancelled { &[] } else { &[1] };
        assert_eq!(history.claims, expected, "{id}: {history:?}");
    }
    let cancelled = ledger.count(|history| history.cancelled == Cancelled::Yes);
    println!("{cancelled} cancels won and {too_late} were too late");
    assert!(cancelled > 2_000 && too_late > 2_000);
    let counts = queue.counts().await.unwrap();
    assert_eq!((counts.done, counts.dead), ((TASKS - cancelled) as u64, 0));
}

#[tokio::test]
async fn sigkill_of_consumers_loses_no_task() {
    const KILLS: usize = 12;
    let consumer = Role::declare("consumer", async |url| consume(&url, SHORT_LEASE).await).await;
    let redis = Redis::start("");
    let queue = open(&redis.url(), QUEUE, HOUR).await;
    let mut children = Vec::from([(); PROCESSES].map(|()| spawn(&consumer, &redis)));
    let mut ledger = Ledger::default();
    for round in 0..KILLS {
        let ids: Vec<_> = (0..1_000).map(|step| format!("{round}-{step}")).collect();
        queue.add_all(ids.iter().map(|id| task(id))).await.unwrap();
        ids.iter().for_each(|id| ledger.of(id).is_added = true);
        record(&mut ledger, children.remove(0).kill());
        children.push(spawn(&consumer, &redis));
    }
    await_drained(&queue, 0).await;
    record(&mut ledger, children.into_iter().flat_map(Child::kill));

    ledger.assert_true_of(&queue).await;
    let repeated = ledger.count(|history| history.claims.iter().any(|&attempt| attempt > 1));
    println!("{repeated} tasks were delivered again");
    assert!(repeated > 0, "no kill interrupted a lease");
}
