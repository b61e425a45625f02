//! AWS Lambda's Invoke API, which calls functions of any protocol. See `docs/lambda.md`.

mod admission;
mod errors;
mod replies;
mod request;
mod signature;

use agent::{Intent, budget::read_whole, lambda};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, Request, StatusCode, header::CONTENT_TYPE, request::Parts};

use self::{
    errors::AwsError,
    request::{InvocationType, STREAMING, Wanted},
};
use super::{
    CALL_ID, Gateway, Peer,
    enqueue::{Pinned, enqueue},
    forwarding,
    functions::CallingFunction,
};
use crate::{
    catalog::Target,
    http_error::HttpError,
    invoker::Invocation,
    model::{CallKind, DEFAULT_APP, Id, Refusal},
};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const EXECUTED_VERSION: HeaderName = HeaderName::from_static("x-amz-executed-version");

/// Each of Lambda's routes begins with a date. All are answered here, in AWS's way.
pub fn handles(path: &str) -> bool {
    let is_date = |date: &[u8]| {
        let fits =
            |(byte, form): (&u8, &u8)| byte == form || *form == b'9' && byte.is_ascii_digit();
        date.iter().zip(b"/2099-99-99/").all(fits)
    };
    path.as_bytes().get(..12).is_some_and(is_date)
}

/// A call that another node took and never answered may have run, so it must not be sent again.
pub fn failure_at(path: &str) -> fn(HttpError) -> Response {
    fn answer<const STREAMS: bool>(error: HttpError) -> Response {
        with_request_id(match error.status {
            StatusCode::BAD_GATEWAY => replies::unanswered(&error.message, STREAMS),
            _ => AwsError::from(error).into_response(),
        })
    }
    match path.trim_end_matches('/').ends_with(STREAMING) {
        true => answer::<true>,
        false => answer::<false>,
    }
}

fn with_request_id(mut response: Response) -> Response {
    let headers = response.headers_mut();
    let id = headers.get(CALL_ID).cloned();
    let id = id.or_else(|| HeaderValue::from_bytes(&Id::generate().to_text()).ok());
    headers.extend(id.map(|id| (REQUEST_ID, id)));
    response
}

impl Gateway {
    /// `caller` is the function whose `FN_GATEWAY_URL` the request came to, if any.
    pub(super) async fn invoke_as_lambda(
        &self,
        request: Request<Body>,
        caller: Option<CallingFunction<'_>>,
        peer: Peer,
    ) -> Response {
        let answer = self.answer_as_lambda(request, caller.as_ref(), peer).await;
        with_request_id(answer.into_response())
    }

    pub(super) fn other_node_for_lambda(&self, head: &Parts) -> Option<Id> {
        let wanted = Wanted::of(head).ok();
        let wanted = wanted.filter(|it| it.invocation_type == InvocationType::RequestResponse)?;
        self.find_for_lambda(&wanted, None).ok()?.other_node()
    }

    async fn answer_as_lambda(
        &self,
        request: Request<Body>,
        caller: Option<&CallingFunction<'_>>,
        peer: Peer,
    ) -> Result<Response, AwsError> {
        let (mut head, body) = request.into_parts();
        let wanted = Wanted::of(&head)?;
        let target = self.find_for_lambda(&wanted, caller)?;
        let pending = match caller {
            Some(_) if wanted.log_tail && !self.guard.access.is_open() => {
                return Err(admission::no_tail());
            }
            Some(_) => None,
            None => admission::begin(&self.guard, &mut head, &target, wanted.log_tail)?,
        };
        let (body, charge) = read_whole(body, lambda::MAX_PAYLOAD_BYTES).await?;
        if let Some(pending) = pending {
            pending.finish(&mut head, &body)?;
        }
        signature::remove(&mut head.headers);
        let event = lambda::checked_event(charge.attach(body))?;
        lambda::check_client_context(&head.headers)?;
        let kind = match wanted.invocation_type {
            InvocationType::DryRun => return Ok(StatusCode::NO_CONTENT.into_response()),
            InvocationType::RequestResponse => CallKind::Sync,
            InvocationType::Event => CallKind::Async,
        };
        prepare(&mut head, peer);
        if let Some(caller) = caller {
            caller.chain(&mut head, kind)?;
        }
        if wanted.revision.is_some() {
            head.extensions.insert(Pinned);
        }
        let revision = target.revision;
        let invocation = Invocation {
            id: Id::generate(),
            target,
            trigger_id: None,
            kind,
            intent: Intent::Invoke,
            request: Request::from_parts(head, Body::from(event)),
            deferrable: false,
            on_placed: None,
        };
        if kind == CallKind::Async {
            return self.enqueue_event(invocation).await;
        }
        let mut response = replies::call(&self.invoker, invocation, &wanted).await?;
        (response.headers_mut()).insert(EXECUTED_VERSION, revision.into());
        Ok(response)
    }

    fn find_for_lambda(
        &self,
        wanted: &Wanted,
        caller: Option<&CallingFunction>,
    ) -> Result<std::sync::Arc<Target>, AwsError> {
        let (name, revision) = (&*wanted.name, wanted.revision);
        let found = match (name.split_once('.'), caller) {
            (Some((app, name)), _) => self.catalog.resolve_name(app, name, revision),
            (None, Some(caller)) => self.catalog.resolve_in_app(caller.app_id(), name, revision),
            (None, None) => self.catalog.resolve_name(DEFAULT_APP, name, revision),
        };
        let is_in_reach = |it: &Target| caller.is_none_or(|own| own.app_id() == it.app_id);
        let version = revision.map(|it| format!(":{it}")).unwrap_or_default();
        match found {
            Ok(target) if is_in_reach(&target) => Ok(target),
            Ok(_) | Err(Refusal::NotFound(_)) => Err(AwsError::not_found(format!(
                "Function not found: {name:.255}{version}. A name is APP.FN, or FN in {}",
                caller.map_or(
                    "the app `default`",
                    |_| "the caller's app, which is all that it reaches"
                ),
            ))),
            Err(other) => Err(HttpError::from(other).into()),
        }
    }

    async fn enqueue_event(&self, mut invocation: Invocation<Body>) -> Result<Response, AwsError> {
        let headers = invocation.request.headers_mut();
        // AWS's clients send the same one with each of their attempts.
        if let Some(id) = headers.get("amz-sdk-invocation-id").cloned() {
            headers.entry("idempotency-key").or_insert(id);
        }
        let id = enqueue(&self.queue, invocation)
            .await?
            .headers_mut()
            .remove(CALL_ID);
        Ok((StatusCode::ACCEPTED, id.map(|id| [(CALL_ID, id)]), ()).into_response())
    }
}

/// Makes the request what `/invoke` would have got.
fn prepare(head: &mut Parts, peer: Peer) {
    forwarding::prepare_invoke(&mut head.headers, peer);
    head.headers.insert(CONTENT_TYPE, JSON);
    head.uri = Default::default();
}
