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
            let life = match answer {
                Ok(Answer { is_whole: true, .. }) => {
                    SHORTEST_LIFE.max(started.elapsed() * LIFE_FACTOR)
                }
                _ => SHORTEST_LIFE,
            };
            let answer = answer.map(|answer| answer.json);
            let until = Instant::now() + life;
            kept.insert(Kept { answer, until }).answer.clone()
        });
        refresh.await.map_err(|error| Kind::Other.failure(error))?
    }
}
