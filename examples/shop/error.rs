//! Why a request fails, and the status that says so.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("no order has this id")]
    Unknown,
    #[error("{0}")]
    Conflict(&'static str),
    #[error("the order's deadline has passed")]
    TooLate,
    #[error("the database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the queue failed: {0}")]
    Queue(#[from] duewheel::tasks::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Unknown => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::TooLate => StatusCode::GONE,
            Error::Database(_) | Error::Queue(_) => {
                tracing::warn!(error = %self, "a request failed");
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        (status, self.to_string()).into_response()
    }
}
