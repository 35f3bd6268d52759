//! What is done with a task once it is delivered.

use std::time::{Duration, UNIX_EPOCH};

use duewheel::tasks::{Error, Lease};
use duewheel_soak::LEASE_MS;
use duewheel_soak::ledger::{Entry, Id, Operation};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::context::{Context, sleep_ms};

/// Later attempts are quick, so that the faults cannot keep hitting one task, which five expiries in a row
/// would kill.
const SLOW_ATTEMPTS: u32 = 2;
const FAILURE: &str = "a planned failure";

/// A task's payload, which says how its handler behaves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Plan {
    Succeed,
    /// Works for up to two leases, and so needs the heartbeat.
    WorkLong,
    /// Sometimes more often than it has attempts.
    Snooze,
    FailTwice,
    FailAlways,
    Bury,
}

/// Where a lease came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Worker,
    /// Nothing renews or settles such a lease for the handler.
    Consumer,
}

impl Plan {
    pub fn choose(rng: &mut Rng) -> Self {
        match rng.u8(..100) {
            0..2 => Self::FailAlways,
            2..7 => Self::Bury,
            7..15 => Self::Snooze,
            15..30 => Self::FailTwice,
            30..55 => Self::WorkLong,
            _ => Self::Succeed,
        }
    }

    fn work_ms(self, attempt: u32, rng: &mut Rng) -> u64 {
        match self {
            _ if attempt > SLOW_ATTEMPTS => 0,
            Self::WorkLong => rng.u64(..2 * LEASE_MS),
            _ => rng.u64(..20),
        }
    }

    fn ending(self, attempt: u32, rng: &mut Rng) -> Operation {
        let delay_ms = rng.u64(..150);
        match self {
            Self::Snooze if attempt <= SLOW_ATTEMPTS && rng.u8(..8) > 0 => {
                Operation::Snooze { delay_ms }
            }
            Self::FailTwice if attempt <= 2 => Operation::Fail { delay_ms },
            Self::FailAlways => Operation::Fail { delay_ms },
            Self::Bury => Operation::Bury,
            _ => Operation::Ack,
        }
    }
}

pub async fn handle(
    context: &Context,
    lease: Lease<Plan>,
    source: Source,
) -> Result<(), &'static str> {
    let (task, id) = (Id(lease.id().parse().unwrap()), context.new_id());
    let (plan, attempt) = (*lease.payload(), lease.attempt());
    let due_ms = lease.due().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    context.ledger.write(Entry::Delivery {
        lease: id,
        task,
        attempt,
        due_ms,
    });

    // The renewal proves to the checks that this delivery is not stale.
    let renewal = context.announce(task, Some(id), Operation::Renew);
    send_until_answered(context, renewal, &lease, Operation::Renew).await?;

    let mut rng = context.new_rng();
    sleep_ms(plan.work_ms(attempt, &mut rng)).await;
    let operation = plan.ending(attempt, &mut rng);
    let ending = context.announce(task, Some(id), operation);
    // The ledger never hears the outcome of a result that the worker stores.
    let leaves_to_worker = source == Source::Worker && rng.u8(..4) == 0;
    match operation {
        Operation::Ack if leaves_to_worker => Ok(()),
        Operation::Fail { .. } if leaves_to_worker => Err(FAILURE),
        _ => send_until_answered(context, ending, &lease, operation).await,
    }
}

/// Returning with the outcome unknown would have the worker end the lease in its own way.
async fn send_until_answered(
    context: &Context,
    call: Id,
    lease: &Lease<Plan>,
    operation: Operation,
) -> Result<(), &'static str> {
    loop {
        match context.send(call, apply(lease, operation)).await {
            Some(true) => return Ok(()),
            Some(false) => return Err("the lease was lost"),
            None => sleep_ms(10).await,
        }
    }
}

async fn apply(lease: &Lease<Plan>, operation: Operation) -> Result<bool, Error> {
    match operation {
        Operation::Renew => lease.renew().await?,
        Operation::Ack => lease.ack().await?,
        Operation::Snooze { delay_ms } => lease.snooze(Duration::from_millis(delay_ms)).await?,
        Operation::Fail { delay_ms } => {
            lease
                .fail_after(Duration::from_millis(delay_ms), FAILURE)
                .await?
        }
        Operation::Bury => lease.bury(FAILURE).await?,
        _ => unreachable!("{operation:?} is not a call on a lease"),
    }
    Ok(true)
}
