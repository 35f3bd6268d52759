//! Why a request failed, as the API reports it.

use std::fmt::Display;

use http::{Response, StatusCode};
use serde::Serialize;

use super::body::{self, Body};
use crate::error::{Error, ErrorKind};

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
    pub message: String,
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
    /// Adds what else went wrong, which may be the cause.
    pub fn beside(mut self, others: &[Self]) -> Self {
        for other in others {
            self.message = format!("{}; {}", self.message, other.message);
        }
        self
    }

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
        let kind = match error.kind() {
            ErrorKind::InvalidInput => Kind::InvalidInput,
            ErrorKind::Unavailable | ErrorKind::Full | ErrorKind::Closed => Kind::Unavailable,
            ErrorKind::Denied => Kind::Denied,
            ErrorKind::Incompatible => Kind::Incompatible,
            _ => Kind::Other,
        };
        kind.failure(error)
    }
}
