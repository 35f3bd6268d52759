//! The parts of a record that the client packs and unpacks, which spares the server's one thread.
//! `lua/layout.lua` describes the layout. Numbers are big-endian.

use crate::tasks::OnDuplicate;
use crate::tasks::backend::{ClaimedTask, LeaseId};
use crate::tasks::model::time::When;
use crate::tasks::model::{NewTask, Policy};

/// For ever, as a length that still fits in six bytes once the time is added: 4,000 years.
const FOR_EVER_MS: u64 = 1 << 47;

pub(super) fn retention(policy: Policy) -> u64 {
    policy.remember_ms.min(FOR_EVER_MS)
}

/// 1 for a delay or 0 for a time, and its microseconds, rounded up so that nothing is early.
pub(super) fn time(when: When) -> (u8, u64) {
    let (is_delay, time) = match when {
        When::After(delay) => (1, delay),
        When::At(time) => (0, time),
    };
    (is_delay, time.as_nanos().div_ceil(1_000) as u64)
}

/// `TERMS` in `lua/add.lua`.
pub(super) fn terms(task: &NewTask, policy: Policy) -> [u8; 16] {
    let (is_delay, micros) = time(task.when);
    let rule: u64 = match task.on_duplicate {
        OnDuplicate::KeepFirst => 0,
        OnDuplicate::Replace => 1,
        OnDuplicate::KeepBest => 2,
    };
    let first = u64::from(is_delay) << 56 | micros;
    let second = u64::from(task.priority) << 56 | rule << 48 | retention(policy);
    (u128::from(first) << 64 | u128::from(second)).to_be_bytes()
}

/// The end of a new record: its version, no extras, and its body.
pub(super) fn record_end(task: &NewTask) -> Vec<u8> {
    [
        &task.version.to_be_bytes()[..],
        &[0; 4],
        task.payload.as_bytes(),
    ]
    .concat()
}

pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Reads the waiting record of a task that has just been claimed.
pub(super) fn claimed(lease: LeaseId, mut record: &[u8], is_suspect: bool) -> Option<ClaimedTask> {
    let fields = [1, 7, 1, 6, 4, 8, 4].map(|bytes| record.split_off(..bytes).map(number));
    let [
        _state,
        _arrival,
        priority,
        due_ms,
        attempts,
        version,
        extras_length,
    ] = fields;
    let body = record.get(extras_length? as usize..)?;
    Some(ClaimedTask {
        headers: Default::default(), // SEAM
        lease,
        payload: str::from_utf8(body).ok()?.into(),
        version: version?,
        priority: priority? as u8,
        attempt: (attempts? as u32).saturating_add(1),
        due_ms: due_ms?,
        is_suspect,
    })
}
