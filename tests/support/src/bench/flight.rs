//! Keeps a fixed number of calls in flight.

use std::ops::Range;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

pub const IN_FLIGHT: usize = 64;

/// Calls once for each number, starting the next as soon as any ends. Results come in any order.
pub async fn in_flight<T>(
    numbers: Range<u64>,
    call: impl AsyncFn(u64) -> Result<T>,
) -> Result<Vec<T>> {
    let calls = stream::iter(numbers).map(|number| call(number));
    calls.buffer_unordered(IN_FLIGHT).try_collect().await
}
