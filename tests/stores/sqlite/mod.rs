//! What only the `sqlite:` store has: a file, and the ways in which a file goes wrong.

mod backups;
#[cfg(target_os = "linux")]
mod clock_steps;
mod crashes;
#[cfg(unix)]
mod crowding;
mod damage;
mod format;
mod full_disk;
mod locks;
#[cfg(target_os = "linux")]
mod mounts;
mod opening;
#[cfg(target_os = "linux")]
mod presence;
mod refusals;
mod sharing;
mod shrinking;
mod support;
mod transactions;
mod upgrade;
mod waiting;
