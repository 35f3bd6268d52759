//! Awaits items as they fall due, after removing one and putting one off.

use std::time::Duration;

use duewheel::DelayQueue;
use futures::StreamExt;

#[tokio::main]
async fn main() {
    let mut queue = DelayQueue::new();
    let tea = queue.insert("tea", Duration::from_millis(100));
    let toast = queue.insert("toast", Duration::from_millis(200));
    queue.insert("eggs", Duration::from_millis(300));

    queue.remove(&toast);
    queue.reset(&tea, Duration::from_millis(400));
    while let Some(due) = queue.next().await {
        println!("{} ready", due.into_inner());
    }
}
