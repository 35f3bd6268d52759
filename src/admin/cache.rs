//! An answer that every open tab shares, so that the load on the store does not grow with them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::failure::{Kind, Result};

const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// An answer is kept this many times as long as it took, which bounds its share of the store's time.
const LIFE_FACTOR: u32 = 30;

#[derive(Default)]
pub(super) struct Cache(Arc<Mutex<Option<Kept>>>);

pub(super) struct Answer {
    pub json: Bytes,
    pub is_whole: bool,
}

struct Kept {
    answer: Result<Bytes>,
    took: Duration,
    until: Instant,
}

impl Cache {
    pub async fn get(
        &self,
        compute: impl Future<Output = Result<Answer>> + Send + 'static,
    ) -> Result<Bytes> {
        let mut kept = self.0.clone().lock_owned().await;
        if let Some(kept) = kept.as_ref().filter(|kept| Instant::now() < kept.until) {
            return kept.answer.clone();
        }
        // In a task of its own, so that a tab which gives up does not make the next start afresh.
        let refresh = tokio::spawn(async move {
            let started = Instant::now();
            let answer = compute.await;
            // Time spent waiting for a server that is down cost the store nothing.
            let took = match answer {
                Ok(Answer { is_whole: true, .. }) => started.elapsed(),
                _ => Duration::ZERO,
            };
            // The quicker of the last two, so that one stall does not freeze the figures.
            let cost = took.min(kept.as_ref().map_or(Duration::ZERO, |kept| kept.took));
            let fresh = Kept {
                answer: answer.map(|answer| answer.json),
                took,
                until: Instant::now() + SHORTEST_LIFE.max(cost * LIFE_FACTOR),
            };
            kept.insert(fresh).answer.clone()
        });
        refresh.await.map_err(|error| Kind::Other.failure(error))?
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_kept_long_only_after_two_slow_ones() {
        let cache = Cache::default();
        let ask = async |text: &'static str, seconds| {
            let answer = cache.get(async move {
                sleep(Duration::from_secs(seconds)).await;
                let json = Bytes::from(text);
                Ok(Answer {
                    json,
                    is_whole: true,
                })
            });
            let answer = answer.await.ok().unwrap();
            sleep(2 * SHORTEST_LIFE).await;
            answer
        };
        assert_eq!(ask("stalled", 4).await, "stalled");
        assert_eq!(ask("slow", 1).await, "slow");
        assert_eq!(ask("too soon", 0).await, "slow");
        sleep(Duration::from_secs(30)).await;
        assert_eq!(ask("quick", 0).await, "quick");
    }
}
