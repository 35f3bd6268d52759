//! What every store's fixtures must mean. `tests/fixtures/README.md` lists its tasks.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::State::{Dead, Done, Due, Leased, Waiting};
use duewheel::tasks::{
    Added, Cancel, Missed, Options, Schedule, State, Status, Store, Task, TaskQueue,
};

const YEAR_2020: u64 = 1_577_836_800;
const YEAR_2120: u64 = 4_733_510_400;
const HUNDRED_YEARS: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

async fn open(store: &Store, name: &str) -> TaskQueue<String> {
    store.queue(name, Options::default()).await.unwrap()
}

/// Every task, by id.
pub async fn contents(queue: &TaskQueue<String>) -> BTreeMap<String, Status> {
    let mut all = BTreeMap::new();
    for state in [Waiting, Due, Leased, Done, Dead] {
        let tasks = queue.list(state, None, usize::MAX).await.unwrap().tasks;
        for mut task in tasks {
            // So that two looks at an unchanged task are equal.
            task.remaining = Duration::ZERO;
            all.insert(task.id.clone(), task);
        }
    }
    all
}

pub async fn read_every_state(store: &Store) {
    let all = contents(&open(store, "orders").await).await;
    let expected = [
        // Id, state, version, priority, attempts, due.
        ("dead", Dead, 0, 0, 1, YEAR_2020),
        ("done", Done, 0, 0, 1, YEAR_2020),
        ("done-for-ever", Done, 0, 0, 1, YEAR_2020),
        ("due", Due, 0, 0, 0, YEAR_2020),
        ("due-second", Due, 0, 0, 0, YEAR_2020),
        ("expired", Due, 0, 0, 1, YEAR_2020),
        ("expired-last", Dead, 0, 0, 1, YEAR_2020),
        ("leased", Leased, 0, 0, 1, YEAR_2020),
        ("max-version", Due, u64::MAX, 255, 0, YEAR_2020),
        ("postponed", Waiting, 0, 0, 0, YEAR_2120),
        ("waiting", Waiting, 3, 7, 0, YEAR_2120),
        ("waiting-again", Waiting, 2, 0, 0, YEAR_2120),
        ("with-successor", Leased, 1, 0, 1, YEAR_2020),
    ];
    assert!(all.keys().eq(expected.map(|row| row.0)), "{all:?}");
    for (id, state, version, priority, attempts, due) in expected {
        let it = &all[id];
        assert_eq!(
            (it.state, it.version, it.priority, it.attempts, it.due),
            (state, version, priority, attempts, time(due)),
            "{id}"
        );
        assert_eq!(it.payload, (state != Done).then(|| format!("{id:?}")));
    }
    assert_eq!(all["dead"].last_error.as_deref(), Some("card declined"));
    assert_eq!(all["leased"].leased_until, Some(time(YEAR_2120)));
    let next = all["with-successor"].successor.as_ref().unwrap();
    assert_eq!((next.version, next.due), (2, time(YEAR_2120)));

    let other = open(store, "émails").await;
    let lease = other.claim().await.unwrap().unwrap();
    assert_eq!((lease.id(), &**lease.payload()), ("waiting", "olá"));
    assert_eq!(contents(&other).await.len(), 1);
}

pub async fn act_on_every_state(store: &Store) {
    let queue = open(store, "orders").await;
    let task = |id: &str| Task::new(id, id.to_owned());
    let add = async |id, version| queue.add(task(id).version(version)).await.unwrap();
    let cancel = async |id| queue.cancel(id).await.unwrap();
    for id in ["done", "done-for-ever", "dead"] {
        assert_eq!(add(id, 0).await, Added::AlreadyDone, "{id}");
    }
    assert_eq!(add("leased", 0).await, Added::AlreadyRunning);
    assert_eq!(add("max-version", u64::MAX - 1).await, Added::Duplicate);
    assert_eq!(cancel("postponed").await, Cancel::TooLate);
    for id in ["waiting", "waiting-again", "with-successor"] {
        assert_eq!(cancel(id).await, Cancel::Cancelled(id.to_owned()));
    }
    assert_eq!(add("waiting-again", 1).await, Added::AlreadyDone);
    assert!(queue.revive("dead").await.unwrap());
    queue.add(task("new").at(time(YEAR_2020))).await.unwrap();

    for id in ["max-version", "expired", "due", "due-second", "new", "dead"] {
        let lease = queue.claim().await.unwrap().unwrap();
        assert_eq!((lease.id(), &**lease.payload()), (id, id));
        lease.ack().await.unwrap();
    }
    assert!(queue.claim().await.unwrap().is_none());
}

/// What release 0.1.0 could not store.
pub async fn write_additions(store: &Store) {
    let options = Options::default()
        .keep_dead(HUNDRED_YEARS)
        .rate_limit(1, HUNDRED_YEARS);
    let queue = store.queue("additions", options).await.unwrap();
    let task = |id: &str| {
        Task::new(id, id.to_owned())
            .header("traceparent", id)
            .header("é", "")
    };
    // Its first occurrence is in 2069.
    let schedule = Schedule::every(HUNDRED_YEARS)
        .version(3)
        .missed(Missed::RunAll);
    queue
        .schedule("rare", schedule, "olá".to_owned())
        .await
        .unwrap();
    queue.add(task("dead")).await.unwrap();
    queue
        .claim()
        .await
        .unwrap()
        .unwrap()
        .bury("no")
        .await
        .unwrap();
    queue.add(task("due").at(time(YEAR_2020))).await.unwrap();
    queue.pause().await.unwrap();

    let emptied = open(store, "emptied").await;
    emptied.add(task("gone")).await.unwrap();
    emptied.remove("gone").await.unwrap();
}

