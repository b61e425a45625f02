//! `/invoke`, `/t`, host names and Lambda's Invoke API: HTTP in, HTTP out. Every call takes this
//! path, so it bypasses the router.

mod basic;
mod enqueue;
mod errors;
mod forwarding;
mod functions;
mod guard;
mod keys;
mod lambda;
mod nodes;
mod path;
mod proxy;
mod rate;
mod reply;
mod upgrade;

use std::{net::SocketAddr, sync::Arc};

use agent::{Passive, budget::Charge};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::future::Either;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, request::Parts};

use self::{enqueue::Pinned, path::Path};
pub use self::{guard::Guard, nodes::OtherNodes, proxy::TrustedProxies, upgrade::Tunnel};
use crate::{
    catalog::{Catalog, Mount, Route, RouteError},
    events::{AsyncCalls, Events},
    http_error::HttpError,
    invoker::{Invocation, InvokeError, Invoker, headers},
    model::{CallKind, Id, TriggerAuth},
};

const CALL_ID: HeaderName = HeaderName::from_static(headers::CALL_ID);
const INVOKE_TYPE: HeaderName = HeaderName::from_static("fn-invoke-type");

#[derive(Clone)]
pub struct Gateway {
    catalog: Catalog,
    invoker: Invoker,
    queue: AsyncCalls,
    guard: Arc<Guard>,
    /// Of a chain of calls between functions.
    max_depth: u32,
}

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub tls: bool,
    /// Whether it is a proxy whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.
    pub trusted: bool,
}

#[expect(clippy::large_enum_variant, reason = "nearly every request is a call")]
enum Accepted {
    /// With the charge for its tunnel, if it asks for a WebSocket.
    Call(Invocation<Body>, Option<Charge>),
    /// The server answers, so as not to wake the function.
    Resting,
    /// Only if its user's password is right, which can take time to find out.
    OnSignIn(Box<ToTrigger>),
}

/// A request whose trigger has been found.
struct ToTrigger {
    head: Parts,
    body: Body,
    route: Route,
    /// So much of the path comes before the trigger's source.
    prefix_bytes: usize,
    peer: Peer,
}

impl Gateway {
    pub fn new(
        catalog: Catalog,
        invoker: Invoker,
        events: Events,
        guard: Guard,
        max_depth: u32,
    ) -> Self {
        Self {
            catalog,
            invoker,
            queue: events.queue,
            guard: Arc::new(guard),
            max_depth,
        }
    }

    pub fn handles(path: &str) -> bool {
        path.starts_with("/invoke/") || path.starts_with("/t/") || lambda::handles(path)
    }

    /// The node that must run the call, unless this one can. Any node can queue one.
    pub fn other_node(&self, head: &Parts, host: Option<&str>) -> Option<Id> {
        let (catalog, path) = (&self.catalog, head.uri.path());
        let of_trigger = |mount: Mount, source: &str| {
            let route = catalog.resolve_http(mount, &head.method, source).ok();
            route.filter(|it| !it.is_async)?.target.other_node()
        };
        let target = match (host, Path::parse(path)) {
            (Some(host), _) => return of_trigger(Mount::Host(host), path),
            (_, Some(Path::Trigger { app, source })) => {
                return of_trigger(Mount::App(&app), source);
            }
            (_, None) => return self.other_node_for_lambda(head),
            _ if matches!(invoke_type(&head.headers), Ok(CallKind::Async)) => return None,
            (_, Some(Path::Id { id, revision })) => catalog.resolve_id(&id, revision),
            (
                _,
                Some(Path::Name {
                    app,
                    function,
                    revision,
                }),
            ) => catalog.resolve_name(&app, &function, revision),
        };
        target.ok()?.other_node()
    }

    /// How to tell the request's sender that it could not be passed on to another node.
    pub fn failure_of(request: &Request<Body>, host: Option<&str>) -> fn(HttpError) -> Response {
        match request.uri().path() {
            path if host.is_none() && lambda::handles(path) => lambda::failure_at(path),
            _ => HttpError::into_response,
        }
    }

