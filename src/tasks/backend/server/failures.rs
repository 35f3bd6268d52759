//! An id's failures as the bytes that a server adds to without reading them.
//!
//! The first byte is their number. Each then has the length of its rest in 2 bytes, the attempt in 4, the time in 8, the
//! instance's length in 1, the instance and the error. Numbers are big-endian.

use std::time::UNIX_EPOCH;

use crate::tasks::Failure;
use crate::tasks::model::Failures;
use crate::tasks::model::time::{floor_millis, system_time};

/// `None` if there are none.
pub(crate) fn pack_failures(failures: &Failures) -> Option<Vec<u8>> {
    let mut packed = vec![failures.as_slice().len() as u8];
    for failure in failures.as_slice() {
        let at_ms = floor_millis(failure.at.duration_since(UNIX_EPOCH).unwrap_or_default());
        let entry = [
            &failure.attempt.to_be_bytes()[..],
            &at_ms.to_be_bytes(),
            &[failure.instance.len() as u8],
            failure.instance.as_bytes(),
            failure.error.as_bytes(),
        ]
        .concat();
        packed.extend((entry.len() as u16).to_be_bytes());
        packed.extend(entry);
    }
    (packed[0] > 0).then_some(packed)
}

/// `None` if the bytes are damaged.
pub(crate) fn unpack_failures(packed: Option<&[u8]>) -> Option<Failures> {
    let (mut rest, mut failures) = (
        packed.map_or(Some(&[][..]), |packed| packed.get(1..))?,
        Vec::new(),
    );
    while !rest.is_empty() {
        let length = u16::from_be_bytes(take(&mut rest)?);
        let mut entry = rest.split_off(..length as usize)?;
        let (attempt, at_ms, [length]) = (take(&mut entry)?, take(&mut entry)?, take(&mut entry)?);
        let instance = str::from_utf8(entry.split_off(..length as usize)?).ok()?;
        // A server may have cut the error in the middle of a character.
        let error = entry.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        failures.push(Failure {
            attempt: u32::from_be_bytes(attempt),
            at: system_time(u64::from_be_bytes(at_ms)),
            instance: instance.to_owned(),
            error: error.to_owned(),
        });
    }
    Some(failures.into())
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
