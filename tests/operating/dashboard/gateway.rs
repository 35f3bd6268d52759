//! Stands between the browser and the admin, to delay, lose or replace replies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use duewheel_support::wait::{PATIENCE, within};
use serde_json::Value;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Gateway {
    is_down: AtomicBool,
    /// The admin's cache is bypassed unless this is set, since it would slow every step by a second.
    uses_cache: AtomicBool,
    requests: Mutex<Vec<String>>,
    traps: Mutex<Vec<Trap>>,
}

struct Trap {
    part: &'static str,
    caught: oneshot::Sender<Held>,
}

/// A reply that the admin has given, and that the browser is waiting for.
pub struct Held {
    reply: Response,
    browser: oneshot::Sender<Response>,
}

impl Held {
    pub fn release(self) {
        // The page may have given up.
        let _ = self.browser.send(self.reply);
    }

    pub fn replace(self, json: Value) {
        let _ = self.browser.send(Json(json).into_response());
    }

    pub fn lose(self) {
        drop(self.browser);
    }
}

impl Gateway {
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    pub fn use_cache(&self) {
        self.uses_cache.store(true, Ordering::Relaxed);
    }

    /// From now, catches the reply to the next request with `part` in its address.
    pub fn hold(&self, part: &'static str) -> impl Future<Output = Held> + use<> {
        let (caught, held) = oneshot::channel();
        self.traps.lock().unwrap().push(Trap { part, caught });
        async move { within(PATIENCE, held).await.unwrap() }
    }

    /// How many requests have had `part` in their address.
    pub fn count(&self, part: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|uri| uri.contains(part)).count()
    }
}

pub async fn pass(
    State(gateway): State<Arc<Gateway>>,
    mut request: Request,
    next: Next,
) -> Response {
    let uri = request.uri().to_string();
    gateway.requests.lock().unwrap().push(uri.clone());
    if gateway.is_down.load(Ordering::Relaxed) && uri.contains("/api/") {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    if !gateway.uses_cache.load(Ordering::Relaxed) {
        *request.uri_mut() = uri.replace("cached=true", "cached=false").parse().unwrap();
    }
    let trap = {
        let mut traps = gateway.traps.lock().unwrap();
        let index = traps.iter().position(|trap| uri.contains(trap.part));
        index.map(|index| traps.remove(index))
    };
    let reply = next.run(request).await;
    if uri.ends_with("file=page.js") {
        let script = to_bytes(reply.into_body(), usize::MAX).await.unwrap();
        let script = [include_bytes!("hurry.js").as_slice(), &script].concat();
        return ([("content-type", "text/javascript")], Body::from(script)).into_response();
    }
    let Some(trap) = trap else { return reply };
    let (browser, released) = oneshot::channel();
    let _ = trap.caught.send(Held { reply, browser });
    (released.await).unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
}
