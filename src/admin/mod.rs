//! A dashboard and a JSON API for a [`Store`], as a service to mount in your own.
//!
//! ```
//! use duewheel::admin::{Admin, Login};
//! use duewheel::tasks::{Error, Store};
//!
//! fn app(store: Store, password: &str) -> Result<axum::Router, Error> {
//!     let admin = Admin::new(store, Login::password(password)?);
//!     Ok(axum::Router::new().nest_service("/admin", admin))
//! }
//! ```
//!
//! `docs/dashboard.md` is its manual, and `docs/reference/admin-api.md` describes the API.

mod backup;
mod body;
mod bulk;
mod cache;
mod changes;
mod failure;
mod health;
mod login;
mod origin;
mod queues;
mod reads;
mod routes;
mod schedules;
#[doc(hidden)]
pub mod wire;

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};

use crate::tasks::Store;
pub use body::Body;
pub use login::Login;
use queues::Queues;

/// Serves the dashboard and its API under any path. Clones share their caches.
///
/// It is read-only unless you [allow changes](Self::allow_changes). It never upgrades a store's
/// format, no other site can frame it, and no other site's page can make a change through it.
#[derive(Clone)]
#[must_use = "an admin does nothing until it is served"]
pub struct Admin {
    queues: Arc<Queues>,
    login: Login,
    /// Held by the one backup that may be under way.
    backup_lock: Arc<tokio::sync::Mutex<()>>,
    allows_changes: bool,
}

impl Admin {
    /// A read-only admin for every queue of `store`, which answers only those whom `login` lets in.
    pub fn new(store: Store, login: Login) -> Self {
        Self {
            queues: Arc::new(Queues::new(store)),
            login,
            backup_lock: Arc::default(),
            allows_changes: false,
        }
    }

    /// Lets whoever has logged in add, run, postpone, cancel, remove and revive tasks, run, pause and remove
    /// schedules, and pause, purge and delete queues.
    pub fn allow_changes(mut self) -> Self {
        self.allows_changes = true;
        self
    }
}

impl<B> tower_service::Service<Request<B>> for Admin
where
    B: http_body::Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (admin, (head, content)) = (self.clone(), request.into_parts());
        let content = body::read(content);
        Box::pin(async move { Ok(routes::respond(&admin, head, content).await) })
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("store", &self.queues.store)
            .field("login", &self.login)
            .field("allows_changes", &self.allows_changes)
            .finish_non_exhaustive()
    }
}
