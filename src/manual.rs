//! Compiles and runs the examples in the manual.

#[cfg(all(feature = "with-sqlx-0_9", feature = "with-sqlx-sqlite-0_9"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(feature = "sqlite")]
#[doc = include_str!("../docs/guides/time-out-an-order.md")]
struct TimeOutAnOrder;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/guides/time-out-an-order-on-redis.md")]
struct TimeOutAnOrderOnRedis;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/guides/retry-a-webhook.md")]
struct RetryAWebhook;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/guides/keep-tenants-apart.md")]
struct KeepTenantsApart;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/guides/debounce.md")]
struct Debounce;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/guides/run-in-production.md")]
struct RunInProduction;
#[cfg(feature = "cron")]
#[doc = include_str!("../docs/guides/test-with-paused-time.md")]
struct TestWithPausedTime;

#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/tasks.md")]
struct Tasks;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/rate-limits.md")]
struct RateLimits;
#[cfg(feature = "cron")]
#[doc = include_str!("../docs/schedules.md")]
struct Schedules;
#[cfg(feature = "admin")]
#[doc = include_str!("../docs/dashboard.md")]
struct Dashboard;
#[cfg(all(feature = "with-sqlx-0_9", feature = "with-sqlx-sqlite-0_9"))]
#[doc = include_str!("../docs/sqlite.md")]
struct Sqlite;
// The recipes in `postgres-drivers.md` and `guides/follow-a-trace.md` need other libraries, so
// `tests/recipes` compiles them. `tests/metrics/main.rs` compiles the one in `metrics.md`.
#[cfg(feature = "with-sqlx-0_9")]
#[doc = include_str!("../docs/postgres.md")]
struct Postgres;
#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/postgres-connecting.md")]
struct PostgresConnecting;
#[cfg(feature = "rabbitmq")]
#[doc = include_str!("../docs/rabbitmq.md")]
struct RabbitMq;
