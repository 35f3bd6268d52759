//! Lists take little memory, however large the payloads are.

use duewheel::tasks::{Schedule, Task, TaskQueue};
use duewheel_support::stores::{Fixture, Kind};
use duewheel_support::tasks::*;

use crate::program::PROGRAM;

/// Runs the program, and so its admin, in 64 MB. Gives the number of lines that it printed.
async fn lines_in_little_memory(url: &str, arguments: &str) -> usize {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args([
        "-c",
        &format!("ulimit -d 65536 && exec \"$0\" {arguments}"),
        PROGRAM.to_str().unwrap(),
    ]);
    // Each thread's stack counts too.
    shell
        .env_clear()
        .envs([("DUEWHEEL_URL", url), ("TOKIO_WORKER_THREADS", "2")]);
    let output = shell.output().await.unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{arguments}: {error}");
    str::from_utf8(&output.stdout).unwrap().lines().count()
}

async fn open() -> (Fixture, TaskQueue<String>, String) {
    let fixture = Fixture::open(Kind::Redis).await;
    let queue = fixture.jobs_with(lasting()).await;
    (fixture, queue, "x".repeat(1_000_000))
}

#[tokio::test]
async fn listing_250_tasks_of_a_megabyte_takes_little_memory() {
    let (fixture, queue, payload) = open().await;
    for id in 0..250 {
        queue
            .add(Task::new(id.to_string(), payload.clone()))
            .await
            .unwrap();
    }
    assert_eq!(
        lines_in_little_memory(&fixture.url, "list jobs").await,
        1 + 250
    );
    assert_eq!(
        lines_in_little_memory(&fixture.url, "list jobs --json --limit 40").await,
        2 + 40
    );
}

#[tokio::test]
async fn listing_schedules_of_a_megabyte_takes_little_memory() {
    let (fixture, queue, payload) = open().await;
    for name in 0..40 {
        let daily = Schedule::every(FAR);
        queue
            .schedule(&name.to_string(), daily, payload.clone())
            .await
            .unwrap();
    }
    assert_eq!(
        lines_in_little_memory(&fixture.url, "schedules").await,
        1 + 40
    );
    assert_eq!(
        lines_in_little_memory(&fixture.url, "schedules --json").await,
        2 + 40
    );
}
