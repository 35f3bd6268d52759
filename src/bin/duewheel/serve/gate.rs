//! Decides which requests reach the dashboard: by host name, and by token.

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::arguments::Serve;
use crate::failure::{Kind, Result};

/// Nothing limits the rate of guesses, so the token must be too long to guess.
const MIN_TOKEN_LENGTH: usize = 16;

pub struct Gate {
    /// The names to answer to besides loopback's own. `None` lets any name in.
    hosts: Option<Vec<String>>,
    token: Option<String>,
}

impl Gate {
    pub fn new(serve: &Serve) -> Result<Self> {
        let is_loopback = is_loopback(serve.listen.ip());
        let token = serve.token.as_deref().map(str::trim);
        let is_usable = |token: &str| {
            token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match token {
            None if !is_loopback => Err(Kind::InvalidInput.failure(format_args!(
                "{} is not a loopback address, so it needs a token: set DUEWHEEL_TOKEN or --token",
                serve.listen.ip()
            ))),
            Some(token) if !is_usable(token) => Err(Kind::InvalidInput.failure(format_args!(
                "the token must be at least {MIN_TOKEN_LENGTH} ASCII characters, with no spaces: \
                 `openssl rand -hex 16` makes one"
            ))),
            _ => Ok(Self {
                hosts: is_loopback.then(|| serve.allowed_hosts.clone()),
                token: token.map(str::to_owned),
            }),
        }
    }

    /// `None` if the request may pass.
    pub fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        if !self.allows_host(headers) {
            let message = "this server answers only to localhost, and to the names in --allow-host";
            return Some(refuse(StatusCode::FORBIDDEN, message));
        }
        if !self.allows_login(headers) {
            let message = "this server needs its token, as a password or a bearer token";
            let mut response = refuse(StatusCode::UNAUTHORIZED, message);
            // This makes a browser ask for the token, and send it with the page's own requests.
            let challenge = HeaderValue::from_static("Basic realm=\"duewheel\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            return Some(response);
        }
        None
    }

    /// Another site can point its own name at 127.0.0.1, and its pages could then read ours.
    fn allows_host(&self, headers: &HeaderMap) -> bool {
        let Some(hosts) = &self.hosts else {
            return true;
        };
        let header = headers.get(HOST).map(HeaderValue::as_bytes);
        let Some(Ok(authority)) = header.map(Authority::try_from) else {
            return false;
        };
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
            || hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    fn allows_login(&self, headers: &HeaderMap) -> bool {
        (self.token.as_ref()).is_none_or(|token| {
            offered_token(headers).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
        })
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// A bearer token, or the password of a basic login under any user name.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let login = BASE64_STANDARD.decode(value.trim()).ok()?;
            login.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// In the form of the API's own errors.
fn refuse(status: StatusCode, message: &str) -> Response {
    let body = json!({ "error": Kind::Denied.failure(message) }).to_string();
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}
