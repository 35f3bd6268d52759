//! The arithmetic of the *ladder*: the levels of wait queues, each queue with one fixed TTL, that a
//! message passes through. A delay is written in base 4, and waits once for each digit that is not
//! zero, highest first. Every message in one queue waits equally long, so none holds up another.
//!
//! 499 ms and 1 of padding is 13310 in base 4: it waits 256, 3 × 64, 3 × 16 and 4 ms. Its routing
//! key has the lowest digit first, `0.1.3.3.1`, so that a level finds its digit however long the
//! key is.

use std::time::Duration;

use crate::error::{Error, Kind};

/// The longest delay: 8 years of 365 days.
pub const MAX_DELAY: Duration = Duration::from_secs(8 * 365 * 24 * 60 * 60);

/// Part of stored format 1, so it cannot change. docs/rabbitmq.md compares it with 2 and 8.
const BASE: u64 = 4;
/// The broker rounds the time of arrival down, which would otherwise make a message early.
const PADDING_MS: u64 = 1;
const LONGEST_MS: u64 = MAX_DELAY.as_millis() as u64 + PADDING_MS;
pub(super) const LEVELS: u32 = LONGEST_MS.ilog(BASE) + 1;

pub(super) fn check_delay(delay: Duration) -> Result<(), Error> {
    if delay > MAX_DELAY {
        let message = format!("a delay of {delay:?} is over the limit of 8 years (MAX_DELAY)");
        return Err(Kind::InvalidInput.error(message));
    }
    Ok(())
}

/// Where a message enters the ladder, and its routing key.
pub(super) struct Route {
    pub level: u32,
    pub key: String,
}

/// `None` if there is nothing to wait for. `delay` is at most `MAX_DELAY`.
pub(super) fn route(delay: Duration) -> Option<Route> {
    if delay.is_zero() {
        return None;
    }
    let millis = delay.as_nanos().div_ceil(1_000_000) as u64 + PADDING_MS;
    let level = millis.ilog(BASE);
    let digits = (0..=level).map(|level| (millis / BASE.pow(level) % BASE).to_string());
    let key = digits.collect::<Vec<_>>().join(".");
    Some(Route { level, key })
}

/// Each digit that has a queue at `level`, with that queue's wait in milliseconds.
pub(super) fn wait_queues(level: u32) -> impl Iterator<Item = (u64, u64)> {
    let all = (1..BASE).map(move |digit| (digit, digit * BASE.pow(level)));
    all.filter(|&(_, wait_ms)| wait_ms <= LONGEST_MS)
}

/// The topic pattern of the keys that have `digit` at `level`.
pub(super) fn pattern(level: u32, digit: u64) -> String {
    format!("{}{digit}.#", "*.".repeat(level as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows the key down the levels, as the bindings do.
    fn total_wait(Route { level, key }: &Route) -> Duration {
        let digits: Vec<u64> = key.split('.').map(|word| word.parse().unwrap()).collect();
        assert!(*level < LEVELS && key.len() <= 255, "{key}");
        let waits = (0..=*level).map(|level| match digits[level as usize] {
            0 => 0,
            digit => {
                wait_queues(level)
                    .find(|wait_queue| wait_queue.0 == digit)
                    .unwrap()
                    .1
            }
        });
        Duration::from_millis(waits.sum())
    }

    #[test]
    fn the_digits_of_any_delay_add_up_to_it() {
        let mut rng = fastrand::Rng::with_seed(6);
        let random = (0..50_000).map(|_| {
            let nanos = rng.u64(1..=MAX_DELAY.as_nanos() as u64) >> rng.u32(0..58);
            Duration::from_nanos(nanos.max(1))
        });
        let powers = (1..LEVELS).map(|level| BASE.pow(level));
        let edges =
            powers.flat_map(|power| [power - 1, power, power + 1].map(Duration::from_millis));
        for delay in random.chain(edges).chain([MAX_DELAY]) {
            let excess = total_wait(&route(delay).unwrap()) - delay;
            let padding = Duration::from_millis(PADDING_MS);
            let rounding = excess - padding;
            assert!(
                rounding < Duration::from_millis(1),
                "{delay:?} + {excess:?}"
            );
        }
    }

    #[test]
    fn a_zero_delay_skips_the_ladder() {
        assert!(route(Duration::ZERO).is_none());
    }
}
