//! Carries requests to an admin over HTTP or HTTPS.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use url::{Position, Url};

use crate::arguments::Source;
use crate::failure::{Kind, Result};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Long work has no time limit, so only TCP's probes can tell that the server has gone.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Remote {
    /// It ends in `/`, and has no login, so it can be shown.
    pub base: String,
    headers: HeaderMap,
    timeout: Duration,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

impl Remote {
    pub fn new(source: &Source) -> Result<Self> {
        let url = Url::parse(source.url()?).map_err(|error| {
            Kind::InvalidInput.failure(format_args!("the admin's URL is malformed: {error}"))
        })?;
        let mut headers = HeaderMap::new();
        for line in &source.headers {
            let (name, value) = parse_header(line).ok_or_else(|| {
                Kind::InvalidInput.failure("--header takes 'NAME: VALUE', as one quoted argument")
            })?;
            headers.append(name, value);
        }
        if let Some(login) = basic_login(&url) {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        let agent = HeaderValue::from_static(concat!("duewheel/", env!("CARGO_PKG_VERSION")));
        headers.entry(USER_AGENT).or_insert(agent);
        // An address copied from the dashboard has a query or a fragment, which the API does not need.
        let place = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        Ok(Self {
            base: format!("{}://{place}/", url.scheme()),
            headers,
            timeout: Duration::from_millis(source.timeout),
            client: Client::builder(TokioExecutor::new()).build(connector(&url)?),
        })
    }

    pub async fn send(&self, mut request: Request<Body>, is_long: bool) -> Result<Response<Body>> {
        request.headers_mut().extend(self.headers.clone());
        // A service whose threads are all blocked still accepts connections.
        let limit = if is_long { Duration::MAX } else { self.timeout };
        let Ok(answer) = tokio::time::timeout(limit, self.client.request(request)).await else {
            return Err(Kind::Unavailable.failure(format_args!(
                "no answer from the admin at {} within {limit:?}",
                self.base
            )));
        };
        match answer {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) => Err(Kind::Unavailable.failure(format_args!(
                "no answer from the admin at {}: {}",
                self.base,
                root_cause(&error)
            ))),
        }
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let value = Some(value.trim()).filter(|value| !value.is_empty())?;
    Some((name.trim().parse().ok()?, value.parse().ok()?))
}

fn basic_login(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
    format!("Basic {encoded}").parse().ok()
}

#[allow(deprecated, reason = "aws-lc would add minutes to every build")]
fn connector(url: &Url) -> Result<HttpsConnector<HttpConnector>> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = (ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions())
        .expect("ring supports the default versions");
    let tls = match url.scheme() {
        "https" => tls.with_native_roots().map_err(|error| {
            Kind::Other.failure(format_args!(
                "cannot load the trusted certificates: {error}"
            ))
        })?,
        // Plain HTTP must work in a container that has no certificates.
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_LIMIT));
    tcp.set_keepalive(Some(PROBE_INTERVAL));
    tcp.set_keepalive_interval(Some(PROBE_INTERVAL));
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp))
}

/// hyper's outer errors say only which step failed.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
