//! An id's latest failed attempts.

use std::sync::Arc;

use crate::tasks::Failure;

const MOST_KEPT: usize = 10;
/// A task's last error is kept longer. This bounds what a flood of failures adds to a store.
const MOST_ERROR_BYTES: usize = 1 << 10;

/// Oldest first. It is one pointer wide, since few records have any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Failures(Option<Arc<Vec<Failure>>>);

impl Failures {
    pub fn as_slice(&self) -> &[Failure] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn push(&mut self, mut failure: Failure) {
        let failures = Arc::make_mut(self.0.get_or_insert_default());
        failures.drain(..(failures.len() + 1).saturating_sub(MOST_KEPT));
        (failure.error).truncate(failure.error.floor_char_boundary(MOST_ERROR_BYTES));
        failure.error.shrink_to_fit();
        failures.push(failure);
    }

    pub fn bytes(&self) -> usize {
        self.as_slice()
            .iter()
            .map(|failure| failure.error.len())
            .sum()
    }
}

impl From<Vec<Failure>> for Failures {
    fn from(failures: Vec<Failure>) -> Self {
        Self((!failures.is_empty()).then(|| Arc::new(failures)))
    }
}
