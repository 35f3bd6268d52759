//! The seam between a `TaskQueue` and the place where its tasks are kept.
//!
//! Each kind of store implements [`Backend`] and [`QueueStore`]. What a call on an id does is given
//! by the rule of the same name in [`model::Entry`](super::model::Entry). The traits are private, so
//! that they can grow.

mod backlogs;
mod listing;
pub mod memory;
pub mod password;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
mod schedules;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod server;
#[cfg(feature = "sqlite")]
pub mod sqlite;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod transaction;
mod whole_queue;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use futures_core::future::BoxFuture;
use tokio::sync::watch;

use super::model::{
    Cancelling, Edit, Edited, Ending, GroupPolicy, Headers, Job, NewTask, Policy, RateLimit,
    Record, Suspects, Transition,
};
use super::{Added, Backlog, Counts, Filter, State, Stats, Status};
use crate::error::{Error, Kind};
use listing::Listing;
#[cfg(any(feature = "redis", feature = "postgres"))]
use schedules::MAX_PAGE_SCHEDULES;
pub use schedules::{
    MAX_SCHEDULE_TASKS, SchedulePage, ScheduleQuery, ScheduleWrite, StoredSchedule,
};
pub use whole_queue::{
    Bulk, BulkStep, Exported, Listed, QueueChange, QueueInfo, QueueNames, Removed,
};

/// Of a queue's name.
pub const MAX_NAME_BYTES: usize = 128;
/// One call carries at most this many tasks, so that it never holds up a store for long.
pub const MAX_CALL_TASKS: usize = 256;
/// An add of several tasks carries at most this many bytes of payloads and headers.
pub const MAX_CALL_BYTES: usize = 1 << 20;

/// How long closing waits for unread claims to be given back, and then again for a server to answer
/// the calls in flight. A shutdown must not wait out an outage.
pub const CLOSE_LIMIT: Duration = Duration::from_secs(1);

/// A sleep does not notice the system clock being stepped, so the consumers of a store in this process look this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// An instance's workers are listed for this long after its last report.
pub const REPORT_LIFE_MS: u64 = 30_000;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// What opening a durable store may do to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    CreateOrUpgrade,
    /// A store that is missing is invalid input, and data in an older format is incompatible.
    Existing,
}

/// What a backup may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BackupScope {
    WholeDatabase,
    /// It fails if the database has other tables.
    #[cfg_attr(not(any(feature = "admin", feature = "sqlite")), expect(dead_code))]
    OnlyTasks,
}

/// A whole store.
pub trait Backend: fmt::Debug + Send + Sync {
    fn queue(self: Arc<Self>, name: &str, observer: Observer) -> Answer<'_, Arc<dyn QueueStore>>;

    /// As `queue`, for an operator's tool. Where each queue has its own format, it upgrades that only
    /// if both this `Opening` and the store's allow it.
    fn inspect(
        self: Arc<Self>,
        name: &str,
        observer: Observer,
        _: Opening,
    ) -> Answer<'_, Arc<dyn QueueStore>> {
        self.queue(name, observer)
    }

    /// In any order, the queues that were added to, scheduled or paused, and not forgotten since.
    fn queues(&self) -> Answer<'_, QueueNames>;

    /// The store's time, since 1970.
    fn now(&self) -> Answer<'_, Duration>;

    /// Stores a `Store`'s report of its workers in place of its last, or with `None` drops that. It also drops some that have lapsed.
    fn report_workers(&self, reporter: u64, json: Option<String>) -> Answer<'_, ()>;

    /// The reports whose times are within [`REPORT_LIFE_MS`] of now, either way, since the clock may have been set back.
    fn worker_reports(&self) -> Answer<'_, Vec<WorkerReport>>;

    /// Names the store in a copy's marker, alike in every process. It is shown, so it has no password.
    fn identity(&self) -> String {
        format!("{self:?}")
    }

    fn close(&self) -> Answer<'_, ()>;

    fn backup<'a>(&'a self, _to: &'a Path, _: BackupScope) -> Answer<'a, ()> {
        Box::pin(async { Err(Kind::InvalidInput.error("only a sqlite: store can be backed up")) })
    }
}

pub struct WorkerReport {
    pub reporter: u64,
    pub seen_ms: u64,
    pub json: String,
}

