//! Chooses what answers a request. The admin does not know where it is mounted, so it goes by the
//! end of the path.

use bytes::Bytes;
use http::header::{ACCEPT, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Response};
use serde::de::DeserializeOwned;

use super::body::{self, Body, Content, encode};
use super::failure::{Failure, Kind, Result};
use super::wire::Access;
use super::{Admin, backup, bulk, changes, health, login, origin, reads, schedules};

/// The files share one scope. Each may use a later one only inside a function.
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/api.js"),
    include_str!("page/place.js"),
    include_str!("page/feeds.js"),
    include_str!("page/view.js"),
    include_str!("page/notices.js"),
    include_str!("page/changes.js"),
    include_str!("page/rows.js"),
    include_str!("page/chart.js"),
    include_str!("page/condition.js"),
    include_str!("page/overview.js"),
    include_str!("page/queue.js"),
    include_str!("page/pager.js"),
    include_str!("page/bulk.js"),
    include_str!("page/tasks.js"),
    include_str!("page/task.js"),
    include_str!("page/schedules.js"),
    include_str!("page/find.js"),
    include_str!("page/main.js"),
);

const EVERY_RESPONSE: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn respond(admin: &Admin, head: Parts, content: Content) -> Response<Body> {
    let mut response = match admin.login.admits(&head.headers) {
        true => (route(admin, &head, content).await).unwrap_or_else(Failure::into_response),
        false => login::challenge(),
    };
    for (name, value) in EVERY_RESPONSE {
        (response.headers_mut()).insert(
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        );
    }
    response
}

async fn route(admin: &Admin, head: &Parts, content: Content) -> Result<Response<Body>> {
    let call = head.uri.path().rsplit_once("/api/").map(|(_, call)| call);
    let is_read = matches!(head.method, Method::GET | Method::HEAD);
    match call {
        Some(call) if is_read => get(admin, call, head).await,
        Some(call) if head.method == Method::POST => post(admin, call, head, content).await,
        None if is_read => Ok(page(head)),
        _ => Err(Kind::NotFound.failure(format_args!("nothing here takes a {}", head.method))),
    }
}

/// The page names its files by a query, which works whether or not its path ends in a slash.
fn page(head: &Parts) -> Response<Body> {
    match head.uri.query() {
        Some("file=page.js") => body::whole("text/javascript; charset=utf-8", SCRIPT),
        Some("file=page.css") => {
            body::whole("text/css; charset=utf-8", include_str!("page/page.css"))
        }
        _ => body::whole("text/html; charset=utf-8", include_str!("page/page.html")),
    }
}

async fn get(admin: &Admin, call: &str, head: &Parts) -> Result<Response<Body>> {
    let queues = &admin.queues;
    let answer = match call {
        "queues" => reads::names(queues).await?,
        "stats" => health::stats(queues, query(head)?).await?,
        "workers" => health::workers(queues, query(head)?).await?,
        "backlogs" => health::backlogs(queues, query(head)?).await?,
        "count" => encode(&bulk::count(queues, query(head)?).await?),
        "find" => reads::find(queues, query(head)?).await?,
        "tasks" => reads::tasks(queues, query(head)?).await?,
        "task" => reads::task(queues, query(head)?).await?,
        "schedules" => return schedules::list(queues, query(head)?).await,
        "access" => encode(&Access {
            allows_changes: admin.allows_changes,
        }),
        // The admin itself may be mounted at a path such as /api/admin.
        _ if head
            .uri
            .query()
            .is_some_and(|query| query.starts_with("file="))
            || wants_html(head) =>
        {
            return Ok(page(head));
        }
        _ => return Err(Kind::NotFound.failure(format_args!("the API has no GET {call}"))),
    };
    Ok(body::json(answer))
}

async fn post(admin: &Admin, call: &str, head: &Parts, content: Content) -> Result<Response<Body>> {
    origin::check(head)?;
    if call == "backup" {
        return backup::download(admin).await;
    }
    if !admin.allows_changes {
        return Err(Kind::Denied.failure(
            "this admin is read-only: it needs Admin::allow_changes(), or `duewheel serve --allow-changes`",
        ));
    }
    let (queues, content) = (&admin.queues, content.await?);
    let answer = match call {
        "add" => encode(&changes::add(queues, json(&content)?).await?),
        "cancel" => encode(&changes::cancel(queues, json(&content)?).await?),
        "postpone" => encode(&changes::postpone(queues, json(&content)?).await?),
        "run-now" => encode(&changes::run_now(queues, json(&content)?).await?),
        "remove" => encode(&changes::remove(queues, json(&content)?).await?),
        "revive" => encode(&changes::revive(queues, json(&content)?).await?),
        "revive-all" => encode(&bulk::revive(queues, json(&content)?).await?),
        "purge" => encode(&bulk::purge(queues, json(&content)?).await?),
        "pause" => encode(&changes::pause(queues, json(&content)?).await?),
        "resume" => encode(&changes::resume(queues, json(&content)?).await?),
        "run-schedule" => encode(&schedules::run(queues, json(&content)?).await?),
        "pause-schedule" => encode(&schedules::pause(queues, json(&content)?).await?),
        "resume-schedule" => encode(&schedules::resume(queues, json(&content)?).await?),
        "unschedule" => encode(&schedules::remove(queues, json(&content)?).await?),
        "delete-queue" => encode(&changes::delete_queue(queues, json(&content)?).await?),
        _ => return Err(Kind::NotFound.failure(format_args!("the API has no POST {call}"))),
    };
    Ok(body::json(answer))
}

fn wants_html(head: &Parts) -> bool {
    let accepted = head
        .headers
        .get(ACCEPT)
        .and_then(|value| value.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}

fn query<T: DeserializeOwned>(head: &Parts) -> Result<T> {
    serde_urlencoded::from_str(head.uri.query().unwrap_or_default())
        .map_err(|error| Kind::InvalidInput.failure(format_args!("bad query: {error}")))
}

fn json<T: DeserializeOwned>(content: &Bytes) -> Result<T> {
    serde_json::from_slice(content)
        .map_err(|error| Kind::InvalidInput.failure(format_args!("bad request: {error}")))
}
