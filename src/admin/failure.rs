//! Answers a request that failed.

use http::{Response, StatusCode};

use super::body::{self, Body};
use super::wire::Failed;
pub(super) use super::wire::{Failure, Kind};

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub(super) fn into_response(self) -> Response<Body> {
        let status = match self.kind {
            Kind::InvalidInput => StatusCode::BAD_REQUEST,
            Kind::Denied => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::WrongState | Kind::Incompatible => StatusCode::CONFLICT,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut response = body::json(body::encode(&Failed { error: self }));
        *response.status_mut() = status;
        response
    }
}
