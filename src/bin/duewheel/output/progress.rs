//! Progress on standard error. indicatif draws nothing unless that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub const TASKS: &str = "{msg} {wide_bar} {human_pos} of {human_len} tasks, {elapsed}";
pub const SCANNED: &str = "{spinner} {msg}: {human_pos} tasks read, {elapsed}";
pub const BYTES: &str = "{spinner} {msg}: {bytes}, {elapsed}";
pub const WAITING: &str = "{spinner} {msg}, {elapsed}";

/// It is wiped when it is dropped.
pub fn start(template: &str, what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(what);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_finish(ProgressFinish::AndClear)
}
