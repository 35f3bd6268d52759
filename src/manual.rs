//! Compiles and runs the examples in the manual.

#[doc = include_str!("../README.md")]
struct Readme;
#[doc = include_str!("../docs/migrating.md")]
struct Migrating;
#[doc = include_str!("../docs/design.md")]
struct Design;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/tasks.md")]
struct Tasks;
#[cfg(feature = "tasks")]
#[doc = include_str!("../docs/testing.md")]
struct Testing;
#[cfg(feature = "redis")]
#[doc = include_str!("../docs/redis.md")]
struct Redis;
#[cfg(feature = "rabbitmq")]
#[doc = include_str!("../docs/rabbitmq.md")]
struct RabbitMq;
