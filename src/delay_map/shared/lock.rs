//! Taking a mutex that is usually held for well under a microsecond.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// The pauses before the first retry, which take about a microsecond. Each retry doubles them.
const FIRST_PAUSES: u32 = 16;
const RETRIES: u32 = 6;

/// Ignores poisoning. Only the user's code can panic under the map's lock, such as an id's `Eq` or
/// the closure of `update`, and none of it runs while the table is half changed.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    try_lock(mutex).unwrap_or_else(|| lock_contended(mutex))
}

/// `Mutex::lock` soon puts the thread to sleep, and waking it costs the holder more than several
/// calls. Backing off also lets the holder make a run of calls while the map is in its own cache.
#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for retry in 0..RETRIES {
        (0..FIRST_PAUSES << retry).for_each(|_| std::hint::spin_loop());
        if let Some(guard) = try_lock(mutex) {
            return guard;
        }
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