/// One queue of a store.
///
/// Every call answers only once its effects are committed. If the store must first catch up with
/// the clock, say by ending many expired leases, it does so in bounded steps within the call.
///
/// While the queue has a copy's marker, `add`, `cancel`, `remove`, `remove_from_group`, `edit` and reading a schedule by
/// name fail with [`copy_is_unfinished`], since the copy could undo what they did.
pub trait QueueStore: Send + Sync {
    /// Gives one outcome for each task.
    fn add(&self, tasks: Vec<NewTask>, policy: Policy) -> Answer<'_, Vec<Added>>;

    /// Leases due tasks, in the order of delivery. It leases none during a pause or a copy.
    fn claim(&self, claim: Claim) -> Answer<'_, Claimed>;

    /// After [`Claimed::Unanswered`], gives back every task that is leased with this token, as
    /// [`Ending::Release`] does.
    fn release_claim(&self, _token: u64) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    // The three calls on a lease go ahead of the other calls that are waiting.

    fn holds(&self, lease: LeaseId) -> Answer<'_, bool>;

    fn renew(&self, lease: LeaseId, policy: Policy) -> Answer<'_, bool>;

    /// A store whose reply can be lost must go beyond the model here: it answers true again to the
    /// same ending with the same token, so that the call can safely be repeated.
    fn end_lease(&self, lease: LeaseId, ending: Ending) -> Answer<'_, bool>;

    fn cancel(&self, id: String, decodable: Decodable) -> Answer<'_, Cancelling>;

    fn remove(&self, id: String) -> Answer<'_, Option<Status>>;

    /// One bounded step of applying `Entry::remove_if_in` to the group's ids.
    fn remove_from_group(&self, group: String) -> Answer<'_, Removed>;

    fn edit(&self, id: String, edit: Edit) -> Answer<'_, Edited>;

    fn status(&self, id: String) -> Answer<'_, Option<Status>>;

    fn counts(&self) -> Answer<'_, Counts>;

    /// The page may be short although more follow. It ends once it has about [`MAX_CALL_BYTES`], or the filter has
    /// refused a step's worth of tasks. Done and dead tasks come by the end of their retention, the latest first.
    fn list(
        &self,
        state: State,
        filter: Filter,
        cursor: Option<String>,
        limit: usize,
    ) -> Answer<'_, Listed>;

    /// In any order. The module `backlogs` says which groups they are.
    fn backlogs(&self) -> Answer<'_, Vec<Backlog>>;

    /// Unlike `counts`, it must be quick however many tasks there are.
    fn stats(&self) -> Answer<'_, Stats>;

    fn info(&self) -> Answer<'_, QueueInfo>;

    fn change(&self, change: QueueChange) -> Answer<'_, ()>;

    /// One step. The first has no cursor.
    fn bulk(&self, bulk: Bulk, cursor: Option<String>) -> Answer<'_, BulkStep>;

    /// One page of every record, in any order. It writes nothing, and a record may come twice.
    fn export(&self, cursor: Option<String>) -> Answer<'_, Exported>;

    /// Stores records whole, with their arrivals. None is leased, and the queue has a copy's marker.
    fn import(&self, records: Vec<(String, Record)>) -> Answer<'_, ()>;

    fn read_schedules(&self, query: ScheduleQuery) -> Answer<'_, SchedulePage>;

    /// Says for each write whether it took effect. One that does lists the queue, and wakes the
    /// consumers if they would sleep past the schedule's next time.
    fn write_schedules(&self, writes: Vec<ScheduleWrite>, policy: Policy) -> Answer<'_, Vec<bool>>;

    /// Changes when a task may be due sooner than [`Claimed::Nothing`] said, and changes or closes
    /// with the store.
    fn wake_ups(&self) -> watch::Receiver<()>;

    /// Whether wake-ups go on coming for as long as a task or a schedule is due, even if nobody claims.
    fn keeps_watch(&self) -> bool {
        false
    }

    /// For the `_in` calls, which reach this queue through a user's connection.
    #[cfg(feature = "sqlite")]
    fn sqlite_database(&self) -> Option<&sqlite::Database> {
        None
    }

    /// Likewise.
    #[cfg(feature = "postgres")]
    fn postgres_store_id(&self) -> Option<Arc<str>> {
        None
    }

    /// The same, as the server has it now.
    #[cfg(feature = "postgres")]
    fn read_postgres_store_id(&self) -> Answer<'_, Arc<str>> {
        Box::pin(async { Ok(self.postgres_store_id().unwrap_or_default()) })
    }

    /// Roughly the store's time since 1970, for checking limits only.
    fn now(&self) -> Duration {
        system_now()
    }
}

/// How a store can tell that a payload will decode as the caller's type.
#[derive(Clone)]
pub struct Decodable {
    /// For a store in this process, to save a step. It may fail on the store's thread and not on the caller's.
    pub check: fn(&str) -> bool,
    /// One that the caller has decoded. A server can only compare with this.
    pub known: Option<Arc<str>>,
}

