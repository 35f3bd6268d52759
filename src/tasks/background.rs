//! Where a store runs the work that must go on even if the user's code blocks its runtime: talking to
//! its server, claiming, renewing leases and storing results.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::backend::CLOSE_LIMIT;
use crate::client::closing::Closing;

pub struct Background {
    /// `None` for `memory:`, which must stay on the caller's clock so that paused time works.
    thread: Option<Thread>,
    pub closing: Closing,
}

struct Thread {
    runtime: Handle,
    /// Dropping this ends the thread.
    _keep_alive: oneshot::Sender<()>,
}

impl Background {
    pub fn on_callers_runtime() -> Self {
        Self {
            thread: None,
            closing: Closing::default(),
        }
    }

    /// Starts a thread with a runtime of its own, on which `enable` switches on the drivers.
    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub async fn on_own_thread(
        enable: fn(&mut tokio::runtime::Builder) -> &mut tokio::runtime::Builder,
    ) -> Result<Self, crate::error::Error> {
        let (keep_alive, dropped) = oneshot::channel();
        let (report_started, started) = oneshot::channel();
        let run = move || match enable(&mut tokio::runtime::Builder::new_current_thread()).build() {
            Ok(runtime) => {
                let _ = report_started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(dropped);
            }
            Err(error) => drop(report_started.send(Err(error))),
        };
        let runtime = async {
            let thread = std::thread::Builder::new().name("duewheel".to_owned());
            thread.spawn(run)?;
            started.await.map_err(std::io::Error::other)?
        };
        let runtime = runtime.await.map_err(|error| {
            crate::error::Kind::Unavailable.because("could not start a thread", error)
        })?;
        Ok(Self {
            thread: Some(Thread {
                runtime,
                _keep_alive: keep_alive,
            }),
            closing: Closing::default(),
        })
    }

    pub fn has_own_thread(&self) -> bool {
        self.thread.is_some()
    }

    /// `None` only for `memory:` outside any runtime, which can happen in a destructor.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Option<JoinHandle<()>> {
        match &self.thread {
            Some(thread) => Some(thread.runtime.spawn(work)),
            None => Some(Handle::try_current().ok()?.spawn(work)),
        }
    }

    /// Spawns work that closing the store waits for.
    pub fn spawn_before_close(&self, work: impl Future<Output = ()> + Send + 'static) {
        let delays_close = self.closing.watch();
        self.spawn(async move {
            work.await;
            drop(delays_close);
        });
    }

    /// The time on the clock that this work's timers follow.
    pub fn now(&self) -> Instant {
        match self.thread {
            Some(_) => Instant::now(),
            None => tokio::time::Instant::now().into_std(),
        }
    }

    /// For a store's drivers. It does not keep the thread alive.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub fn runtime(&self) -> Handle {
        (self.thread.as_ref()).map_or_else(Handle::current, |thread| thread.runtime.clone())
    }

    /// A sleep that ends on time even if no thread of the caller's runtime is free to run timers.
    pub async fn sleep(&self, length: Duration) {
        let sleep = {
            let _entered = self.thread.as_ref().map(|thread| thread.runtime.enter());
            tokio::time::sleep(length)
        };
        sleep.await;
    }

    /// Stops claims and renewals, and waits until unread claims have been given back.
    pub async fn close(&self) {
        tokio::select! {
            biased;
            () = self.closing.close() => {}
            () = self.sleep(CLOSE_LIMIT) => {}
        }
    }
}
