//! Sends mail in order of urgency, each message once, and retries the one that fails.
//!
//! `cargo run --example priority_tasks --features tasks`

use std::time::Duration;

use duewheel::tasks::{Error, Lease, OnDuplicate, Options, Store, Task};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let store = Store::open("memory:").await?;
    let queue = store.queue("mail", Options::default()).await?;

    let mail = [
        ("newsletter", 1),
        ("invoice", 2),
        ("receipt", 5),
        ("invoice", 9), // More urgent than the first, so it takes its place.
        ("receipt", 3), // Less urgent, so it is dropped.
    ];
    for (id, priority) in mail {
        let task = Task::new(id, "ada@example.com".to_owned()).priority(priority);
        let added = queue.add(task.on_duplicate(OnDuplicate::KeepBest)).await?;
        println!("add {id} at priority {priority}: {added:?}");
    }

    // A service would wait for `tokio::signal::ctrl_c()` instead.
    let all_sent = async {
        while queue.counts().await.is_ok_and(|counts| counts.done < 3) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    queue
        .worker()
        .concurrency(1) // One at a time, so that the order shows.
        .backoff(Duration::from_millis(100), Duration::from_secs(5))
        .run_until(all_sent, send)
        .await;

    let again = Task::new("invoice", "ada@example.com".to_owned());
    println!("add invoice again: {:?}", queue.add(again).await?);
    store.close().await
}

/// `Ok` marks the task done, and `Err` has it retried after the backoff.
async fn send(mail: Lease<String>) -> Result<(), &'static str> {
    let (id, attempt) = (mail.id(), mail.attempt());
    if id == "receipt" && attempt == 1 {
        println!("failed to send {id} on attempt {attempt}");
        return Err("the mail server is busy");
    }
    println!("sent {id} to {} on attempt {attempt}", mail.payload());
    Ok(())
}
