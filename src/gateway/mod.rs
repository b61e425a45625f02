//! `/invoke` and `/t`: HTTP in, HTTP out. Every call takes this path, so it bypasses the router.

mod enqueue;
mod invoke_key;
mod path;
mod proxy;
mod reply;
mod trigger;

use std::net::SocketAddr;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, request::Parts};

use self::path::Path;
pub use self::proxy::TrustedProxies;
use crate::{
    catalog::Catalog,
    events::{Events, Queue},
    http_error::HttpError,
    invoker::{Invocation, Invoker},
    model::{CallKind, Id},
};

const CALL_ID: HeaderName = HeaderName::from_static("fn-call-id");
const INVOKE_TYPE: HeaderName = HeaderName::from_static("fn-invoke-type");

#[derive(Clone)]
pub struct Gateway {
    catalog: Catalog,
    invoker: Invoker,
    queue: Queue,
}

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub tls: bool,
    /// Whether it is a proxy whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.
    pub trusted: bool,
}

impl Gateway {
    pub fn new(catalog: Catalog, invoker: Invoker, events: Events) -> Self {
        Self {
            catalog,
            invoker,
            queue: events.queue,
        }
    }

    pub fn handles(path: &str) -> bool {
        path.starts_with("/invoke/") || path.starts_with("/t/")
    }

    pub async fn handle(&self, request: Request<Body>, peer: Peer) -> Response {
        let (mut request, body) = request.into_parts();
        let invocation = match self.accept(&mut request, body, peer) {
            Ok(invocation) => invocation,
            Err(refusal) => return refusal.into_response(),
        };
        // A trigger prefixes this header, so only /invoke heeds it.
        let detached = match invocation.headers.get(INVOKE_TYPE) {
            Some(kind) if kind == "async" => {
                let stored = enqueue::enqueue(&self.queue, invocation, request.uri.path());
                return Box::pin(stored).await.into_response();
            }
            kind => kind.is_some_and(|kind| kind == "detached"),
        };
        let id = invocation.id;
        let mut response = self
            .answer(invocation, &request.method, detached)
            .await
            .into_response();
        if let Ok(id) = HeaderValue::try_from(id.to_string()) {
            response.headers_mut().insert(CALL_ID, id);
        }
        response
    }

    /// Everything that can refuse a request before it is a call, with an id and a record.
    fn accept(
        &self,
        request: &mut Parts,
        body: Body,
        peer: Peer,
    ) -> Result<Invocation<Body>, HttpError> {
        let (method, path) = (&request.method, request.uri.path());
        let unknown = || HttpError::not_found(format!("Path not found: {method} {path}"));
        let (target, route) = match Path::parse(path).ok_or_else(unknown)? {
            Path::Trigger { app, source } => {
                let route = self.catalog.resolve_http(&app, method, source)?;
                (route.target, Some((route.trigger_id, route.params)))
            }
            _ if method != Method::POST => {
                return Err(HttpError::method_not_allowed(method, path).allowing(&["POST"]));
            }
            Path::Id { id, revision } => (self.catalog.resolve_id(&id, revision)?, None),
            Path::Name {
                app,
                function,
                revision,
            } => (self.catalog.resolve_name(&app, &function, revision)?, None),
        };
        invoke_key::take(&mut request.headers, &target)?;
        self.invoker.admit()?;
        let headers: HeaderMap = match &route {
            Some((_, params)) => trigger::wrap_request(request, params, peer),
            None => std::mem::take(&mut request.headers),
        };
        Ok(Invocation {
            id: Id::generate(),
            target,
            trigger_id: route.map(|(id, _)| id),
            headers,
            body,
        })
    }

    async fn answer(
        &self,
        invocation: Invocation<Body>,
        method: &Method,
        detached: bool,
    ) -> Result<Response, HttpError> {
        if detached {
            Box::pin(self.invoker.detach(invocation)).await?;
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        let triggered = invocation.trigger_id.is_some();
        let reply = self.invoker.call(invocation, CallKind::Sync).await?;
        let (status, headers) = match triggered {
            true => trigger::unwrap_reply(&reply.headers),
            false => (Ok(StatusCode::OK), reply.headers),
        };
        reply::respond(method, status, headers, reply.body).await
    }
}
