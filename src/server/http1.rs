//! HTTP/1 on one connection, and the WebSocket that it may become.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use agent::{CallingContainer, budget::OverBudget};
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::{
    activity::Activity,
    bodies::{ClientBody, ResponseBody},
    meter::{Metered, header_bytes},
    routes::Routes,
    tunnel::pump,
};
use crate::{
    gateway::{Peer, Tunnel},
    settings::Http,
};

/// Hyper's own default.
const BUFFER_BYTES: usize = 408 << 10;

#[derive(Clone)]
pub struct Http1 {
    /// The container whose `FN_GATEWAY_URL` this serves, in place of the server's routes.
    pub container: Option<Arc<CallingContainer>>,
    pub refuses_keep_alive: Arc<AtomicBool>,
    builder: http1::Builder,
    routes: Arc<Routes>,
}

/// Where a reply of 101 leaves its tunnel until hyper has let go of the connection.
type Switched = Mutex<Option<Box<Tunnel>>>;

impl Http1 {
    pub fn new(settings: &Http, routes: Arc<Routes>) -> Self {
        let mut builder = http1::Builder::new();
        builder
            .title_case_headers(true)
            .header_read_timeout(None)
            .max_header_size(settings.max_header_bytes())
            .max_buf_size(settings.max_header_bytes().max(BUFFER_BYTES));
        Self {
            container: None,
            refuses_keep_alive: Arc::default(),
            builder,
            routes,
        }
    }

    pub async fn serve(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        activity: &Arc<Activity>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        let switched = Switched::default();
        let service = service_fn(|request| self.respond(request, peer, activity, &switched));
        let (outcome, early) = {
            let metered = TokioIo::new(Metered {
                stream: &mut stream,
                meter: &activity.meter,
            });
            let mut connection = self.builder.serve_connection(metered, service);
            let outcome = tokio::select! {
                biased;
                outcome = &mut connection => outcome,
                () = closing.cancelled() => {
                    std::pin::Pin::new(&mut connection).graceful_shutdown();
                    (&mut connection).await
                }
            };
            let has_switched = switched.lock().is_some();
            (
                outcome,
                has_switched.then(|| connection.into_parts().read_buf),
            )
        };
        if activity.meter.was_refused() && activity.is_reading_head() {
            activity.meter.note_closed();
            stream
                .write_all(unavailable_reply(&OverBudget.to_string()).as_bytes())
                .await?;
            stream.shutdown().await?;
        }
        outcome.map_err(|error| match error.is_parse() {
            true => io::Error::new(io::ErrorKind::InvalidData, error),
            false => io::Error::other(error),
        })?;
        let Some((mut tunnel, early)) = switched.into_inner().zip(early) else {
            return Ok(());
        };
        let in_flight = activity.in_flight();
        // The client may well be sending when the function closes.
        in_flight.abandon_body();
        let pumping = Box::pin(pump(stream, &early, &mut tunnel.stream));
        // A WebSocket has no last request to wait for.
        closing.run_until_cancelled(pumping).await.unwrap_or(Ok(()))
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        peer: Peer,
        activity: &Arc<Activity>,
        switched: &Switched,
    ) -> Result<Response<ResponseBody>, Infallible> {
        activity.meter.note_handed_over();
        let in_flight = activity.in_flight();
        let request = ClientBody::wrap(request, self.routes.limits, activity.in_flight());
        let mut response = match &self.container {
            None => self.routes.respond(request, peer).await,
            Some(from) => Box::pin(self.routes.respond_to(from, request, peer)).await,
        };
        let holds_much = activity
            .meter
            .note_reply_head(header_bytes(response.headers()));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *switched.lock() = Tunnel::take_from(&mut response).map(Box::new);
        } else if holds_much || activity.body_abandoned() || self.refuses_keep_alive.load(Relaxed) {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
        }
        Ok(response.map(|body| ResponseBody { body, in_flight }))
    }
}

/// Written by hand, since hyper answers only a request whose head it has read.
pub fn unavailable_reply(message: &str) -> String {
    let body = serde_json::json!({ "message": message }).to_string() + "\n";
    format!(
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json; charset=utf-8\r\n\
         Retry-After: 15\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
