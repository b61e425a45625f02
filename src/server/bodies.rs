//! The bodies of requests and replies, as the listener wraps them.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use agent::budget::OverBudget;
use axum::{BoxError, body::Body as AnyBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::activity::{InFlight, wait_for_client};
use crate::{error::Error, http_error::HttpError};

/// An unwanted body up to this size is read and thrown away, so that its connection stays usable.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;
/// The agent keeps a body of known length up to this while its call waits, so the connection is
/// charged for all of it. Whoever keeps a longer one has a charge of their own.
pub const MAX_KEPT_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub max_bytes: u64,
    pub stall: Duration,
}

/// The bounds on a body as hyper delivers it, under one name.
pub trait Source: Body<Data = Bytes, Error = hyper::Error> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error = hyper::Error> + Send + Unpin + 'static> Source for B {}

/// A request's body, which fails with an [`HttpError`] when it is too large or stalls.
pub struct ClientBody<B: Source> {
    /// Gone once the body has ended.
    source: Option<(B, InFlight)>,
    limits: BodyLimits,
    received: u64,
    is_kept: bool,
    /// The client sends nothing until it is asked to, or has stopped sending.
    withheld: bool,
    /// Set only while waiting, which a small body never does.
    stall: Option<BoxFuture<'static, ()>>,
}

impl<B: Source> ClientBody<B> {
    pub fn wrap(request: Request<B>, limits: BodyLimits, in_flight: InFlight) -> Request<AnyBody> {
        let withheld = request.headers().contains_key(header::EXPECT);
        request.map(|body| {
            let length = body.size_hint().exact();
            AnyBody::new(Self {
                is_kept: length.is_some_and(|length| length <= MAX_KEPT_BYTES),
                source: Some((body, in_flight)),
                limits,
                received: 0,
                withheld,
                stall: None,
            })
        })
    }

    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<HttpError> {
        let limit = self.limits.stall;
        let stall = self
            .stall
            .get_or_insert_with(|| Box::pin(wait_for_client(limit)));
        ready!(stall.as_mut().poll(cx));
        self.withheld = true;
        let message = format!("Request body made no progress for {limit:?}");
        Poll::Ready(HttpError::new(StatusCode::REQUEST_TIMEOUT, message))
    }

    fn count(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, BoxError> {
        self.received += frame.data_ref().map_or(0, Bytes::len) as u64;
        let max = self.limits.max_bytes;
        if self.received > max {
            let message =
                format!("Request body too large for this server, max {max} (FN_MAX_REQUEST_SIZE)");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message).into());
        }
        Ok(frame)
    }
}

impl<B: Source> Body for ClientBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        let Some((body, in_flight)) = &mut this.source else {
            return Poll::Ready(None);
        };
        let Poll::Ready(next) = Pin::new(body).poll_frame(cx) else {
            return self.poll_stalled(cx).map(|error| Some(Err(error.into())));
        };
        this.stall = None;
        if !this.is_kept {
            in_flight.meter().note_handed_over();
        }
        Poll::Ready(match next {
            Some(Ok(frame)) => Some(self.count(frame)),
            // Only then is it certain, as a 503 promises, that no function has begun.
            Some(Err(_)) if this.is_kept && in_flight.meter().was_refused() => {
                this.withheld = true;
                Some(Err(HttpError::from(Error::from(OverBudget)).into()))
            }
            Some(Err(error)) => {
                let message = format!("Request body is incomplete or malformed: {error}");
                Some(Err(HttpError::bad_request(message).into()))
            }
            None => {
                self.source = None;
                None
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        let source = self.source.as_ref();
        source.is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let source = self.source.as_ref();
        source.map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

impl<B: Source> Drop for ClientBody<B> {
    fn drop(&mut self) {
        let unfinished = self.source.take().filter(|(body, _)| !body.is_end_stream());
        let Some((mut body, in_flight)) = unfinished else {
            return;
        };
        let left = body.size_hint().exact();
        if self.withheld || left.is_none_or(|left| left > MAX_DISCARDED_BYTES) {
            return in_flight.abandon_body();
        }
        tokio::spawn(timeout(self.limits.stall, async move {
            while let Some(Ok(_)) = body.frame().await {
                in_flight.meter().note_handed_over();
            }
        }));
    }
}

/// A reply's body, which is taken no faster than the client reads it.
pub struct ResponseBody {
    pub body: AnyBody,
    pub in_flight: InFlight,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        ready!(self.in_flight.meter().poll_wants_frame(cx));
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let data = next
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref());
        let is_last = self.body.is_end_stream();
        (self.in_flight.meter()).note_reply_frame(data.map_or(0, Bytes::len), is_last);
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
