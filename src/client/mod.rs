//! What every client of a store or a broker needs, whichever server it talks to.
//!
//! | Module | Job |
//! | --- | --- |
//! | `mailbox` | Carries calls from many callers to one driver, and gives each a time limit |
//! | `batcher` | Hands a driver its calls in batches, and retries those that could not be sent |
//! | `closing` | Tells drivers to finish, and waits until they have |
//! | `backoff` | The pauses between tries |
//! | `parameters` | Reads the parameters of a URL |
//! | `payload`, `lossless` | Payloads as JSON, and refusing those that JSON would change |
//! | `tls` | Certificates |
//!
//! Nothing here knows any one server. Each driver says which of its errors are worth a retry.

pub mod backoff;
#[cfg(any(feature = "redis", feature = "postgres", feature = "rabbitmq"))]
pub mod batcher;
pub mod closing;
mod lossless;
#[cfg(any(
    feature = "sqlite",
    feature = "redis",
    feature = "postgres",
    feature = "rabbitmq"
))]
pub mod mailbox;
#[cfg(any(
    feature = "sqlite",
    feature = "redis",
    feature = "postgres",
    feature = "rabbitmq"
))]
pub mod parameters;
pub mod payload;
#[cfg(any(feature = "redis", feature = "postgres", feature = "rabbitmq"))]
pub mod tls;
