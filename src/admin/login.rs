//! Decides whom the admin answers.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use subtle::ConstantTimeEq;

use super::body::Body;
use super::failure::Kind;
use crate::error::{Error, ErrorKind};

/// Nothing limits the rate of guesses, so a secret must be too long to guess.
const SHORTEST_SECRET: usize = 16;

/// What guards an [`Admin`](super::Admin): its page, its API and its backups.
#[derive(Clone)]
pub struct Login {
    secret: Option<Arc<str>>,
}

impl Login {
    /// Every request must carry `secret`. A browser asks for it as the password, with any user name.
    /// A program sends that basic login too, or `Authorization: Bearer SECRET`.
    ///
    /// Space around it, such as a file's last line break, is no part of it.
    ///
    /// # Errors
    ///
    /// [`Error::is_invalid_input`] unless it is at least 16 ASCII characters, with no spaces.
    pub fn password(secret: impl AsRef<str>) -> Result<Self, Error> {
        let secret = secret.as_ref().trim();
        if secret.len() < SHORTEST_SECRET || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ErrorKind::InvalidInput.error(format!(
                "the admin's secret must be at least {SHORTEST_SECRET} ASCII characters, with no \
                 spaces: `openssl rand -hex 16` makes one"
            )));
        }
        let secret = Some(secret.into());
        Ok(Self { secret })
    }

    /// Your service's own layer guards the admin, which answers every request that reaches it.
    #[must_use]
    pub fn external() -> Self {
        Self { secret: None }
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        self.secret.as_ref().is_none_or(|secret| {
            offered_secret(headers).is_some_and(|offered| offered.ct_eq(secret.as_bytes()).into())
        })
    }
}

/// A bearer token, or the password of a basic login under any user name.
fn offered_secret(headers: &HeaderMap) -> Option<Vec<u8>> {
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

/// Makes a browser ask for the password, and send it with the page's own requests.
pub(super) fn challenge() -> Response<Body> {
    let message =
        "this admin needs its password, as in http://admin:PASSWORD@HOST/ or as a bearer token";
    let mut response = Kind::Denied.failure(message).into_response();
    *response.status_mut() = StatusCode::UNAUTHORIZED;
    let basic = HeaderValue::from_static("Basic realm=\"duewheel\"");
    response.headers_mut().insert(WWW_AUTHENTICATE, basic);
    response
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.secret {
            Some(_) => "Login::password(..)",
            None => "Login::external()",
        })
    }
}
