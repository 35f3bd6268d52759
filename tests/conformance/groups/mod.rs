//! `Task::group`. The model checks the exact order of turns, and the exact windows of a group's rate limit.

mod limits;
mod operating;
mod order;
mod waking;

use duewheel::tasks::{Lease, Task};
use duewheel_support::tasks::{Queue, task};

fn member(group: &str, id: &str) -> Task<u32> {
    task(id).group(group)
}

/// Tasks that are due at once, with the ids `group-0`, `group-1` and so on.
fn members(group: &str, count: u32) -> impl Iterator<Item = Task<u32>> {
    (0..count).map(move |number| member(group, &format!("{group}-{number}")))
}

/// Claims until nothing more may start, and ends no lease.
async fn claim_all(queue: &Queue) -> Vec<Lease<u32>> {
    let mut leases = Vec::new();
    while let Some(lease) = queue.claim().await.unwrap() {
        leases.push(lease);
    }
    leases
}

fn ids(leases: &[Lease<u32>]) -> Vec<&str> {
    leases.iter().map(Lease::id).collect()
}
