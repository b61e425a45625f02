//! HTTP/2 on one connection. Each request has a task of its own, and is passed on as HTTP/1.1.

mod inbound;
mod outbound;

use std::{convert::Infallible, future::poll_fn, io, pin::pin, sync::Arc, time::Duration};

use agent::budget::{BUDGET, Charge};
use axum::{body::Body, response::IntoResponse};
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body::Body as _;
use hyper::{body::Incoming, server::conn::http2, service::Service};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::{
    inbound::{Counted, Inbound},
    outbound::ReplyStream,
};
use super::{
    activity::Activity,
    bodies::{ClientBody, MAX_KEPT_BYTES},
    meter::header_bytes,
    routes::Routes,
};
use crate::{error::Error, gateway::Peer, http_error::HttpError, settings::Http};

const MAX_STREAMS: u32 = 100;
/// How much of a request's body the client may send ahead of its reader.
const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's. With less, uploads that wait for a container could use it all up, and
/// stall the upload that has the container.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// With this much of a reply unsent, no more of it is taken from its source.
const MOST_UNSENT: usize = 64 << 10;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// As with HTTP/1.
const MAX_HEADERS: usize = 100;
/// The buffers for frames, and the tables that compress headers.
const CONNECTION_BYTES: usize = 48 << 10;
/// A request's task.
const STREAM_BYTES: usize = 8 << 10;
/// How long a connection with no request waits for its client to agree to close.
pub const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Http2 {
    builder: http2::Builder<TokioExecutor>,
    max_header_bytes: usize,
    routes: Arc<Routes>,
}

/// What the requests of one connection share.
struct Streams {
    routes: Arc<Routes>,
    peer: Peer,
    activity: Arc<Activity>,
    inbound: Inbound,
}

impl Http2 {
    pub fn new(settings: &Http, routes: Arc<Routes>) -> Self {
        let max_header_bytes = settings.max_header_bytes().min(MAX_HEADER_BYTES);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(MOST_UNSENT)
            .max_header_list_size(max_header_bytes as u32);
        Self {
            builder,
            max_header_bytes,
            routes,
        }
    }

    /// Dropping it resets every stream, which ends their tasks.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        activity: &Arc<Activity>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        activity.note_multiplexed();
        activity.meter.note_closed();
        // One request's headers at a time may be partly read.
        let charge = BUDGET.charge(CONNECTION_BYTES + self.max_header_bytes);
        let _charge = charge.map_err(io::Error::other)?;
        let inbound = Inbound::new();
        let stream = TokioIo::new(inbound.watch(stream));
        let streams = Streams {
            routes: self.routes.clone(),
            peer,
            activity: activity.clone(),
            inbound: inbound.clone(),
        };
        let mut connection = pin!(self.builder.serve_connection(stream, streams));
        let (mut told_to_close, mut is_closing) = (pin!(closing.cancelled()), false);
        let serving = poll_fn(|cx| {
            if !is_closing && told_to_close.as_mut().poll(cx).is_ready() {
                is_closing = true;
                connection.as_mut().graceful_shutdown();
            }
            let outcome = connection.as_mut().poll(cx);
            inbound.note_requests_begun();
            outcome
        });
        // A graceful close waits for an answer, which a client that has vanished never sends.
        let unanswered = async {
            closing.cancelled().await;
            sleep(GOODBYE).await;
            while !activity.is_quiet() {
                sleep(GOODBYE).await;
            }
        };
        tokio::select! {
            biased;
            outcome = serving => outcome.map_err(io::Error::other),
            () = unanswered => Ok(()),
        }
    }
}

impl Service<Request<Incoming>> for Streams {
    type Response = Response<ReplyStream>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (routes, peer) = (self.routes.clone(), self.peer);
        let in_flight = self.activity.in_flight();
        let request = request.map(|body| Counted::new(body, &self.inbound));
        let mut request = ClientBody::wrap(request, routes.limits, self.activity.in_flight());
        let is_head = request.method() == Method::HEAD;
        let admitted = admit(&mut request);
        async move {
            let (mut response, charge) = match admitted {
                Ok(charge) => (routes.respond(request, peer).await, charge),
                Err(refusal) => (refusal.into_response(), BUDGET.empty_charge()),
            };
            // Hyper does this only for HTTP/1.
            if is_head {
                *response.body_mut() = Body::empty();
            }
            Ok(response.map(|body| ReplyStream::new(body, in_flight, charge)))
        }
        .boxed()
    }
}

/// Charges for a request, and gives it the form that it would have had in HTTP/1.1.
fn admit(request: &mut Request<Body>) -> Result<Charge, HttpError> {
    *request.version_mut() = Version::HTTP_11;
    join_cookies(request.headers_mut());
    if request.headers().len() > MAX_HEADERS {
        let message = format!("A request may have at most {MAX_HEADERS} headers");
        return Err(HttpError::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            message,
        ));
    }
    let target = request.uri().path_and_query();
    let head = header_bytes(request.headers()) + target.map_or(0, |it| it.as_str().len());
    let in_use = request.body().size_hint().exact();
    let in_use = in_use.map_or(MAX_KEPT_BYTES, |length| length.min(MAX_KEPT_BYTES));
    // The head is copied once for the function.
    let charge = BUDGET.charge(STREAM_BYTES + 2 * head + in_use as usize);
    Ok(charge.map_err(Error::from)?)
}

/// HTTP/2 lets a client send each cookie in a header of its own, and HTTP/1.1 does not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(header::COOKIE).iter();
    let cookies: Vec<_> = cookies.map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::try_from(cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}
