//! A clock that is a day fast for a moment. Each store runs on a clock that moves only when the test says.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duewheel::tasks::{Missed, Options, Schedule, Scheduled, State};
use duewheel_support::frozen_clock::{FrozenClock, unlink_shared_memory};
use duewheel_support::postgres_server::Postgres;
use duewheel_support::redis_server::Redis;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;

const SECOND: Duration = secs(1);

#[tokio::test]
async fn redis_recovers() {
    let clock = FrozenClock::start();
    let server = Redis::start_with_environment(clock.environment());
    unlink_shared_memory(server.process.as_ref().unwrap().group().as_raw());
    let fixture = Fixture::open_url(Kind::Redis, server.url(), Box::new(server));
    run_all(fixture.await, clock).await;
}

#[tokio::test]
async fn postgres_recovers() {
    let clock = FrozenClock::start();
    let server = Postgres::start_with_environment("", clock.environment());
    let fixture = Fixture::open_url(Kind::Postgres, server.url(), Box::new(server));
    run_all(fixture.await, clock).await;
}

#[tokio::test]
async fn memory_recovers() {
    if let Some(clock) = FrozenClock::for_this_test() {
        run_all(Fixture::open(Kind::Memory).await, clock).await;
    }
}

#[tokio::test]
async fn sqlite_recovers() {
    if let Some(clock) = FrozenClock::for_this_test() {
        run_all(Fixture::open(Kind::Sqlite).await, clock).await;
    }
}

struct Stage {
    fixture: Fixture,
    clock: FrozenClock,
    /// The right time when a case starts: a midnight.
    start: SystemTime,
}

impl Stage {
    fn set(&self, since_start: Duration) {
        self.clock.set(self.start + since_start);
    }

    async fn queue(&self, options: Options) -> Queue {
        self.fixture.jobs_with(options).await
    }

    /// Sets the clock right. Nothing that saw it wrong is left running.
    async fn correct(&mut self) {
        self.set(Duration::ZERO);
        if self.fixture.is_durable() {
            self.fixture.reopen().await;
        }
    }

    fn occurrence(&self, name: &str, since_start: Duration) -> String {
        let time = (self.start + since_start).duration_since(UNIX_EPOCH);
        format!("{name}@{}", time.unwrap().as_millis())
    }

    async fn reset(&mut self) {
        self.correct().await;
        self.fixture.store.delete_queue("jobs").await.unwrap();
    }
}

async fn run_all(fixture: Fixture, clock: FrozenClock) {
    let today = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let start = UNIX_EPOCH + secs(today.next_multiple_of(FAR.as_secs()));
    let mut stage = Stage {
        fixture,
        clock,
        start,
    };
    stage.reset().await;
    a_schedule_resumes_and_repeats_nothing_that_is_remembered(&mut stage).await;
    stage.reset().await;
    a_schedule_that_is_stored_or_replaced_meanwhile_resumes(&mut stage).await;
    stage.reset().await;
    a_rate_limit_holds_for_only_one_window(&mut stage).await;
    stage.reset().await;
    a_lease_lasts_only_its_length(&mut stage).await;
    stage.reset().await;
    a_task_that_died_meanwhile_is_revived_with_the_rest(&mut stage).await;
    stage.reset().await;
    a_slow_clock_does_not_repeat_the_last_run(&mut stage).await;
    if stage.fixture.is_durable() {
        stage.reset().await;
        a_silent_worker_is_listed_for_30_seconds_either_way(&mut stage).await;
    }
}

/// Its next report is ten real seconds away, so it is as silent as a dead one.
async fn a_silent_worker_is_listed_for_30_seconds_either_way(stage: &mut Stage) {
    stage.set(FAR);
    let worker = stage.fixture.instance(lasting()).await.worker();
    let running = tokio::spawn(worker.run(async |lease| lease.ack().await));
    let count = async || stage.fixture.store.workers().await.unwrap().len();
    until(async || count().await == 1).await;
    for (time, listed) in [
        (FAR + secs(30), 1),
        (FAR + secs(31), 0),
        (FAR - secs(31), 0),
    ] {
        stage.set(time);
        assert_eq!(count().await, listed, "{time:?}");
    }
    running.abort();
}

