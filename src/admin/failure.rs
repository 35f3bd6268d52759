//! Why a request failed, as the API reports it.

use std::fmt::Display;

use http::{Response, StatusCode};
use serde::Serialize;

use super::body::{self, Body};
use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    InvalidInput,
    Denied,
    NotFound,
    /// The task is there, but its state does not allow the change.
    WrongState,
    Incompatible,
    Unavailable,
    Other,
}

#[derive(Clone, Serialize)]
pub(super) struct Failure {
    pub kind: Kind,
    message: String,
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl Kind {
    pub fn failure(self, message: impl Display) -> Failure {
        let message = message.to_string();
        Failure {
            kind: self,
            message,
        }
    }
}

impl Failure {
    pub fn into_response(self) -> Response<Body> {
        let mut response = body::json(body::encode(&serde_json::json!({ "error": self })));
        *response.status_mut() = match self.kind {
            Kind::InvalidInput => StatusCode::BAD_REQUEST,
            Kind::Denied => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::WrongState | Kind::Incompatible => StatusCode::CONFLICT,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        response
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            error if error.is_invalid_input() => Kind::InvalidInput,
            error if error.is_unavailable() || error.is_closed() => Kind::Unavailable,
            error if error.is_denied() => Kind::Denied,
            error if error.is_incompatible() => Kind::Incompatible,
            _ => Kind::Other,
        };
        kind.failure(error)
    }
}
