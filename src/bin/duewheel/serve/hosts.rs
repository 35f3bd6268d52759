//! On loopback, answers only to known host names. Another site can point its own name at 127.0.0.1,
//! and its pages could then read ours.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use duewheel::admin::wire::Failed;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HOST};
use http::uri::Authority;
use serde_json::json;

use crate::failure::Kind;

/// `names` are those to answer to besides loopback's own.
pub async fn guard(State(names): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let header = request.headers().get(HOST);
    let authority = header.and_then(|value| Authority::try_from(value.as_bytes()).ok());
    if authority.is_some_and(|authority| is_known(authority.host(), &names)) {
        return next.run(request).await;
    }
    let message = "this server answers only to localhost, and to the names in --allow-host";
    let error = Kind::Denied.failure(message);
    let body = json!(Failed { error }).to_string();
    (
        StatusCode::FORBIDDEN,
        [(CONTENT_TYPE, "application/json")],
        body,
    )
        .into_response()
}

fn is_known(host: &str, names: &[String]) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
        || names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
