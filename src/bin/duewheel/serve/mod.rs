//! `serve`: the dashboard and its API for a store, until a signal comes.

mod hosts;

use std::io;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use duewheel::admin::{Admin, Login};
use duewheel::tasks::Store;
use futures_util::FutureExt;
use serde_json::json;
use tokio::net::TcpListener;

use crate::arguments::{Serve, Source};
use crate::failure::{Kind, Result};
use crate::location::{close_after, open_store};
use crate::output::{Output, note};
use hosts::is_loopback;

/// How long requests may go on after the signal. A stalled client must not hold up the exit.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub async fn run(source: &Source, serve: &Serve, output: &mut Output) -> Result {
    let (login, login_in_url) = choose_login(serve)?;
    let url = source.store_url()?;
    let store = open_store(url, source.create).await?;
    let served = listen(router(&store, serve, login), serve, &login_in_url, output).await;
    close_after(&store, served).await
}

/// Also gives what the printed URL must have in front of its host.
fn choose_login(serve: &Serve) -> Result<(Login, String)> {
    let address = serve.listen.ip();
    match &serve.token {
        Some(token) => Ok((Login::password(token)?, String::new())),
        None if !is_loopback(address) => Err(Kind::InvalidInput.failure(format_args!(
            "{address} is not a loopback address, so it needs a token: set DUEWHEEL_TOKEN or --token"
        ))),
        None if serve.no_login => Ok((Login::external(), String::new())),
        // Every user of the machine can reach loopback, even one who may not open the store.
        None => {
            let mut random = [0; 16];
            getrandom::fill(&mut random)
                .map_err(|error| Kind::Other.failure(format_args!("cannot make a token: {error}")))?;
            let token = hex::encode(random);
            Ok((Login::password(&token)?, format!("admin:{token}@")))
        }
    }
}

fn router(store: &Store, serve: &Serve, login: Login) -> Router {
    let admin = Admin::new(store.clone(), login);
    let router = Router::new().fallback_service(match serve.allow_changes {
        true => admin.allow_changes(),
        false => admin,
    });
    match is_loopback(serve.listen.ip()) {
        true => router.layer(from_fn_with_state(
            serve.allowed_hosts.as_slice().into(),
            hosts::guard,
        )),
        false => router,
    }
}

async fn listen(router: Router, serve: &Serve, login_in_url: &str, output: &mut Output) -> Result {
    let fail = |error: io::Error| {
        Kind::Other.failure(format_args!("cannot serve on {}: {error}", serve.listen))
    };
    let listener = TcpListener::bind(serve.listen).await.map_err(fail)?;
    // Before the address is printed, since whoever reads that may send a signal at once.
    let stop = stop_signal().map_err(fail)?.shared();
    let url = format!(
        "http://{login_in_url}{}",
        listener.local_addr().map_err(fail)?
    );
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
