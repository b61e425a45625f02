//! An async call: the request is stored, and answered with 202.

use agent::{
    Intent,
    budget::{Charge, ReadError, read_whole},
};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use super::CALL_ID;
use crate::{
    error::Error,
    events::{AsyncCalls, Submission},
    http_error::{HttpError, JSON},
    invoker::Invocation,
    model::Payload,
};

const MAX_KEY_BYTES: usize = 255;

/// A request's extension: it named the revision.
#[derive(Clone, Copy)]
pub struct Pinned;

pub async fn enqueue(
    queue: &AsyncCalls,
    mut invocation: Invocation<Body>,
) -> Result<Response, HttpError> {
    invocation.pack();
    let (head, body) = invocation.request.into_parts();
    // Whoever may use an open trigger must not be able to use up other callers' keys.
    let idempotency_key = idempotency_key(&head.headers)?.map(|key| match invocation.trigger_id {
        Some(trigger) => format!("{trigger}/{key}"),
        None => key,
    });
    let (body, _charge) = read(body, queue.max_request_bytes()).await?;
    let submission = Submission {
        id: invocation.id,
        pinned: head.extensions.get::<Pinned>().is_some(),
        target: invocation.target,
        trigger_id: invocation.trigger_id,
        retries: None,
        idempotency_key,
        request: Payload {
            headers: head.headers,
            body,
        },
    };
    let id = queue.submit(submission).await?;
    // A web request may have come to a host name, where no such route is served.
    let is_direct = invocation.intent == Intent::Invoke;
    Ok((
        StatusCode::ACCEPTED,
        [(CALL_ID, id.to_string())],
        is_direct.then(|| [(header::LOCATION, format!("/v2/async/{id}"))]),
        [(header::CONTENT_TYPE, JSON)],
        format!("{}\n", serde_json::json!({ "call_id": id })),
    )
        .into_response())
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, HttpError> {
    let Some(key) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    match key.to_str() {
        Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(key.to_owned())),
        _ => Err(HttpError::bad_request(format!(
            "Idempotency-Key must be 1 to {MAX_KEY_BYTES} ASCII characters"
        ))),
    }
}

async fn read(body: Body, limit: usize) -> Result<(Bytes, Charge), HttpError> {
    read_whole(body, limit).await.map_err(|error| match error {
        ReadError::TooLarge => {
            let message = format!("An async call's body may have at most {limit} bytes");
            HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        }
        ReadError::OverBudget(cause) => Error::from(cause).into(),
        ReadError::Body(cause) => HttpError::from_body_error(&cause),
    })
}
