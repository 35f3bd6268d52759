//! `serve`: the dashboard and its API for a store, until a signal comes.

mod gate;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use duewheel::admin::Admin;
use duewheel::tasks::Store;
use futures_util::FutureExt;
use serde_json::json;
use tokio::net::TcpListener;

use crate::arguments::{Serve, Source};
use crate::failure::{Kind, Result};
use crate::location::{USE_THE_ADMIN, close_after, has_scheme, open_store};
use crate::output::{Output, note};
use gate::Gate;

/// How long requests may go on after the signal. A stalled client must not hold up the exit.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub async fn run(source: &Source, serve: &Serve, output: &mut Output) -> Result {
    let gate = Gate::new(serve)?;
    let url = source.store_url()?;
    let store = open_store(url, source.create, USE_THE_ADMIN).await?;
    if has_scheme(url, "sqlite") && !output.is_json {
        note("No service can open this SQLite file until this program stops.");
    }
    let served = listen(router(&store, serve, gate), serve, output).await;
    close_after(&store, served).await
}

fn router(store: &Store, serve: &Serve, gate: Gate) -> Router {
    let admin = match serve.allow_changes {
        true => Admin::new(store.clone()).allow_changes(),
        false => Admin::new(store.clone()),
    };
    let guard = middleware::from_fn_with_state(Arc::new(gate), guard);
    Router::new().fallback_service(admin).layer(guard)
}

async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    match gate.refusal(request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

async fn listen(router: Router, serve: &Serve, output: &mut Output) -> Result {
    let fail = |error: io::Error| {
        Kind::Other.failure(format_args!("cannot serve on {}: {error}", serve.listen))
    };
    let listener = TcpListener::bind(serve.listen).await.map_err(fail)?;
    // Before the address is printed, since whoever reads that may send a signal at once.
    let stop = stop_signal().map_err(fail)?.shared();
    let url = format!("http://{}", listener.local_addr().map_err(fail)?);
    output.report(&json!({ "url": url }), &format!("Listening on {url}"))?;
    if !serve.allow_changes && !output.is_json {
        note("It is read-only. To allow changes, start it with --allow-changes.");
    }
    tokio::select! {
        served = axum::serve(listener, router).with_graceful_shutdown(stop.clone()) => {
            served.map_err(fail)
        }
        () = stop.then(|()| tokio::time::sleep(SHUTDOWN_GRACE)) => Ok(()),
    }
}

fn stop_signal() -> io::Result<impl Future<Output = ()> + Send> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        )
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_c()?, ctrl_close()?)
    };
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
