//! The commands and their flags. The doc comments here are the text of `--help`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use duewheel::admin::wire;
use duewheel::tasks::{self, State};
use http::Uri;

use crate::times::{parse_delay, parse_time};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 other failure, 2 bad usage, 3 not found, \
4 too late or wrong state,\n5 store or admin unavailable, 6 denied, 7 incompatible store.";

/// Looks at and changes duewheel's task queues.
//
// Whatever can hold a password is a plain string here, because clap quotes a value that it refuses.
#[derive(Parser)]
#[command(name = "duewheel", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(flatten)]
    pub source: Source,
    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Source {
    /// A store (sqlite:PATH, redis://HOST, postgres://HOST/DB) or an admin (https://HOST/admin)
    #[arg(long, global = true, env = "DUEWHEEL_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// An HTTP header for the admin's login. It can be repeated
    #[arg(long = "header", global = true, value_name = "'NAME: VALUE'")]
    pub headers: Vec<String>,
    /// How long to wait for an admin's answer. Backups and changes to many tasks have no limit
    #[arg(long, global = true, value_name = "DELAY", default_value = "15s", value_parser = parse_delay)]
    pub timeout: u64,
    /// Create the store if it is missing, and let `add` and `pause` start a new queue
    #[arg(long, global = true)]
    pub create: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Call(Call),
    /// Copy every queue to another store. Stop the source's users first
    Copy {
        /// The URL of the store to copy to
        #[arg(env = "DUEWHEEL_TARGET_URL", hide_env_values = true)]
        target: String,
    },
    /// Print the SQL that creates or upgrades the PostgreSQL schema
    Schema,
    /// Serve the dashboard and its API for a store
    Serve(Serve),
}

