//! The way of every request. A trigger's host name leads straight to the gateway. Any other leads
//! through CORS to the gateway, or to the token check and the API.

use std::{panic::AssertUnwindSafe, sync::Arc};

use agent::CallingContainer;
use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use http::{HeaderName, Request, StatusCode, header};
use http_body::Body as _;
use tower::ServiceExt;

use super::{
    auth::Auth,
    bodies::BodyLimits,
    cors::{self, Cors, CorsAction},
    hosts::{self, Hosts},
    redirect::Redirect,
};
use crate::{
    api::{BodyCharge, ClientAddress},
    catalog::Catalog,
    follower::Follower,
    gateway::{Gateway, OtherNodes, Peer, TrustedProxies},
    http_error::{HttpError, NotRun},
    model::Id,
};

/// From a balancer that sends a call elsewhere when it sees a 503.
const ESCAPE_503: HeaderName = HeaderName::from_static("fn-escape-503");
const ESCAPED_STATUS: HeaderName = HeaderName::from_static("fn-escaped-status");

pub struct Routes {
    pub gateway: Gateway,
    pub api: Router,
    pub catalog: Catalog,
    pub other_nodes: Option<Arc<OtherNodes>>,
    pub follower: Option<Arc<Follower>>,
    pub auth: Auth,
    pub proxies: TrustedProxies,
    pub cors: Option<Cors>,
    pub limits: BodyLimits,
    pub hosts: Hosts,
    /// With TLS on, what a request without it gets.
    pub redirect: Option<Redirect>,
}

impl Routes {
    pub async fn respond(&self, mut request: Request<Body>, peer: Peer) -> Response {
        let first_peer = (self.other_nodes.as_ref()).and_then(|it| it.first_peer(&mut request));
        let peer = first_peer.unwrap_or(peer);
        if let Err(refusal) = hosts::settle(&mut request) {
            return refusal.into_response();
        }
        if let Some(redirect) = self.redirect.as_ref().filter(|_| !peer.tls) {
            return redirect.respond(&request).into_response();
        }
        let host = self.hosts.of_trigger(request.headers());
        // On its own host, an app decides which origins may call it.
        let cors = self.cors.as_ref().filter(|_| host.is_none());
        let origin = match cors.map(|cors| cors.decide(&request)) {
            Some(CorsAction::Answer(response)) => return response,
            Some(CorsAction::Serve(origin)) => origin,
            None => None,
        };
        let mut elsewhere = None;
        if let Some(nodes) = self.other_nodes.as_ref().filter(|_| first_peer.is_none()) {
            if let Some(follower) = self.follower_for(&request, host.as_deref()) {
                Box::pin(follower.before_request()).await;
            }
            let node;
            (request, node) = self.other_node(request, host.as_deref());
            elsewhere = node.map(|node| (nodes, node));
        }
        let mut response = match elsewhere {
            None => or_500(self.route(request, host, peer)).await,
            Some((nodes, node)) => {
                let failed = Gateway::failure_of(&request, host.as_deref());
                match Box::pin(nodes.pass_on(node, request, peer)).await {
                    Ok(response) => return response,
                    Err(error) => failed(error),
                }
            }
        };
        if let Some(origin) = origin {
            cors::allow(origin, response.headers_mut());
        }
        response
    }

    /// A container reaches its app's functions, and nothing else.
    pub async fn respond_to(
        &self,
        container: &CallingContainer,
        request: Request<Body>,
        peer: Peer,
    ) -> Response {
        match self.check_length(&request) {
            Ok(()) => or_500(self.gateway.handle_from(container, request, peer)).await,
            Err(refusal) => refusal.into_response(),
        }
    }

    /// A request for a volume may follow its app's deploy through another node at once. Strangers must
    /// not be able to make this one ask the database.
    fn follower_for(&self, request: &Request<Body>, host: Option<&str>) -> Option<&Follower> {
        app_of_volume(request.uri().path()).filter(|_| host.is_none())?;
        self.auth.grant_for(request.headers()).ok()?;
        self.follower.as_deref()
    }

    /// The node that has the volumes which the request needs, unless that is this one.
    fn other_node(
        &self,
        request: Request<Body>,
        host: Option<&str>,
    ) -> (Request<Body>, Option<Id>) {
        let (head, body) = request.into_parts();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let node = if host.is_some() || Gateway::handles(path) {
            self.gateway.other_node(&head, host)
        } else {
            let mut query = url::form_urlencoded::parse(query.as_bytes());
            let is_abandoned = query.any(|(name, value)| name == "abandon" && value == "true");
            let app_id = app_of_volume(path).filter(|_| !is_abandoned);
            app_id.and_then(|id| self.catalog.other_node(id))
        };
        (Request::from_parts(head, body), node)
    }

    fn check_length(&self, request: &Request<Body>) -> Result<(), HttpError> {
        let (declared, max) = (request.body().size_hint().lower(), self.limits.max_bytes);
        if declared <= max {
            return Ok(());
        }
        let message = format!(
            "Content-Length too large for this server, {declared} > max {max} \
             (FN_MAX_REQUEST_SIZE)"
        );
        Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    }

    async fn route(
        &self,
        mut request: Request<Body>,
        host: Option<Arc<str>>,
        peer: Peer,
    ) -> Response {
        if let Err(refusal) = self.check_length(&request) {
            refusal.into_response()
        } else if host.is_some() || Gateway::handles(request.uri().path()) {
            // Calls skip the router, whose matching and boxing they do not need.
            let is_balanced = request.headers_mut().remove(ESCAPE_503).is_some();
            let mut response = self.gateway.handle(request, host.as_deref(), peer).await;
            if is_balanced {
                escape_503(&mut response);
            }
            response
        } else {
            let address = ClientAddress(self.proxies.client(peer, request.headers()));
            request.extensions_mut().insert(address);
            self.manage(request).await
        }
    }

    async fn manage(&self, mut request: Request<Body>) -> Response {
        match self.auth.authorize(&mut request) {
            Ok(()) => {
                let charge = BodyCharge::default();
                request.extensions_mut().insert(charge.clone());
                self.api.clone().oneshot(request).await.into_response()
            }
            Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {
                ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
            }
            Err(refusal) => refusal.into_response(),
        }
    }
}

fn app_of_volume(path: &str) -> Option<Id> {
    let (app_id, _) = path.strip_prefix("/v2/apps/")?.split_once("/volumes/")?;
    app_id.parse().ok()
}

/// Keeps a function's own 503 from passing for a refusal. The balancer puts the status back.
fn escape_503(response: &mut Response) {
    let status = response.status();
    if status == StatusCode::SERVICE_UNAVAILABLE && response.extensions().get::<NotRun>().is_none()
    {
        *response.status_mut() = StatusCode::BAD_GATEWAY;
        let escaped = status.as_u16().into();
        response.headers_mut().insert(ESCAPED_STATUS, escaped);
    }
}

fn or_500(handler: impl Future<Output = Response>) -> impl Future<Output = Response> {
    AssertUnwindSafe(handler).catch_unwind().map(|outcome| {
        outcome.unwrap_or_else(|_| HttpError::internal("a handler panicked").into_response())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_500() {
        let response = or_500(async { panic!("on purpose") }).await;
        assert_eq!(response.status(), StatusCode::INTERNAL_SERVER_ERROR);
    }
}
