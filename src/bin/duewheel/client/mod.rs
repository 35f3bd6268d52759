//! A client of the admin's JSON API, which `docs/reference/admin-api.md` describes.

mod received;
mod remote;

use axum::body::Body;
use duewheel::admin::wire::Failed;
use duewheel::admin::{Admin, Login};
use duewheel::tasks::Store;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_service::Service;

use crate::arguments::Source;
use crate::failure::{Failure, Kind, Result};
use crate::location::{self, is_admin, open_store};
pub use received::Received;
use remote::{Remote, root_cause};

const NOT_AN_ADMIN: &str = "the answer is not a duewheel admin's: check the URL and the login";
const LONG_CALLS: [&str; 5] = ["backup", "count", "delete-queue", "purge", "revive-all"];

pub enum Client {
    /// The URL is a store's, and the admin runs in this process.
    Local {
        store: Store,
        admin: Admin,
    },
    Remote(Box<Remote>),
}

impl Client {
    pub async fn open(source: &Source) -> Result<Self> {
        if is_admin(source.url()?) {
            return Ok(Self::Remote(Box::new(Remote::new(source)?)));
        }
        let store = open_store(source.store_url()?, source.create).await?;
        // Nothing listens, so only this process can reach it.
        let admin = Admin::new(store.clone(), Login::external()).allow_changes();
        Ok(Self::Local { store, admin })
    }

    pub async fn close_after(self, outcome: Result) -> Result {
        match self {
            Self::Local { store, .. } => location::close_after(&store, outcome).await,
            Self::Remote(_) => outcome,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, call: &str, query: impl Serialize) -> Result<T> {
        let query = serde_urlencoded::to_string(query).expect("a query is flat");
        decode(
            self.send(Method::GET, &format!("{call}?{query}"), Body::empty())
                .await?,
        )
        .await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        call: &str,
        content: &impl Serialize,
    ) -> Result<Received<T>> {
        let content = serde_json::to_vec(content).expect("a request always encodes");
        decode(self.send(Method::POST, call, content.into()).await?).await
    }

    /// Gives only a response that reports success.
    pub async fn send(&self, method: Method, call: &str, body: Body) -> Result<Response<Body>> {
        let base = match self {
            Self::Local { .. } => "/",
            Self::Remote(remote) => &remote.base,
        };
        let request = (Request::builder()
            .method(method)
            .uri(format!("{base}api/{call}")))
        .header(ACCEPT, "application/json")
        .header(CONTENT_TYPE, "application/json")
        .body(body)
        .map_err(|error| Kind::InvalidInput.failure(error))?;
        let response = match self {
            Self::Local { admin, .. } => {
                let Ok(response) = admin.clone().call(request).await;
                response.map(Body::new)
            }
            Self::Remote(remote) => {
                let name = call.split('?').next().unwrap_or(call);
                remote.send(request, LONG_CALLS.contains(&name)).await?
            }
        };
        match response.status() {
            StatusCode::OK => Ok(response),
            _ => Err(read_failure(response, base).await),
        }
    }
}

pub fn cut_short(error: axum::Error) -> Failure {
    Kind::Unavailable.failure(format_args!(
        "the admin's answer broke off: {}",
        root_cause(&error)
    ))
}

async fn decode<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    let content = response.into_body().collect().await.map_err(cut_short)?;
    serde_json::from_slice(&content.to_bytes()).map_err(|error| match error.is_data() {
        // JSON of another shape may come from another release, so say what does not fit.
        true => Kind::Other.failure(format_args!("{NOT_AN_ADMIN} ({error})")),
        false => Kind::Other.failure(NOT_AN_ADMIN),
    })
}

async fn read_failure(response: Response<Body>, base: &str) -> Failure {
    let status = response.status();
    if let Ok(Failed { error }) = decode(response).await {
        return error;
    }
    // A login, a proxy or another service has answered in the admin's place.
    let (kind, advice) = match status.as_u16() {
        401 | 403 => (Kind::Denied, "pass its login with --header"),
        300..=399 => (
            Kind::Denied,
            "use the address that it redirects to, or pass its login with --header",
        ),
        500.. => (Kind::Unavailable, "try again later"),
        _ => (
            Kind::InvalidInput,
            "check that a duewheel admin is mounted there",
        ),
    };
    kind.failure(format_args!("{base} answered {status}: {advice}"))
}
