//! Many instances consume one queue.

use duewheel_support::postgres_server::Postgres;
use duewheel_support::tasks::{eventually, millis};

use super::support::*;

#[tokio::test]
async fn many_idle_workers_do_not_all_claim_for_each_task() {
    const TASKS: usize = 100;
    const WORKERS: usize = 20;
    let server = Postgres::start("log_statement = all\nlog_parameter_max_length = 0");
    let count = |statement| server.log().matches(statement).count();
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    for _ in 0..WORKERS {
        let (queue, report) = (jobs(&server.url()).await, report.clone());
        tokio::spawn(
            queue
                .worker()
                .run(move |_| std::future::ready(report.send(()))),
        );
    }
    until_within(PATIENCE, async || {
        count("statement: listen duewheel") >= WORKERS
    })
    .await;
    let producer = jobs(&server.url()).await;
    let mut claims_for_tasks = async |round: u32| {
        let before = count("select * from duewheel.work");
        for number in 0..TASKS {
            // Half are due at once, and half are announced ahead of their time.
            let task = task(&format!("{round}-{number}")).after(millis(number as u64 % 2 * 20));
            producer.add(task).await.unwrap();
            eventually(reports.recv()).await;
        }
        count("select * from duewheel.work") - before
    };
    // If each claimed for each task there would be over 20 a task. On a busy machine some do.
    let mut seen = Vec::new();
    for round in 0..5 {
        seen.push(claims_for_tasks(round).await);
        println!("{seen:?} claims for {TASKS} tasks");
        if seen.iter().any(|&claims| claims < 12 * TASKS) {
            return;
        }
    }
    panic!("{seen:?} claims for {TASKS} tasks");
}
