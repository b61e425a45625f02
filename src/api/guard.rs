//! Holds each request to the table of routes in `crate::access`, before its handler runs, and
//! leaves its audit record.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use axum::{
    Extension, RequestExt,
    body::Body,
    extract::{FromRequestParts, MatchedPath, RawPathParams, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{StatusCode, request::Parts};
use http_body::{Frame, SizeHint};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::{Api, audit::Entry, calls};
use crate::{
    access::{Grant, Need, need_of},
    http_error::HttpError,
    model::{AuditOutcome, Id, Refusal},
};

impl<S: Sync> FromRequestParts<S> for Grant {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, HttpError> {
        let missing = || HttpError::new(StatusCode::UNAUTHORIZED, "Missing API token");
        parts.extensions.get().cloned().ok_or_else(missing)
    }
}

pub async fn guard(
    State(api): State<Api>,
    template: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let (method, template) = (request.method().as_str(), template.as_str());
    let Some((need, action)) = need_of(method, template) else {
        let message = format!("{method} {template} is not in the server's table of routes");
        return Err(HttpError::new(StatusCode::FORBIDDEN, message));
    };
    if need == Need::Public {
        return Ok(next.run(request).await);
    }
    let grant: Grant = request.extract_parts().await?;
    // A scrape is of this node, and must not wait for the database.
    if let Some(follower) = api
        .follower
        .as_ref()
        .filter(|_| template.starts_with("/v2/"))
    {
        follower.before_request().await;
    }
    let raw = request.extract_parts::<RawPathParams>().await;
    let parameters = raw.iter().flatten().map(|(k, v)| (k.into(), v.into()));
    let parameters: Vec<(String, String)> = parameters.collect();
    let entry = match action {
        "" => None,
        _ => Some(Entry::begin(&api, &grant, action, &parameters, &mut request).await),
    };
    let response = match admit(&api, &grant, need, parameters.first()).await {
        Ok(()) => serve(&grant, request, next).await,
        Err(refusal) => refusal,
    };
    if let Some(entry) = entry {
        let stated = response.extensions().get().copied();
        entry.end(&api, response.status(), stated).await;
    }
    Ok(response)
}

/// What belongs to another app is refused as if it did not exist.
async fn admit(
    api: &Api,
    grant: &Grant,
    need: Need,
    parameter: Option<&(String, String)>,
) -> Result<(), Response> {
    let (scopes, is_owned) = match need {
        Need::Public | Need::AnyToken => return Ok(()),
        Need::Checked(scopes) | Need::Server(scopes) => (scopes, false),
        Need::Owner(scopes) => (scopes, true),
    };
    let reply = |refusal| HttpError::from(refusal).into_response();
    grant.require(scopes).map_err(reply)?;
    if let Need::Server(_) = need {
        grant.require_every_app().map_err(reply)?;
    }
    if !(is_owned && grant.is_limited()) {
        return Ok(());
    }
    // Text that is not UTF-8 gives no parameter, and names no app.
    let (name, id) = parameter.map_or(("app_id", ""), |(name, id)| (name, id));
    let found = owner(api, name, Id::referred_to(id)).await;
    match found.map_err(IntoResponse::into_response)? {
        (Some(id), _) if scopes.iter().any(|&scope| grant.allows(scope, id)) => Ok(()),
        (Some(_), missing) => {
            Err((Extension(AuditOutcome::Denied), reply(missing)).into_response())
        }
        (None, missing) => Err(reply(missing)),
    }
}

/// The app that has what a path's parameter names, and the refusal for when there is no such thing.
async fn owner(api: &Api, parameter: &str, id: Id) -> Result<(Option<Id>, Refusal), HttpError> {
    let catalog = &api.catalog;
    Ok(match parameter {
        "app_id" => (Some(id), Refusal::NO_APP),
        "fn_id" => (Some(catalog.function(id)?.app_id), Refusal::NO_FUNCTION),
        "trigger_id" => (Some(catalog.trigger(id)?.app_id), Refusal::NO_TRIGGER),
        "call_id" => (
            calls::app_of(api, id).await?,
            Refusal::NotFound("Call not found".into()),
        ),
        other => return Err(HttpError::internal(format!("{other:?} has no owner"))),
    })
}

/// Revoking a token also ends the uploads and the streamed replies that it has begun.
async fn serve(grant: &Grant, request: Request, next: Next) -> Response {
    let revocable = |body| match grant.revocation() {
        Some(revoked) => Body::new(UntilRevoked(body, Box::pin(revoked))),
        None => body,
    };
    let response = next.run(request.map(revocable)).await;
    match http_body::Body::size_hint(response.body()).exact() {
        Some(_) => response,
        None => response.map(revocable),
    }
}

struct UntilRevoked(Body, Pin<Box<WaitForCancellationFutureOwned>>);

impl http_body::Body for UntilRevoked {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.1.as_mut().poll(cx).is_ready() {
            let cause = HttpError::new(StatusCode::UNAUTHORIZED, "The API token was revoked");
            return Poll::Ready(Some(Err(axum::Error::new(cause))));
        }
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
