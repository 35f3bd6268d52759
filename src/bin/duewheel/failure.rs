//! Why a command failed, and the exit code that says so.

use std::process::ExitCode;

pub use duewheel::admin::wire::{Failure, Kind};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Scripts rely on these, which `docs/command-line.md` lists.
pub fn exit_code(kind: Kind) -> ExitCode {
    ExitCode::from(match kind {
        Kind::Other => 1,
        Kind::InvalidInput => 2,
        Kind::NotFound => 3,
        Kind::WrongState => 4,
        Kind::Unavailable => 5,
        Kind::Denied => 6,
        Kind::Incompatible => 7,
    })
}

/// For a command that has printed what it could read: its exit code must show that some was missing.
pub fn report_missing(failures: impl IntoIterator<Item = Failure>) -> Result {
    let joined = failures
        .into_iter()
        .reduce(|all, next| all.advise(next.message));
    joined.map_or(Ok(()), Err)
}
