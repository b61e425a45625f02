//! The bodies of requests and replies, as the listener wraps them.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{BoxError, body::Body as AnyBody};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep, timeout};

use super::activity::Busy;
use crate::http_error::HttpError;

/// An unwanted body up to this size is read and thrown away, so that its connection stays usable.
const MAX_DISCARDED_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub max_bytes: u64,
    pub stall: Duration,
}

/// A request's body, which fails with an [`HttpError`] when it is too large or stalls.
pub struct Upload {
    /// Gone once the body has ended.
    source: Option<(Incoming, Busy)>,
    limits: BodyLimits,
    received: u64,
    /// The client sends nothing until it is asked to, or has stopped sending.
    withheld: bool,
    /// Set only while waiting, which a small body never does.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn wrap(request: Request<Incoming>, limits: BodyLimits, busy: Busy) -> Request<AnyBody> {
        let withheld = request.headers().contains_key(header::EXPECT);
        request.map(|body| {
            AnyBody::new(Self {
                source: Some((body, busy)),
                limits,
                received: 0,
                withheld,
                stall: None,
            })
        })
    }

    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<HttpError> {
        let limit = self.limits.stall;
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(limit)));
        ready!(stall.as_mut().poll(cx));
        self.withheld = true;
        let message = format!("Request body made no progress for {limit:?}");
        Poll::Ready(HttpError::new(StatusCode::REQUEST_TIMEOUT, message))
    }

    fn count(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, BoxError> {
        self.received += frame.data_ref().map_or(0, Bytes::len) as u64;
        let max = self.limits.max_bytes;
        if self.received > max {
            let message = format!("Request body too large for this server, max {max}");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message).into());
        }
        Ok(frame)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some((body, _)) = &mut self.source else {
            return Poll::Ready(None);
        };
        let Poll::Ready(next) = Pin::new(body).poll_frame(cx) else {
            return self.poll_stalled(cx).map(|error| Some(Err(error.into())));
        };
        self.stall = None;
        Poll::Ready(match next {
            Some(Ok(frame)) => Some(self.count(frame)),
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

impl Drop for Upload {
    fn drop(&mut self) {
        let unfinished = self.source.take().filter(|(body, _)| !body.is_end_stream());
        let Some((mut body, busy)) = unfinished else {
            return;
        };
        let left = body.size_hint().exact();
        if self.withheld || left.is_none_or(|left| left > MAX_DISCARDED_BYTES) {
            return busy.abandon_body();
        }
        tokio::spawn(timeout(self.limits.stall, async move {
            while let Some(Ok(_)) = body.frame().await {}
            drop(busy);
        }));
    }
}

/// A reply's body, which keeps its connection from counting as idle.
pub struct Reply {
    pub body: AnyBody,
    pub _busy: Busy,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
