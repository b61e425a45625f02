//! A call's request, as it goes to the container.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};

use crate::{BoxError, CallError, RequestError};

/// A body of known length up to this is read before it is given a container, so that a slow client
/// does not hold one.
const SMALL_BODY: u64 = 64 << 10;

const CALL_ID: HeaderName = HeaderName::from_static("fn-call-id");
const DEADLINE: HeaderName = HeaderName::from_static("fn-deadline");

pub enum RequestBody {
    Whole(Bytes),
    Stream(UnsyncBoxBody<Bytes, BoxError>, BodyFailure),
}

/// Holds the error that a streamed body ended with, which hyper would otherwise take for its own.
#[derive(Clone, Default)]
pub struct BodyFailure(Arc<OnceLock<RequestError>>);

impl BodyFailure {
    pub fn get(&self) -> Option<CallError> {
        self.0.get().cloned().map(CallError::Request)
    }
}

impl RequestBody {
    pub fn whole(&self) -> Option<Bytes> {
        match self {
            Self::Whole(bytes) => Some(bytes.clone()),
            Self::Stream(..) => None,
        }
    }

    pub async fn read<B>(body: B) -> Result<Self, CallError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        if body
            .size_hint()
            .exact()
            .is_some_and(|length| length <= SMALL_BODY)
        {
            let whole = body
                .collect()
                .await
                .map_err(|error| RequestError(error.into().into()));
            return Ok(Self::Whole(whole.map_err(CallError::Request)?.to_bytes()));
        }
        Ok(Self::Stream(
            body.map_err(Into::into).boxed_unsync(),
            BodyFailure::default(),
        ))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, RequestError>>> {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(body, failure) => Pin::new(body)
                .poll_frame(context)
                .map_err(|error| failure.0.get_or_init(|| RequestError(error.into())).clone()),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(body, _) => body.size_hint(),
        }
    }
}

/// Sets the headers that are the agent's to set, for a call that is dispatched now.
pub fn stamp(headers: &mut HeaderMap, body: &RequestBody, id: &str, timeout: Duration) {
    remove_framing(headers);
    headers.remove(header::EXPECT);
    headers.insert(header::HOST, HeaderValue::from_static("localhost"));
    headers.extend(
        body.size_hint()
            .exact()
            .map(|length| (header::CONTENT_LENGTH, length.into())),
    );
    let deadline =
        jiff::Timestamp::try_from(SystemTime::now() + timeout).unwrap_or(jiff::Timestamp::MAX);
    for (name, value) in [
        (CALL_ID, id.to_owned()),
        (DEADLINE, format!("{deadline:.3}")),
    ] {
        if let Ok(value) = value.try_into() {
            headers.insert(name, value);
        }
    }
}

/// Removes the headers that belong to one connection rather than to the message.
pub fn remove_framing(headers: &mut HeaderMap) {
    // A scan of a few names is quicker than a lookup for each that might be there.
    while let Some(name) = headers.keys().find(|name| is_framing(name)).cloned() {
        headers.remove(name);
    }
}

fn is_framing(name: &HeaderName) -> bool {
    name == header::CONTENT_LENGTH || is_hop_by_hop(name.as_str())
}

/// Whether a lower-case header name is one that proxies do not pass on.
pub fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub fn build(headers: HeaderMap, body: RequestBody) -> Request<RequestBody> {
    let mut request = Request::new(body);
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static("/call");
    *request.headers_mut() = headers;
    request
}
