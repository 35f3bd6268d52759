//! Adds tasks, and cancels and postpones recent ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use duewheel::Cancel;
use duewheel::tasks::{Added, Task};
use duewheel_soak::ledger::{Entry, Id, Operation};
use fastrand::Rng;

use super::context::{Context, sleep_ms};
use super::handler::Plan;

/// About as many as are added within the longest delay, so that calls race with falling due.
const RECENT_TASKS: usize = 8;

pub async fn run(context: Arc<Context>, mut rng: Rng) {
    let mut recent = VecDeque::new();
    let mut open_group = None;
    loop {
        let delay_ms = rng.u64(..400);
        let mut group = None;
        let (task, operation) = match (rng.u8(..10), rng.choice(&recent)) {
            (0, Some(&task)) => (task, Operation::Cancel),
            (1..=3, Some(&task)) => (task, Operation::Postpone { delay_ms }),
            _ => {
                let task = context.new_id();
                recent.push_front(task);
                recent.truncate(RECENT_TASKS);
                // A third of the tasks are in groups, of four on average.
                if rng.u8(..3) == 0 {
                    let name = open_group.filter(|_| rng.u8(..4) > 0).unwrap_or(task);
                    context.ledger.write(Entry::Member { task, group: name });
                    (group, open_group) = (Some(name), Some(name));
                }
                (task, Operation::Add { delay_ms })
            }
        };
        // Spawned, so that one call that waits out a fault does not hold up the others.
        tokio::spawn(call(
            context.clone(),
            task,
            group,
            operation,
            Plan::choose(&mut rng),
        ));
        sleep_ms(rng.u64(..60)).await;
    }
}

/// No call is repeated, so a task that is gone can never be added again.
async fn call(
    context: Arc<Context>,
    task: Id,
    group: Option<Id>,
    operation: Operation,
    plan: Plan,
) {
    let (queue, id) = (&context.queue, task.0.to_string());
    let future = async {
        match operation {
            Operation::Add { delay_ms } => {
                let mut task = Task::new(&id, plan).after(Duration::from_millis(delay_ms));
                if let Some(group) = group {
                    task = task.group(group.0.to_string());
                }
                assert_eq!(queue.add(task).await?, Added::New, "task {id}");
                Ok(true)
            }
            Operation::Cancel => Ok(matches!(queue.cancel(&id).await?, Cancel::Cancelled(_))),
            Operation::Postpone { delay_ms } => {
                queue.postpone(&id, Duration::from_millis(delay_ms)).await
            }
            _ => unreachable!("{operation:?} needs a lease"),
        }
    };
    context
        .send(context.announce(task, None, operation), future)
        .await;
}