    /// With a `host`, every path belongs to that name's triggers.
    pub fn handle(
        &self,
        request: Request<Body>,
        host: Option<&str>,
        peer: Peer,
    ) -> impl Future<Output = Response> {
        if host.is_none() && lambda::handles(request.uri().path()) {
            return Either::Left(Box::pin(self.invoke_as_lambda(request, None, peer)));
        }
        Either::Right(self.answer(self.accept(request, host, peer)))
    }

    async fn answer(&self, mut accepted: Result<Accepted, HttpError>) -> Response {
        let (invocation, tunnel_charge) = loop {
            match accepted {
                Ok(Accepted::Call(invocation, charge)) => break (invocation, charge),
                Ok(Accepted::Resting) => return reply::resting(),
                Ok(Accepted::OnSignIn(request)) => accepted = Box::pin(self.sign_in(request)).await,
                Err(refusal) => return refusal.into_response(),
            }
        };
        let id = invocation.id;
        let answer = match invocation.kind {
            CallKind::Sync => self.call(invocation, tunnel_charge).await,
            CallKind::Detached => {
                let running = Box::pin(self.invoker.detach(invocation)).await;
                running.map(|()| StatusCode::ACCEPTED.into_response())
            }
            CallKind::Async => {
                let stored = enqueue::enqueue(&self.queue, invocation);
                return Box::pin(stored).await.into_response();
            }
        };
        let has_record = !matches!(
            answer,
            Err(InvokeError::CannotRecord(_) | InvokeError::Elsewhere(_))
        );
        let mut response = answer.map_err(HttpError::from).into_response();
        if has_record && let Ok(id) = HeaderValue::from_bytes(&id.to_text()) {
            response.headers_mut().insert(CALL_ID, id);
        }
        response
    }

    /// Everything that can refuse a request before it is a call, with an id and a record.
    fn accept(
        &self,
        request: Request<Body>,
        host: Option<&str>,
        peer: Peer,
    ) -> Result<Accepted, HttpError> {
        let (mut head, body) = request.into_parts();
        let (method, path) = (&head.method, head.uri.path());
        let unknown = || HttpError::not_found(format!("Path not found: {method} {path}"));
        let to_trigger = |head, body, route, prefix_bytes| {
            self.admit(ToTrigger {
                head,
                body,
                route,
                prefix_bytes,
                peer,
            })
        };
        let named = match host {
            // `CONNECT` and `OPTIONS *` name no path.
            Some(_) if !path.starts_with('/') => return Err(unknown()),
            Some(host) => {
                let route = self.route(Mount::Host(host), &head, path)?;
                return to_trigger(head, body, route, 0);
            }
            None => Path::parse(path).ok_or_else(unknown)?,
        };
        let (target, revision) = match named {
            Path::Trigger { app, source } => {
                let route = self.route(Mount::App(&app), &head, source)?;
                let prefix_bytes = path.len() - source.len();
                return to_trigger(head, body, route, prefix_bytes);
            }
            _ if method != Method::POST => {
                return Err(HttpError::method_not_allowed(method, path).allowing(&["POST"]));
            }
            Path::Id { id, revision } => (self.catalog.resolve_id(&id, revision)?, revision),
            Path::Name {
                app,
                function,
                revision,
            } => (
                self.catalog.resolve_name(&app, &function, revision)?,
                revision,
            ),
        };
        self.guard.admit_to_invoke(&mut head.headers, &target)?;
        let kind = invoke_type(&head.headers)?;
        if kind == CallKind::Async && revision == Some(target.revision) {
            head.extensions.insert(Pinned);
        }
        let invocation = Invocation {
            id: Id::generate(),
            target,
            trigger_id: None,
            kind,
            intent: forwarding::prepare_invoke(&mut head.headers, peer),
            request: Request::from_parts(head, body),
            deferrable: false,
            on_placed: None,
        };
        Ok(Accepted::Call(invocation, None))
    }

