//! Reading a request's body, and making a response.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use futures_core::Stream;
use futures_core::future::BoxFuture;
use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use serde::Serialize;

use super::failure::{Failure, Kind};

/// Room for the largest payload that `add` takes, with its headers.
const MAX_REQUEST_BYTES: usize = 2 << 20;

/// The body of an [`Admin`](super::Admin)'s response.
pub struct Body(BoxBody<Bytes, io::Error>);

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// A request's body, which is read only if this is awaited.
pub(super) type Content = BoxFuture<'static, Result<Bytes, Failure>>;

pub(super) fn read<B>(body: B) -> Content
where
    B: http_body::Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    Box::pin(async {
        match Limited::new(body, MAX_REQUEST_BYTES).collect().await {
            Ok(whole) => Ok(whole.to_bytes()),
            Err(error) => Err(Kind::InvalidInput.failure(format_args!(
                "cannot read the request, which may be up to {MAX_REQUEST_BYTES} bytes: {error}"
            ))),
        }
    })
}

fn response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn whole(content_type: &'static str, content: impl Into<Bytes>) -> Response<Body> {
    let body = Full::new(content.into()).map_err(|never| match never {});
    response(content_type, Body(body.boxed()))
}

/// For what is too large to hold whole. A failure breaks the response off.
pub(super) fn streamed(
    content_type: &'static str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + Sync + 'static,
) -> Response<Body> {
    response(
        content_type,
        Body(StreamBody::new(chunks.map_ok(Frame::data)).boxed()),
    )
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value)
        .expect("the API's own types always encode")
        .into()
}

pub(super) fn json(content: Bytes) -> Response<Body> {
    whole("application/json", content)
}
