//! `memory:` is the specification: given the same calls at the same times, a durable store must
//! give the same answers, word for word. Its clock is frozen, and moves only when the run says.

use duewheel::Cancel;
use duewheel::tasks::{Options, State};
use duewheel_support::frozen_clock::{FrozenClock, unlink_shared_memory};
use duewheel_support::postgres_server::Postgres;
use duewheel_support::redis_server::Redis;
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::{FAR, add, lease, state, task};
use tokio::runtime::{Builder, Runtime};

use super::clock::{Clock, HOUR, millis, ms};
use super::run_seeds;

/// One for each set of group options, and no more, because libfaketime opens its file each time that Redis reads the clock.
const SEEDS: u64 = 4;
const STEPS: u32 = 1_100;

/// Fails on Valkey 9.1, whose clock cannot be frozen to less than a millisecond: there some times
/// round up that do not on `memory:`.
#[test]
fn redis_answers_as_memory_does() {
    let clock = FrozenClock::start();
    let server = Redis::start_with_environment(clock.environment());
    unlink_shared_memory(server.process.as_ref().unwrap().group().as_raw());
    let fixture = Fixture::open_url(Kind::Redis, server.url(), Box::new(server));
    assert_answers_as_memory_does(fixture, clock);
}

#[test]
fn postgres_answers_as_memory_does() {
    let clock = FrozenClock::start();
    let server = Postgres::start_with_environment("", clock.environment());
    let fixture = Fixture::open_url(Kind::Postgres, server.url(), Box::new(server));
    assert_answers_as_memory_does(fixture, clock);
}

/// SQLite reads the clock of its own process, so this test runs itself again under libfaketime.
#[test]
fn sqlite_answers_as_memory_does() {
    if let Some(clock) = FrozenClock::for_this_test() {
        assert_answers_as_memory_does(Fixture::open(Kind::Sqlite), clock);
    }
}

fn runtime(paused: bool) -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().start_paused(paused).build().unwrap()
}

fn assert_answers_as_memory_does(open: impl Future<Output = Fixture>, clock: FrozenClock) {
    let (start, expected) = runtime(true).block_on(async {
        let mut memory = Fixture::open(Kind::Memory).await;
        // Some due times are whole hours, so starting on one makes a seed repeat exactly.
        let now = millis(memory.now().await);
        let start = now.next_multiple_of(HOUR);
        Clock::Paused.advance(now, start).await;
        let transcript = run_all(&mut memory, &Clock::Paused).await;
        (start, transcript)
    });
    let actual = runtime(false).block_on(async {
        let clock = Clock::Frozen(clock);
        let mut fixture = open.await;
        clock.advance(millis(fixture.now().await), start).await;
        assert_eq!(millis(fixture.now().await), start, "its clock is not ours");
        run_all(&mut fixture, &clock).await
    });

    for (line, (actual, in_memory)) in actual.iter().zip(&expected).enumerate() {
        let earlier = || expected[line.saturating_sub(40)..line].join("\n");
        assert_eq!(actual, in_memory, "line {line}, after:\n{}", earlier());
    }
    assert_eq!(actual.len(), expected.len());
}

async fn run_all(fixture: &mut Fixture, clock: &Clock) -> Vec<String> {
    let mut transcript = run_seeds(fixture, clock, SEEDS, STEPS).await;
    transcript.extend(super::recurring::run(fixture, clock).await);
    assert_retention_starts_when_the_lease_ends(fixture, clock).await;
    transcript
}

/// Not when the store notices that it ended. This shows only if a successor takes over and is then
/// cancelled, which is too rare for a few seeds.
async fn assert_retention_starts_when_the_lease_ends(fixture: &Fixture, clock: &Clock) {
    let options = Options::default().lease(ms(20)).remember_done(ms(30));
    let queue = fixture.jobs_with(options).await;
    let start = millis(fixture.now().await);
    drop(lease(&queue, task("a")).await);
    add(&queue, task("a").version(1).after(FAR)).await;

    clock.advance(start, start + 49).await;
    assert_eq!(queue.cancel("a").await.unwrap(), Cancel::Cancelled(0));
    assert_eq!(state(&queue, "a").await, Some(State::Done));
    clock.advance(start + 49, start + 50).await;
    assert_eq!(state(&queue, "a").await, None);
}