    fn admit(&self, mut request: ToTrigger) -> Result<Accepted, HttpError> {
        let (headers, route) = (&mut request.head.headers, &request.route);
        self.guard.admit_to_trigger(headers, route, request.peer)?;
        match route.auth {
            Some(TriggerAuth::Basic) => Ok(Accepted::OnSignIn(Box::new(request))),
            _ => request.accept(None),
        }
    }

    async fn sign_in(&self, mut request: Box<ToTrigger>) -> Result<Accepted, HttpError> {
        let (headers, route) = (&mut request.head.headers, &request.route);
        let user = self.guard.sign_in(headers, route, request.peer).await?;
        request.accept(Some(user))
    }

    fn route(&self, mount: Mount, head: &Parts, source: &str) -> Result<Route, HttpError> {
        let route = self.catalog.resolve_http(mount, &head.method, source);
        route.map_err(|error| match error {
            RouteError::Refused(refusal) => refusal.into(),
            RouteError::MethodNotAllowed { allowed } => {
                let path = match mount {
                    Mount::App(app) => format!("/t/{app}{source}"),
                    Mount::Host(_) => source.to_owned(),
                };
                let allowed: Vec<_> = allowed.iter().map(String::as_str).collect();
                HttpError::method_not_allowed(&head.method, path).allowing(&allowed)
            }
        })
    }

    async fn call(
        &self,
        invocation: Invocation<Body>,
        tunnel_charge: Option<Charge>,
    ) -> Result<Response, InvokeError> {
        let is_head = invocation.request.method() == Method::HEAD;
        // At a host name, a browser's own guess can do the server no harm.
        let needs_type = !crate::invoker::headers::has_own_origin(&invocation.intent);
        let mut reply = self.invoker.call(invocation).await?;
        if let Some(charge) = tunnel_charge
            && let Some(stream) = reply.body_mut().take_tunnel()
        {
            return Ok(upgrade::respond(reply, stream, charge));
        }
        reply::respond(reply, is_head, needs_type).await
    }
}

impl ToTrigger {
    fn accept(self, user: Option<String>) -> Result<Accepted, HttpError> {
        let (mut head, body, route) = (self.head, self.body, self.route);
        let tunnel_charge = match route.is_async {
            true => None,
            false => upgrade::accept(&mut head, &body)?,
        };
        let only_reads = matches!(head.method, Method::GET | Method::HEAD);
        let mut kind = CallKind::Sync;
        if route.no_wake && only_reads && tunnel_charge.is_none() {
            if route.target.function.is_resting() {
                return Ok(Accepted::Resting);
            }
            head.extensions.insert(Passive);
        } else if route.is_async {
            kind = CallKind::Async;
        }
        let all = &mut head.headers;
        let intent = forwarding::prepare_trigger(all, &route.params, self.prefix_bytes, self.peer);
        if let Some(user) = user {
            headers::set(all, headers::TRIGGER_USER, user);
        }
        let invocation = Invocation {
            id: Id::generate(),
            target: route.target,
            trigger_id: Some(route.trigger_id),
            kind,
            intent,
            request: Request::from_parts(head, body),
            deferrable: false,
            on_placed: None,
        };
        Ok(Accepted::Call(invocation, tunnel_charge))
    }
}

/// A misspelt type is refused, since its caller would not get what it counts on.
fn invoke_type(headers: &HeaderMap) -> Result<CallKind, HttpError> {
    let mut given = headers.get_all(INVOKE_TYPE).iter();
    let Some(kind) = given.next() else {
        return Ok(CallKind::Sync);
    };
    match kind.as_bytes().to_ascii_lowercase().as_slice() {
        _ if given.any(|other| other != kind) => {
            Err(HttpError::bad_request("Fn-Invoke-Type is given twice"))
        }
        b"" | b"sync" => Ok(CallKind::Sync),
        b"detached" => Ok(CallKind::Detached),
        b"async" => Ok(CallKind::Async),
        _ => Err(HttpError::bad_request(format!(
            "Fn-Invoke-Type must be sync, detached or async, not {kind:?}"
        ))),
    }
}
