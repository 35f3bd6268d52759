//! `cargo bench`: runs the comparison in `benches/compare`, a package of its own so that rival
//! crates and tokio's `test-util` feature never share a build.

use std::env;
use std::io;
use std::process::{Command, ExitCode};

fn main() -> io::Result<ExitCode> {
    // `cargo test --all-targets` runs this program too, but without `--bench`.
    if !env::args().any(|arg| arg == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env!("CARGO"))
        .args(["run", "--release", "--manifest-path"])
        .args(["benches/compare/Cargo.toml", "--", "headline"])
        .args(env::args().skip(1).filter(|arg| arg != "--bench"))
        .status()?;
    Ok(ExitCode::from(u8::from(!status.success())))
}
