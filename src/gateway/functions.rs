//! `FN_GATEWAY_URL`: a function calls another of its app, as `/SECRET/NAME/PATH` or through
//! Lambda's Invoke API. Nothing else is served there.

use agent::{CALLER_DEPTH, CallingContainer, Parent};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Request, StatusCode, Uri, header::CONNECTION, request::Parts};

use super::{
    Accepted, Gateway, Peer, enqueue::Pinned, forwarding, invoke_type, keys::INVOKE_KEY, lambda,
    path, upgrade,
};
use crate::{
    http_error::HttpError,
    invoker::{
        Invocation,
        headers::{self, CALLER_CALL_ID, CALLER_FN_ID, CALLER_NAME},
    },
    model::{CallKind, Id},
};

const USAGE: &str = "Send the request to $FN_GATEWAY_URL/NAME, where NAME is a function of this \
                     app. Keep the whole of that variable, its path included";

/// The function that a request comes from.
pub struct CallingFunction<'a> {
    container: &'a CallingContainer,
    parent: Parent,
    max_depth: u32,
}

impl Gateway {
    pub async fn handle_from(
        &self,
        container: &CallingContainer,
        request: Request<Body>,
        peer: Peer,
    ) -> Response {
        let mut response = match self.identify(container, request) {
            Ok((caller, request)) if lambda::handles(request.uri().path()) => {
                Box::pin(self.invoke_as_lambda(request, Some(caller), peer)).await
            }
            Ok((caller, request)) => self.answer(self.accept_from(&caller, request, peer)).await,
            Err(refusal) => refusal.into_response(),
        };
        // A frozen client would not see an idle connection close, and would lose its next request.
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// Takes the secret off the request's path.
    fn identify<'a>(
        &self,
        container: &'a CallingContainer,
        mut request: Request<Body>,
    ) -> Result<(CallingFunction<'a>, Request<Body>), HttpError> {
        let uri = std::mem::take(request.uri_mut());
        let (secret, rest) = first_segment(uri.path());
        let parent = container.parent(secret, request.headers_mut());
        let parent = parent.ok_or(HttpError::new(StatusCode::FORBIDDEN, USAGE))?;
        *request.uri_mut() = target_of(rest, uri.query())?;
        let max_depth = self.max_depth;
        Ok((
            CallingFunction {
                container,
                parent,
                max_depth,
            },
            request,
        ))
    }

    fn accept_from(
        &self,
        caller: &CallingFunction,
        request: Request<Body>,
        peer: Peer,
    ) -> Result<Accepted, HttpError> {
        let (mut head, body) = request.into_parts();
        let uri = std::mem::take(&mut head.uri);
        let (name, rest) = first_segment(uri.path());
        let (name, revision) = path::function(name).ok_or(HttpError::not_found(USAGE))?;
        let target = self
            .catalog
            .resolve_in_app(caller.app_id(), &name, revision);
        let target = target.map_err(|refusal| refusal.about(&format!("{name:.255}")))?;
        let kind = invoke_type(&head.headers)?;
        let mut tunnel_charge = None;
        if kind == CallKind::Sync {
            tunnel_charge = upgrade::accept(&mut head, &body)?;
        }
        if revision == Some(target.revision) {
            head.extensions.insert(Pinned);
        }
        head.uri = target_of(rest, uri.query())?;
        let intent = forwarding::prepare_trigger(&mut head.headers, &[], 0, peer);
        caller.chain(&mut head, kind)?;
        let invocation = Invocation {
            id: Id::generate(),
            target,
            trigger_id: None,
            kind,
            intent,
            request: Request::from_parts(head, body),
            deferrable: false,
            on_placed: None,
        };
        Ok(Accepted::Call(invocation, tunnel_charge))
    }
}

impl CallingFunction<'_> {
    pub fn app_id(&self) -> Id {
        Id::referred_to(&self.container.tenant)
    }

    /// Makes a screened request the next call in this function's chain. The record is made from the
    /// headers too, so they last as long as an async call's request.
    pub fn chain(&self, head: &mut Parts, kind: CallKind) -> Result<(), HttpError> {
        let Self {
            container,
            parent,
            max_depth,
        } = self;
        if parent.depth >= *max_depth {
            let message = format!(
                "A chain of calls between functions may be {max_depth} deep (FN_MAX_CALL_DEPTH)"
            );
            return Err(HttpError::new(StatusCode::LOOP_DETECTED, message));
        }
        (head.extensions).insert(container.nested(parent, kind == CallKind::Sync));
        let (all, name) = (
            &mut head.headers,
            container.function_name.rsplit('/').next(),
        );
        all.remove(INVOKE_KEY);
        headers::set(all, CALLER_NAME, name.unwrap_or_default());
        headers::set(all, CALLER_FN_ID.as_str(), &container.function_id);
        all.insert(CALLER_DEPTH, (parent.depth + 1).into());
        if let Some(id) = &parent.call_id {
            headers::set(all, CALLER_CALL_ID, id);
        }
        Ok(())
    }
}

/// Without its slash, and the rest with its own.
fn first_segment(path: &str) -> (&str, &str) {
    let path = path.strip_prefix('/').unwrap_or_default();
    path.split_at(path.find('/').unwrap_or(path.len()))
}

fn target_of(path: &str, query: Option<&str>) -> Result<Uri, HttpError> {
    let path = if path.is_empty() { "/" } else { path };
    let target = query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    (target.parse()).map_err(|_| HttpError::bad_request("Invalid request target"))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_callee_gets_just_what_follows_its_name() {
        let words = ["/", "/", "a", "?", "%2F", "@1", ":", "*", ".."];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let tail: String = (0..random.random_range(0..6))
                .map(|_| words[random.random_range(0..words.len())])
                .collect();
            let uri: Uri = format!("/secret/name/{tail}").parse().unwrap();
            let (secret, rest) = first_segment(uri.path());
            let (name, rest) = first_segment(rest);
            assert_eq!((secret, name), ("secret", "name"));
            let target = target_of(rest, uri.query()).unwrap();
            assert_eq!(target.to_string(), format!("/{tail}"));
            assert_eq!(target.authority(), None);
        }
        assert_eq!(target_of("", Some("a")).unwrap(), "/?a");
    }
}
