//! The benchmarks' common workloads, and the tables that they write.

pub mod markdown;

#[cfg(feature = "workloads")]
pub mod flight;
#[cfg(feature = "workloads")]
pub mod lateness;
#[cfg(feature = "workloads")]
pub mod page;
#[cfg(feature = "workloads")]
pub mod stats;
#[cfg(feature = "workloads")]
pub mod work;
#[cfg(feature = "workloads")]
pub mod worker;
