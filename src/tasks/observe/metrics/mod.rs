//! What the feature `metrics` reports. `docs/metrics.md` lists it for users.
//!
//! Without the feature, `off` stands in with calls that compile to nothing.

#[cfg(feature = "metrics")]
mod gauges;
#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;
#[cfg(feature = "metrics")]
mod sampler;

#[cfg(not(feature = "metrics"))]
pub use off::{Metrics, Samplers, count};
#[cfg(feature = "metrics")]
pub use {
    on::{Metrics, count},
    sampler::Samplers,
};

/// Something to count, other than a task that is done. Those are frequent enough for a counter to
/// be kept at hand, in [`Metrics`].
#[derive(Clone, Copy)]
pub enum Counted {
    Added,
    Retried,
    Snoozed,
    Dead,
    Cancelled,
    LeaseExpired,
}
