//! The way of every request: CORS, the size limit, then the gateway or the door and the API.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use http::{HeaderValue, Request, StatusCode, header};
use http_body::Body as _;
use hyper::body::Incoming;
use tower::ServiceExt;

use super::{
    activity::Activity,
    bodies::{BodyLimits, Reply, Upload},
    cors::{self, Cors, Verdict},
    door::Door,
};
use crate::{
    gateway::{Gateway, Peer},
    http_error::HttpError,
};

pub struct Routes {
    pub gateway: Gateway,
    pub api: Router,
    pub door: Door,
    pub cors: Option<Cors>,
    pub limits: BodyLimits,
}

impl Routes {
    pub async fn respond(
        &self,
        request: Request<Incoming>,
        peer: Peer,
        activity: &Arc<Activity>,
    ) -> Result<http::Response<Reply>, Infallible> {
        let busy = activity.busy();
        let request = Upload::wrap(request, self.limits, activity.busy());
        let verdict = self.cors.as_ref().map(|cors| cors.judge(&request));
        let mut response = match verdict.unwrap_or(Verdict::Serve(None)) {
            Verdict::Answer(response) => {
                drop(request);
                response
            }
            Verdict::Serve(origin) => {
                let mut response = or_500(self.route(request, peer)).await;
                if let Some(origin) = origin {
                    cors::allow(origin, response.headers_mut());
                }
                response
            }
        };
        if activity.body_abandoned() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
        }
        Ok(response.map(|body| Reply { body, _busy: busy }))
    }

    async fn route(&self, request: Request<Body>, peer: Peer) -> Response {
        let (declared, max) = (request.body().size_hint().lower(), self.limits.max_bytes);
        if declared > max {
            let message =
                format!("Content-Length too large for this server, {declared} > max {max}");
            HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message).into_response()
        } else if Gateway::handles(request.uri().path()) {
            // Calls skip the router, whose matching and boxing they do not need.
            self.gateway.handle(request, peer).await
        } else {
            self.manage(request).await
        }
    }

    async fn manage(&self, mut request: Request<Body>) -> Response {
        match self.door.admit(&mut request) {
            Ok(()) => self.api.clone().oneshot(request).await.into_response(),
            Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {
                ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
            }
            Err(refusal) => refusal.into_response(),
        }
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