/// The commands that work alike on a store and on an admin.
#[derive(Subcommand)]
pub enum Call {
    /// Print the names of the queues
    Queues,
    /// Show counts, lag, pause state and the number of workers
    Stats {
        /// The queue [default: every queue]
        queue: Option<String>,
    },
    /// List the running workers of every instance
    Workers {
        /// The queue [default: every queue]
        queue: Option<String>,
    },
    /// Name a queue's groups with the most due tasks
    Backlogs {
        /// The queue's name
        queue: String,
    },
    /// List a queue's tasks. Done and dead ones come newest first
    List(List),
    /// Look for an id in every queue
    Find {
        /// The task's id
        id: String,
    },
    /// Show one task, with its group, holder, failures, headers and payload
    Show(TaskId),
    /// Add a task
    Add(Add),
    /// Take out a task that has not fallen due
    Cancel(TaskId),
    /// Make a waiting task due later
    Postpone {
        #[command(flatten)]
        task: TaskId,
        /// How much later: 30m, 1h 30m, 2 days
        #[arg(required = true)]
        delay: Vec<String>,
    },
    /// Take out a task in any state, and forget its id
    Remove(TaskId),
    /// Make a waiting task due now
    RunNow(TaskId),
    /// Make dead tasks due again: one, all, or those that a filter chooses
    Revive(Revive),
    /// Remove a queue's tasks in one state: all, or those that a filter chooses
    Purge(Purge),
    /// Remove a queue with all that it holds, as to give up a copy into it
    DeleteQueue {
        /// The queue's name
        queue: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Stop every instance from claiming a queue's tasks
    Pause {
        /// The queue's name
        queue: String,
    },
    /// End a pause
    Resume {
        /// The queue's name
        queue: String,
    },
    /// List schedules, with their next and last runs
    Schedules {
        /// The queue [default: every queue]
        queue: Option<String>,
    },
    /// Add an extra run of a schedule, due now
    RunSchedule(ScheduleName),
    /// Stop a schedule's runs, even through restarts and deploys
    PauseSchedule(ScheduleName),
    /// End a schedule's pause
    ResumeSchedule(ScheduleName),
    /// Remove a schedule
    Unschedule(ScheduleName),
    /// Write a consistent copy of a SQLite store to a new file
    Backup {
        /// A path on this machine
        file: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct TaskId {
    /// The queue's name
    pub queue: String,
    /// The task's id
    pub id: String,
}

#[derive(Debug, Args)]
pub struct ScheduleName {
    /// The queue's name
    pub queue: String,
    /// The schedule's name
    pub name: String,
}

#[derive(Args)]
pub struct List {
    /// The queue's name
    pub queue: String,
    /// waiting, due, leased, done or dead, or several with commas [default: all]
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    pub states: Vec<State>,
    /// Stop after this many tasks
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).args(["id", "all", "group", "id_prefix", "error_contains"]))]
pub struct Revive {
    /// The queue's name
    pub queue: String,
    /// The task's id
    #[arg(conflicts_with_all = ["all", "Filter", "dry_run"])]
    pub id: Option<String>,
    /// Every dead task
    #[arg(long)]
    pub all: bool,
    /// Only say how many it would revive
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
pub struct Purge {
    /// The queue's name
    pub queue: String,
    /// waiting, due, leased, done or dead
    #[arg(long)]
    pub state: State,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Only say how many it would remove
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
#[command(next_help_heading = "Filter, whose text is compared exactly")]
pub struct Filter {
    /// Only the tasks of this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Only the ids that start with this
    #[arg(long, value_name = "TEXT")]
    pub id_prefix: Option<String>,
    /// Only the tasks whose last error contains this
    #[arg(long, value_name = "TEXT", visible_alias = "error")]
    pub error_contains: Option<String>,
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    pub task: TaskId,
    /// JSON, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    pub payload: String,
    /// Due after this delay: 30m, "1h 30m", "2 days" [default: due at once]
    #[arg(long, value_name = "DELAY", value_parser = parse_delay, allow_hyphen_values = true)]
    pub after: Option<u64>,
    /// Due at this time: 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "after")]
    pub at: Option<u64>,
    /// The group that it takes turns in, such as its order, its user or its merchant
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// From 0 to 255. Among due tasks, a higher one goes first
    #[arg(long, default_value_t = 0)]
    pub priority: u8,
    /// A higher version replaces a waiting one, and runs although the id has run before
    #[arg(long, default_value_t = 0)]
    pub version: u64,
    /// Which to keep if the same id and version is already waiting or due. With supersede, the new
    /// task runs whatever state the id is in
    #[arg(
        long,
        value_name = "RULE",
        default_value = "keep-first",
        ignore_case = true
    )]
    pub on_duplicate: OnDuplicate,
    /// A header that travels with the task. It can be repeated
    #[arg(long = "task-header", value_name = "NAME=VALUE", value_parser = parse_task_header)]
    pub task_headers: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum OnDuplicate {
    // As the API and Rust spell them.
    #[value(aliases = ["keep_first", "keepfirst"])]
    KeepFirst,
    Replace,
    #[value(aliases = ["keep_best", "keepbest"])]
    KeepBest,
    Supersede,
}

#[derive(Args)]
pub struct Serve {
    /// The address and port. Any address but a loopback one needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7470", value_parser = parse_address)]
    pub listen: SocketAddr,
    /// Allow changes. Without this it is read-only
    #[arg(long)]
    pub allow_changes: bool,
    /// The secret to require, as a browser's password or in 'Authorization: Bearer TOKEN'
    /// [default: a random one, in the URL that is printed]
    #[arg(
        long,
        env = "DUEWHEEL_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub token: Option<String>,
    /// On loopback, answer every user of this machine, as behind a proxy that has its own login
    #[arg(long, conflicts_with = "token")]
    pub no_login: bool,
    /// On loopback, answer to this host name too, as behind a proxy. It can be repeated
    #[arg(long = "allow-host", value_name = "NAME", value_parser = parse_host)]
    pub allowed_hosts: Vec<String>,
}

impl From<TaskId> for wire::TaskId {
    fn from(TaskId { queue, id }: TaskId) -> Self {
        Self { queue, id }
    }
}

impl From<ScheduleName> for wire::ScheduleName {
    fn from(ScheduleName { queue, name }: ScheduleName) -> Self {
        Self { queue, name }
    }
}

impl From<OnDuplicate> for tasks::OnDuplicate {
    fn from(rule: OnDuplicate) -> Self {
        match rule {
            OnDuplicate::KeepFirst => Self::KeepFirst,
            OnDuplicate::Replace => Self::Replace,
            OnDuplicate::KeepBest => Self::KeepBest,
            OnDuplicate::Supersede => Self::Supersede,
        }
    }
}

fn parse_task_header(text: &str) -> Result<(String, String), &'static str> {
    let splits = ["=", " = ", ": "]
        .into_iter()
        .filter_map(|mark| text.split_once(mark));
    let (name, value) = (splits.min_by_key(|(name, _)| name.len())).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    match text.trim_start_matches("localhost:").parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => {
            (text.parse()).map_err(|_| "expected a port, or an address such as 127.0.0.1:7470")
        }
    }
}

/// A name that kept its port or its scheme would match no request.
fn parse_host(text: &str) -> Result<String, &'static str> {
    let uri = text.trim().parse::<Uri>().ok();
    let host = uri.as_ref().and_then(Uri::host);
    host.map(str::to_owned).ok_or("expected a host name")
}