async fn a_schedule_resumes_and_repeats_nothing_that_is_remembered(stage: &mut Stage) {
    let queue = stage.queue(lasting()).await;
    queue
        .schedule("tick", Schedule::every(SECOND), 0)
        .await
        .unwrap();
    stage.set(FAR);
    let early = drain(&queue).await;
    assert!(early.contains(&stage.occurrence("tick", FAR)));

    stage.correct().await;
    let queue = stage.queue(lasting()).await;
    assert_nothing_due(&queue).await;
    stage.set(SECOND);
    assert_eq!(drain(&queue).await, [stage.occurrence("tick", SECOND)]);
    stage.set(FAR + SECOND);
    let later = drain(&queue).await;
    assert_eq!(later, [stage.occurrence("tick", FAR + SECOND)]);
}

async fn a_schedule_that_is_stored_or_replaced_meanwhile_resumes(stage: &mut Stage) {
    let queue = stage.queue(lasting()).await;
    let every = |period| Schedule::every(period).missed(Missed::Skip);
    queue.schedule("replaced", every(SECOND), 0).await.unwrap();
    stage.set(FAR);
    drain(&queue).await;
    queue.schedule("new", every(SECOND), 0).await.unwrap();

    stage.correct().await;
    let queue = stage.queue(lasting()).await;
    let replaced = queue.schedule("replaced", every(2 * SECOND), 0).await;
    assert_eq!(replaced.unwrap(), Scheduled::Replaced);
    let next = queue.schedules().await.unwrap()[1].next;
    assert_eq!(next, Some(stage.start + 2 * SECOND));
    assert_nothing_due(&queue).await;
    stage.set(SECOND);
    assert_eq!(drain(&queue).await, [stage.occurrence("new", SECOND)]);
}

async fn a_rate_limit_holds_for_only_one_window(stage: &mut Stage) {
    let options = lasting().rate_limit(2, SECOND);
    let queue = stage.queue(options.clone()).await;
    queue.add_all(numbered(7)).await.unwrap();
    stage.set(FAR);
    assert_eq!(drain(&queue).await, ["0", "1"]);

    stage.correct().await;
    assert_nothing_due(&stage.queue(options.clone()).await).await;
    stage.correct().await;
    let queue = stage.queue(options).await;
    for (seconds, ids) in [(1, ["2", "3"]), (2, ["4", "5"])] {
        stage.set(secs(seconds));
        assert_eq!(drain(&queue).await, ids);
    }
}

async fn a_lease_lasts_only_its_length(stage: &mut Stage) {
    let queue = stage.queue(Options::default()).await;
    queue.add_all(numbered(2)).await.unwrap();
    stage.set(FAR);
    let renewed = claim(&queue).await;
    stage.set(FAR + 10 * SECOND);
    renewed.renew().await.unwrap();
    drop(claim(&queue).await);

    stage.correct().await;
    let queue = stage.queue(Options::default()).await;
    assert_nothing_due(&queue).await;
    stage.set(29 * SECOND);
    assert_nothing_due(&queue).await;
    stage.set(31 * SECOND);
    assert_eq!(drain(&queue).await, ["0", "1"]);
}

async fn a_task_that_died_meanwhile_is_revived_with_the_rest(stage: &mut Stage) {
    stage.set(FAR);
    put(&stage.queue(lasting()).await, task("a"), State::Dead).await;
    stage.correct().await;
    let queue = stage.queue(lasting()).await;
    assert_eq!(queue.revive_all().await.unwrap(), 1);
    assert_eq!(drain(&queue).await, ["a"]);
}

async fn a_slow_clock_does_not_repeat_the_last_run(stage: &mut Stage) {
    let queue = stage.queue(lasting().remember_done(Duration::ZERO)).await;
    queue
        .schedule("daily", Schedule::every(FAR), 0)
        .await
        .unwrap();
    stage.set(FAR + FAR / 2);
    assert_eq!(drain(&queue).await, [stage.occurrence("daily", FAR)]);
    for time in [FAR / 2, FAR + FAR / 2] {
        stage.set(time);
        assert_nothing_due(&queue).await;
    }
    stage.set(2 * FAR);
    assert_eq!(drain(&queue).await, [stage.occurrence("daily", 2 * FAR)]);
}
