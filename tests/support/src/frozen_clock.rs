//! A system clock that stands still until the test sets it, for a process under libfaketime.
//!
//! The monotonic clock stays real, so the process's own timers and time limits work as usual.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use tempfile::TempDir;

const FILE_VARIABLE: &str = "FAKETIME_TIMESTAMP_FILE";

/// Valkey 9.1 reuses a reading of the system clock for this long, adding the monotonic time since.
/// So it sees a new setting up to this much later, and its time is up to this far past the setting.
const READING_AGE: Duration = Duration::from_millis(1);

pub struct FrozenClock {
    file: PathBuf,
    /// `None` if the parent process owns the file.
    _directory: Option<TempDir>,
}

impl FrozenClock {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        // A server may run as another user.
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let clock = Self {
            file: directory.path().join("time"),
            _directory: Some(directory),
        };
        clock.set(SystemTime::now());
        clock
    }

    /// The clock that this process runs on, if it was started with a clock's `environment`.
    pub fn inherited() -> Option<Self> {
        Some(Self {
            file: env::var_os(FILE_VARIABLE)?.into(),
            _directory: None,
        })
    }

    /// For a store that reads the clock of its own process. It runs the calling test again on a new clock,
    /// and gives that clock only there.
    pub fn for_this_test() -> Option<Self> {
        if let Some(clock) = Self::inherited() {
            return Some(clock);
        }
        let clock = Self::start();
        let child = Command::new(env::current_exe().unwrap())
            // The harness names each test's thread after the test.
            .args([thread::current().name().unwrap(), "--exact"])
            .envs(clock.environment())
            .output()
            .unwrap();
        let printed = [child.stdout, child.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        assert!(printed.contains("ok. 1 passed"), "{printed}");
        None
    }

    pub fn set(&self, time: SystemTime) {
        let time = time.duration_since(UNIX_EPOCH).unwrap();
        // libfaketime reads the fraction as a float and truncates it, so add half a nanosecond.
        let text = format!("{}.{:09}5\n", time.as_secs(), time.subsec_nanos());
        // A rename, so that the process never reads half a time.
        let next = self.file.with_extension("next");
        fs::write(&next, text).unwrap();
        fs::rename(next, &self.file).unwrap();
        thread::sleep(READING_AGE);
    }

    /// The variables that put a process on this clock.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            // libc comes next so that its malloc is used. Debian's Redis links jemalloc, which
            // reads the clock as it starts, while libfaketime allocates as it starts: a deadlock.
            ("LD_PRELOAD", format!("{}:libc.so.6", library())),
            (FILE_VARIABLE, self.file.display().to_string()),
            ("FAKETIME_FMT", "%s".to_owned()),
            ("FAKETIME_NO_CACHE", "1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            // The time is parsed through local time, where an hour may be ambiguous.
            ("TZ", "UTC".to_owned()),
        ]
    }
}

/// Call it once a process that will be killed is running. libfaketime removes these files only at
/// a clean exit, and one left behind would fail a later process with the same id.
pub fn unlink_shared_memory(process_id: i32) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        let _ = fs::remove_file(format!("/dev/shm/{name}_{process_id}"));
    }
}

/// Where libfaketime is differs by system, and its own command knows.
fn library() -> String {
    let output = Command::new("faketime")
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .expect("could not start faketime; scripts/test installs it");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
