//! Private PostgreSQL servers. `DUEWHEEL_POSTGRES_BIN` names the directory of another build's programs.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};

use crate::server::{Process, free_port};
use crate::wait::wait_until;

/// PostgreSQL refuses to run as root, so under root it runs as this user and group.
const NOBODY: u32 = 65_534;

/// Its superuser is `postgres`, who needs no password.
pub struct Postgres {
    pub port: u16,
    process: Option<Process>,
    /// Holds `data`, `log` and the socket.
    pub directory: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Postgres {
    /// `config` is lines of `postgresql.conf`. By default nothing is synced, which is enough to
    /// survive the death of its processes.
    pub fn start(config: &str) -> Self {
        Self::start_with_environment(config, Vec::new())
    }

    pub fn start_with_environment(config: &str, environment: Vec<(&'static str, String)>) -> Self {
        let directory = TempDir::new().unwrap();
        let root = directory.path();
        give_to_server(root);
        let mut initdb = as_server(program("initdb"), root);
        run(initdb.args([
            "--no-sync",
            "-EUTF8",
            "--locale=C",
            "-Upostgres",
            "-Atrust",
            "data",
        ]));
        Self::start_in(directory, config, environment)
    }

    /// A read-only copy that follows this server until it is promoted.
    pub fn start_standby(&self) -> Self {
        self.start_standby_with("")
    }

    /// It has this server's environment, but not its `config`.
    pub fn start_standby_with(&self, config: &str) -> Self {
        let directory = TempDir::new().unwrap();
        give_to_server(directory.path());
        let mut backup = as_server(program("pg_basebackup"), directory.path());
        run(backup.args(["--no-sync", "-Rcfast", "-Ddata", "-d", &self.url()]));
        Self::start_in(directory, config, self.environment.clone())
    }

    fn start_in(
        directory: TempDir,
        config: &str,
        environment: Vec<(&'static str, String)>,
    ) -> Self {
        let (root, port) = (directory.path(), free_port());
        let config = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{}'\n\
             fsync = off\nmax_connections = 200\ndynamic_shared_memory_type = mmap\n\
             log_line_prefix = '%m [%p] %d '\n{config}\n",
            root.display()
        );
        fs::write(root.join("data/postgresql.conf"), config).unwrap();
        let mut server = Self {
            port,
            process: None,
            directory,
            environment,
        };
        server.restart();
        server
    }

    /// Signals the postmaster and each of its children, which are in process groups of their own.
    pub fn signal(&self, signal: Signal) {
        let Some(postmaster) = &self.process else {
            return;
        };
        // Stopped first, so that it starts no child that we would miss.
        postmaster.signal(Signal::SIGSTOP);
        for child in children(postmaster.group()) {
            let _ = kill(child, signal);
        }
        postmaster.signal(signal);
        postmaster.signal(if signal == Signal::SIGSTOP {
            signal
        } else {
            Signal::SIGCONT
        });
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.process = None;
    }

    /// On the same port and files. Returns once it takes queries.
    pub fn restart(&mut self) {
        self.kill();
        let root = self.directory.path().to_owned();
        wait_until("PostgreSQL takes queries", || {
            // It refuses to start while a killed process is still attached to its shared memory.
            if self.process.as_mut().is_none_or(Process::has_ended) {
                let log = File::options()
                    .create(true)
                    .append(true)
                    .open(root.join("log"))
                    .unwrap();
                let mut command = as_server(program("postgres"), &root);
                command.args(["-D", "data"]).envs(self.environment.clone());
                command.stderr(log.try_clone().unwrap()).stdout(log);
                self.process = Some(Process::start(&mut command, &root));
            }
            let status = fs::read_to_string(root.join("data/postmaster.pid")).unwrap_or_default();
            let is_ours = status.starts_with(&format!("{}\n", self.process_id()));
            is_ours
                && matches!(
                    status.lines().last().map(str::trim),
                    Some("ready" | "standby")
                )
        });
    }

    pub fn process_id(&self) -> Pid {
        self.process.as_ref().expect("PostgreSQL runs").group()
    }

    /// Each line names its database.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join("log")).unwrap()).into_owned()
    }

    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Runs SQL in the database `postgres`, and gives what it prints.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        psql(&self.url(), sql)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // An immediate shutdown frees its shared memory, which SIGKILL would leave behind.
        if let Some(process) = &mut self.process {
            let postmaster = process.group();
            for frozen in children(postmaster) {
                let _ = kill(frozen, Signal::SIGCONT);
            }
            process.signal(Signal::SIGQUIT);
            process.signal(Signal::SIGCONT);
            wait_until("PostgreSQL ends", || process.has_ended());
        }
    }
}

/// An empty database on a server that the tests share, since a server takes seconds to create.
pub struct Database {
    pub name: String,
}

pub fn shared_server() -> &'static Postgres {
    static SERVER: LazyLock<Postgres> = LazyLock::new(|| Postgres::start(""));
    &SERVER
}

impl Database {
    pub fn create() -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("case_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        shared_server().sql(&format!("create database {name}"));
        Self { name }
    }

    pub fn url(&self) -> String {
        shared_server().url_of(&self.name)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        psql(&self.url(), sql)
    }

    /// The schema `duewheel` with its rows, as plain SQL.
    pub fn dump(&self) -> String {
        let options = ["-nduewheel", "--no-owner", "--no-acl", "--column-inserts"];
        let dump = run(Command::new(program("pg_dump"))
            .args(options)
            .arg(self.url()));
        // These commands to psql hold a random key.
        let is_sql =
            |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
        Vec::from_iter(dump.lines().filter(is_sql)).join("\n")
    }
}

/// Runs SQL, and gives what it prints: one line for each row, with `|` between columns.
#[track_caller]
pub fn psql(url: &str, sql: &str) -> String {
    // Linux takes no longer argument, and a dump can be longer.
    const LONGEST_ARGUMENT: usize = (128 << 10) - 1;
    let mut psql = Command::new(program("psql"));
    psql.args(["-XqAt", "-vON_ERROR_STOP=1"]);
    if sql.len() <= LONGEST_ARGUMENT {
        return run(psql.args(["-c", sql, url]));
    }
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, sql).unwrap();
    run(psql.arg("-1f").arg(file.path()).arg(url))
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .expect("could not start PostgreSQL's programs; scripts/test installs them");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout)
        .unwrap()
        .trim_end()
        .to_owned()
}

/// Debian keeps the server's programs off the PATH, in a directory for each version.
pub fn program(name: &str) -> PathBuf {
    let chosen = std::env::var_os("DUEWHEEL_POSTGRES_BIN").map(PathBuf::from);
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max()
    };
    chosen.or_else(debian).unwrap_or_default().join(name)
}

fn is_root() -> bool {
    TempDir::new().unwrap().path().metadata().unwrap().uid() == 0
}

/// Makes a file or a directory the server's own.
pub fn give_to_server(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// A command that runs as the server's user, in `directory`.
pub fn as_server(program: PathBuf, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn children(parent: Pid) -> Vec<Pid> {
    let listed = Command::new("pgrep")
        .args(["-P", &parent.to_string()])
        .output();
    let listed = String::from_utf8(listed.expect("pgrep").stdout).unwrap();
    Vec::from_iter(listed.lines().map(|id| Pid::from_raw(id.parse().unwrap())))
}