impl Decodable {
    fn accepts(&self, json: &str) -> bool {
        self.known.as_deref() == Some(json) || (self.check)(json)
    }
}

#[derive(Clone)]
pub struct Claim {
    /// A store may give fewer, however many are due.
    pub limit: usize,
    /// For every lease that this claim makes.
    pub token: u64,
    pub instance: Arc<str>,
    pub policy: Policy,
    pub groups: GroupPolicy,
    pub suspects: Suspects,
    pub rate_limit: Option<RateLimit>,
    /// The claim ignores the schedules that are next due at or before this time.
    pub schedule_floor_ms: u64,
    /// Whether a due schedule stops the claim. Either way it counts towards the wait.
    pub stops_for_schedules: bool,
}

/// The result of a claim.
pub enum Claimed {
    /// At least one.
    Tasks(Vec<ClaimedTask>),
    /// The first due task is a suspect, and the claim was to stop before one.
    SuspectIsNext,
    /// A schedule is due or the clock has been set back since one was written, and nothing was leased.
    ScheduleIsDue,
    /// Nothing is due, or the rate limit is reached. Ask again on a wake-up, or after `wait` unless it
    /// is `Duration::MAX`.
    Nothing { wait: Duration },
    /// It was sent to a server and failed, so it may have leased tasks all the same.
    #[cfg_attr(not(any(feature = "redis", feature = "postgres")), expect(dead_code))]
    Unanswered(Error),
}

pub struct ClaimedTask {
    pub lease: LeaseId,
    pub payload: Arc<str>,
    pub headers: Headers,
    pub group: Option<Arc<str>>,
    pub version: u64,
    pub priority: u8,
    pub attempt: u32,
    pub due_ms: u64,
    pub is_suspect: bool,
}

impl ClaimedTask {
    /// `job` is as the claim left it.
    fn new(task: Arc<str>, token: u64, job: &Job, is_suspect: bool) -> Self {
        Self {
            lease: LeaseId {
                task,
                token,
                place: None,
            },
            payload: job.payload.clone().unwrap_or_default(),
            headers: job.headers.clone(),
            group: job.group.clone(),
            version: job.version,
            priority: job.priority,
            attempt: job.attempts,
            due_ms: job.due_ms,
            is_suspect,
        }
    }
}

/// Names one lease. The token tells it from the task's earlier and later leases.
#[derive(Clone)]
pub struct LeaseId {
    pub task: Arc<str>,
    pub token: u64,
    /// Where the claim left the task, if that spares the store a search.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub place: Option<[u8; 6]>,
}

/// A transition of the task with this id.
pub struct Event {
    pub id: Arc<str>,
    pub transition: Transition,
}

/// Where a call reports the events that it committed: only after the commit, and at most once.
/// A reply that is lost on the way from a server takes its events with it.
///
/// Events do not travel with the call's result, because they must be reported even if the caller
/// has stopped waiting or a later step of the call fails.
pub type Observer = Arc<dyn Fn(&[Event]) + Send + Sync>;

pub fn copy_is_unfinished() -> Error {
    Kind::Unavailable.error(
        "the queue takes no changes, since it is an unfinished copy: finish the copy, or delete the queue",
    )
}

/// Most cursors are numbers joined by dots, which is safe in a URL.
fn read_cursor<const N: usize>(cursor: Option<&str>) -> Result<Option<[i64; N]>, Error> {
    let read = |cursor: &str| {
        let numbers: Option<Vec<i64>> = cursor.split('.').map(|part| part.parse().ok()).collect();
        numbers?.try_into().ok()
    };
    cursor
        .map(|cursor| read(cursor).ok_or_else(bad_cursor))
        .transpose()
}

fn write_cursor(numbers: impl AsRef<[i64]>) -> String {
    Vec::from_iter(numbers.as_ref().iter().map(i64::to_string)).join(".")
}

fn bad_cursor() -> Error {
    Kind::InvalidInput.error("bad cursor")
}

/// The client chooses a claim's token, so that it can name the claim even if no reply comes.
/// Tokens count up from a random start. They lie between 2⁵² and 2⁵³, so that they are never
/// zero and fit every store's integers.
pub fn next_token() -> u64 {
    const LOWEST: u64 = 1 << 52;
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(()).into());
    LOWEST + NEXT.fetch_add(1, Ordering::Relaxed) % LOWEST
}

/// The system clock, since 1970.
pub fn system_now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