pub async fn read_additions(store: &Store) {
    let mut names = store.queues().await.unwrap();
    names.retain(|name| name != "suspects" && name != "history");
    assert_eq!(names, ["additions", "emptied", "orders", "émails"]);
    let queue = open(store, "additions").await;
    let all = contents(&queue).await;
    assert!(all.keys().eq(["dead", "due"]), "{all:?}");
    for (id, task) in &all {
        let headers = Vec::from_iter(task.headers.iter().map(|(name, value)| (&**name, &**value)));
        assert_eq!(headers, [("traceparent", &**id), ("é", "")]);
    }
    assert!(all["dead"].ended > Some(time(YEAR_2020)));
    let [rare] = &queue.schedules().await.unwrap()[..] else {
        panic!("not one schedule")
    };
    assert_eq!(
        (&*rare.name, &*rare.payload, rare.version, rare.missed),
        ("rare", "\"olá\"", 3, Missed::RunAll)
    );
    assert_eq!(
        (rare.every, rare.next),
        (Some(HUNDRED_YEARS), Some(UNIX_EPOCH + HUNDRED_YEARS))
    );
    assert!(queue.stats().await.unwrap().paused);
    assert!(queue.claim().await.unwrap().is_none());

    queue.resume().await.unwrap();
    for (claims, is_allowed) in [(1, false), (2, true)] {
        let limited = store.queue::<String>(
            "additions",
            Options::default().rate_limit(claims, HUNDRED_YEARS),
        );
        assert_eq!(
            limited.await.unwrap().claim().await.unwrap().is_some(),
            is_allowed
        );
    }
}

/// Lets a lease on the task in `suspects` run out, and gives its state.
async fn expire_suspect(store: &Store) -> State {
    let lease = Duration::from_millis(1);
    let queue = store.queue::<String>("suspects", Options::default().lease(lease));
    let queue = queue.await.unwrap();
    drop(queue.claim().await.unwrap().unwrap());
    tokio::time::sleep(3 * lease).await;
    // Counting stores the expiry, which a mere look may not.
    assert_eq!(queue.counts().await.unwrap().leased, 0);
    queue.status("crashes").await.unwrap().unwrap().state
}

const GROUP: &str = "pedido-é";

async fn open_ordered(store: &Store) -> TaskQueue<String> {
    let options = Options::default()
        .ordered_groups(true)
        .group_rate_limit(3, HUNDRED_YEARS);
    store.queue("suspects", options).await.unwrap()
}

async fn write_group(store: &Store) {
    let queue = open_ordered(store).await;
    let task = |id: &str| Task::new(id, id.to_owned()).at(time(YEAR_2020));
    let tasks = ["kept", "blocked", "limited"].map(|id| task(id).group(GROUP));
    queue.add_all(tasks).await.unwrap();
    let kept = queue.claim().await.unwrap().unwrap();
    kept.retry_after(HUNDRED_YEARS).await.unwrap();
}

async fn read_group(store: &Store) {
    let queue = open_ordered(store).await;
    assert!(queue.claim().await.unwrap().is_none());
    assert!(queue.reschedule("kept", Duration::ZERO).await.unwrap());
    for (id, attempt) in [("kept", 2), ("blocked", 1)] {
        let lease = queue.claim().await.unwrap().unwrap();
        let found = (lease.id(), lease.group(), lease.attempt());
        assert_eq!(found, (id, Some(GROUP), attempt));
        lease.ack().await.unwrap();
    }
    // The claim that the fixture holds is the third that counts.
    assert!(queue.claim().await.unwrap().is_none());
    assert_eq!(queue.remove_group(GROUP).await.unwrap(), 3);
}

/// `recovered` is done after a failure, and `held` is leased after one.
async fn write_history(store: &Store) {
    store.set_instance("web-é").unwrap();
    let options = Options::default()
        .lease(HUNDRED_YEARS / 2)
        .remember_done(Duration::MAX);
    let queue = store.queue::<String>("history", options).await.unwrap();
    for id in ["recovered", "held"] {
        queue.add(Task::new(id, id.to_owned())).await.unwrap();
        let first = queue.claim().await.unwrap().unwrap();
        first.fail_after(Duration::ZERO, id).await.unwrap();
        let second = queue.claim().await.unwrap().unwrap();
        if id == "recovered" {
            second.ack().await.unwrap();
        }
    }
}

async fn read_history(store: &Store) {
    let all = contents(&open(store, "history").await).await;
    for (id, state, holder) in [("recovered", Done, None), ("held", Leased, Some("web-é"))] {
        let (task, failures) = (&all[id], all[id].failures.iter());
        assert_eq!((task.state, task.instance.as_deref()), (state, holder));
        assert_eq!(task.started > Some(time(YEAR_2020)), holder.is_some());
        let failures = failures.map(|it| {
            (
                it.attempt,
                &*it.instance,
                &*it.error,
                it.at > time(YEAR_2020),
            )
        });
        assert_eq!(Vec::from_iter(failures), [(1, "web-é", id, true)]);
    }
}

/// What release 0.2.0 could not store: failures, a lease's holder, a task that is one crash from its death, and beside it a group
/// with a kept turn, blocked tasks and a claim that counts against its rate limit.
pub async fn write_suspect(store: &Store) {
    write_history(store).await;
    write_group(store).await;
    let task = Task::new("crashes", "crashes".to_owned()).at(time(YEAR_2020));
    open(store, "suspects").await.add(task).await.unwrap();
    for _ in 0..4 {
        assert_eq!(expire_suspect(store).await, Due);
    }
}

pub async fn read_suspect(store: &Store) {
    assert_eq!(expire_suspect(store).await, Dead);
    read_group(store).await;
    read_history(store).await;
}
