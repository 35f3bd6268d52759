//! Messages that crash the process. Consumers run in child processes, since a suspect holds up
//! every other consumer in its own.

use std::collections::BTreeSet;
use std::process::abort;

use duewheel::rabbitmq::{Delivery, Options, RabbitQueue};
use duewheel_support::child::{Role, say};
use futures::{StreamExt, stream};
use serde::{Deserialize, Deserializer};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::support::{NOW, Site, counts, ms, next, take};

const CRASHES_ITS_HANDLER: u32 = 1000;
const CRASHES_ITS_DECODER: u32 = 1001;

fn crash(id: u32) -> ! {
    say(format!("crash {id}"));
    abort()
}

struct Id(u32);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            CRASHES_ITS_DECODER => crash(CRASHES_ITS_DECODER),
            id => Ok(Self(id)),
        }
    }
}

/// The URL, the names of two queues, and the harmless messages that have yet to be handled.
type Plan = (String, [String; 2], BTreeSet<u32>);

/// Handles both queues concurrently, until the plan is done and two messages of the first are dead.
async fn serve(plan: String) {
    let (url, names, left): Plan = serde_json::from_str(&plan).unwrap();
    let site = Site::connect(url.clone(), &names[0]).await;
    let open = |name| RabbitQueue::<Id>::open(&url, name);
    let (first, second) = tokio::try_join!(open(&names[0]), open(&names[1])).unwrap();
    let left = watch::Sender::new(left);
    let handle = async |delivery: Delivery<Id>| {
        let id = delivery.payload().0;
        if id == CRASHES_ITS_HANDLER {
            crash(id);
        }
        // The work, which is under way when a neighbour crashes.
        sleep(ms(50)).await;
        say(format!("done {id} {}", delivery.attempt()));
        delivery.ack().await.unwrap();
        left.send_if_modified(|left| left.remove(&id));
    };
    let deliveries = stream::select(first.consumer(), second.consumer());
    let serving = deliveries.for_each_concurrent(None, |delivery| handle(delivery.unwrap()));
    let finished = async {
        left.subscribe().wait_for(BTreeSet::is_empty).await.unwrap();
        site.wait_for_count("dead", 2).await;
    };
    tokio::select! {
        () = serving => unreachable!(),
        () = finished => say("finished"),
    }
}

#[tokio::test]
async fn a_message_that_crashes_the_process_dies_within_five_crashes_and_alone() {
    let service = Role::declare("service", serve).await;
    let sites = [Site::new().await, Site::new().await];
    let (queue, other_queue) = (sites[0].open().await, sites[1].open().await);
    let poisons = [CRASHES_ITS_HANDLER, CRASHES_ITS_DECODER];
    for id in (0..10).chain(poisons).chain(10..70) {
        queue.publish(&id, NOW).await.unwrap();
    }
    for id in 70..80 {
        other_queue.publish(&id, NOW).await.unwrap();
    }

    let names = [0, 1].map(|index| sites[index].name.clone());
    let mut plan: Plan = (sites[0].url.clone(), names, (0..80).collect());
    let mut crashes = Vec::<u32>::new();
    loop {
        let lines: Vec<_> = (service.spawn(&serde_json::to_string(&plan).unwrap())).collect();
        for line in &lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["crash", id] => crashes.push(id.parse().unwrap()),
                ["done", id, attempt] => {
                    assert_eq!(attempt, "1", "{id} lost an attempt");
                    plan.2.remove(&id.parse().unwrap());
                }
                _ => assert_eq!(line, "finished"),
            }
        }
        for poison in poisons {
            let caused = crashes.iter().filter(|&&id| id == poison).count();
            assert!(caused <= 5, "{crashes:?}");
        }
        match lines.last() {
            Some(line) if line == "finished" => break,
            last => assert!(last.is_some_and(|line| line.starts_with("crash"))),
        }
    }

    let mut dead = [sites[0].dead().await, sites[0].dead().await];
    dead.sort();
    for ((body, reason), poison) in dead.into_iter().zip(poisons) {
        assert_eq!(body, poison.to_string().into_bytes());
        assert!(reason.contains("crashed"), "{reason}");
    }
    for site in sites {
        assert_eq!(site.count("dead").await, 0);
    }
}

/// Plays `play` on a fresh name, in a process of its own.
async fn in_a_child(play: impl AsyncFnOnce(Site)) {
    let role = Role::declare("consumer", async |address: String| {
        let (url, name) = address.split_once(' ').unwrap();
        play(Site::connect(url.to_owned(), name).await).await;
        say("passed");
    });
    let role = role.await;
    let site = Site::new().await;
    site.open().await.close().await.unwrap();
    let address = format!("{} {}", site.url, site.name);
    assert_eq!(role.spawn(&address).line(), "passed");
}

async fn publish_suspect(site: &Site, part: &str, id: u32, crashes: u32) {
    let history = counts([("duewheel-crashes", crashes)]);
    (site.publish_raw(part, "", id.to_string().as_bytes(), history)).await;
}

#[tokio::test]
async fn a_suspect_that_hangs_holds_up_other_suspects_and_the_rest_only_for_a_while() {
    in_a_child(async |site| {
        let queue = site.open().await;
        let mut due = queue.consumer();
        publish_suspect(&site, "spare", 1, 2).await;
        publish_suspect(&site, "spare", 2, 2).await;
        let hanging = next(&mut due).await;
        queue.publish(&3, NOW).await.unwrap();
        assert!(timeout(ms(1000), due.next()).await.is_err());
        assert_eq!(take(&mut due).await, (3, 1));
        assert_eq!(site.count("spare").await, 1);
        hanging.ack().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn crashes_in_company_never_kill_and_a_suspect_that_returns_is_cleared() {
    in_a_child(async |site| {
        let queue = site.open_with(Options::default().max_attempts(2)).await;
        let mut due = queue.consumer();
        queue.publish(&1, NOW).await.unwrap();
        let running = next::<u32>(&mut due).await;
        publish_suspect(&site, "ready", 2, 100).await;
        assert!(timeout(ms(1000), due.next()).await.is_err());
        running.ack().await.unwrap();

        let suspect = next(&mut due).await;
        assert_eq!((*suspect.payload(), suspect.attempt()), (2, 1));
        drop(due);
        suspect.retry_after(NOW).await.unwrap();
        let copy = site.get("ready").await;
        let headers = copy.properties.headers().as_ref().unwrap();
        assert!(!headers.contains_key("duewheel-crashes"), "{headers:?}");
    })
    .await;
}

#[tokio::test]
async fn closing_under_a_suspect_is_no_crash() {
    in_a_child(async |site| {
        publish_suspect(&site, "spare", 1, 4).await;
        for _ in 0..2 {
            let queue = site.open().await;
            let unsettled = next(&mut queue.consumer()).await;
            assert_eq!((*unsettled.payload(), unsettled.attempt()), (1, 1));
            queue.close().await.unwrap();
        }
    })
    .await;
}
