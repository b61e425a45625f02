//! Makes a synchronous call, and answers as Lambda does: with 200, however the function fared.

use std::convert::Infallible;

use agent::{
    CallError, DeclaredStatus, ReplyBody, StartError,
    budget::{ReadError, read_whole},
    lambda::MAX_PAYLOAD_BYTES,
};
use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue as Text, Message};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::json;

use super::{JSON, errors::AwsError, request::Wanted};
use crate::{
    gateway::CALL_ID,
    invoker::{Invocation, InvokeError, Invoker},
    model::{CallKind, Id},
};

const EVENT_STREAM: HeaderValue = HeaderValue::from_static("application/vnd.amazon.eventstream");
const LOG_TAIL_BYTES: usize = 4096;
/// Of the body with which a function of another protocol answered a failure.
const MAX_QUOTED_BYTES: usize = 4096;

/// A failed call, as the JSON that Lambda's callers expect.
struct FunctionError(Bytes);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    error_type: String,
}

/// What is left to do once a call has ended.
struct Ending {
    invoker: Invoker,
    id: Id,
    log_tail: bool,
}

pub async fn call(
    invoker: &Invoker,
    invocation: Invocation<Body>,
    wanted: &Wanted,
) -> Result<Response, AwsError> {
    let (id, log_tail) = (invocation.id, wanted.log_tail);
    let result = match invoker.call(invocation).await.map_err(AwsError::of_call) {
        Ok(reply) => result_of(reply).await,
        Err(Ok(refusal)) => return Err(refusal),
        Err(Err(InvokeError::NotRun(error) | InvokeError::Failed(error))) => Err(error.into()),
        Err(Err(other)) => Err(FunctionError::new("Runtime.Unknown", &other.to_string())),
    };
    let ending = Ending {
        invoker: invoker.clone(),
        id,
        log_tail,
    };
    let response = match wanted.streams {
        true => streamed(result, ending),
        false => whole(result, ending).await,
    };
    Ok(([(CALL_ID, id.to_string())], response).into_response())
}

/// The caller cannot see a web app's status, so any that it would have to heed is an error.
async fn result_of(reply: http::Response<ReplyBody>) -> Result<ReplyBody, FunctionError> {
    let (head, body) = reply.into_parts();
    let declared = head.extensions.get().map(|&DeclaredStatus(status)| status);
    let Some(cause) = CallKind::Async.failure_in(declared.unwrap_or(head.status), None) else {
        return Ok(body);
    };
    let said = read(body).await?;
    let said = String::from_utf8_lossy(&said[..said.len().min(MAX_QUOTED_BYTES)]);
    let message = format!("{cause}: {}", said.trim());
    Err(FunctionError::new(
        "Function.ErrorStatus",
        message.trim_end_matches(": "),
    ))
}

async fn read(body: ReplyBody) -> Result<Bytes, FunctionError> {
    match read_whole(body, MAX_PAYLOAD_BYTES).await {
        Ok((bytes, charge)) => Ok(charge.attach(bytes)),
        Err(ReadError::TooLarge) => Err(CallError::ResultTooLarge(MAX_PAYLOAD_BYTES).into()),
        Err(ReadError::OverBudget(cause)) => Err(CallError::Unreachable(cause.to_string()).into()),
        Err(ReadError::Body(error)) => Err(error.into()),
    }
}

async fn whole(result: Result<ReplyBody, FunctionError>, ending: Ending) -> Response {
    let result = async { read(result?).await }.await;
    whole_reply(result, ending.tail().await)
}

fn whole_reply(result: Result<Bytes, FunctionError>, tail: Option<String>) -> Response {
    let (payload, error) = match result {
        Ok(payload) => (payload, None),
        Err(FunctionError(payload)) => (payload, Some([("x-amz-function-error", "Unhandled")])),
    };
    let tail = tail.map(|it| [("x-amz-log-result", it)]);
    ([(CONTENT_TYPE, JSON)], error, tail, payload).into_response()
}

/// For a call of which nothing is known but that it may have run.
pub fn unanswered(cause: &str, streams: bool) -> Response {
    let error = FunctionError::new("Runtime.Unknown", cause);
    match streams {
        true => (
            [(CONTENT_TYPE, EVENT_STREAM)],
            last_event(Some(error), None),
        )
            .into_response(),
        false => whole_reply(Err(error), None),
    }
}

/// An event for each piece of the result, and a last one that says how the call ended.
fn streamed(result: Result<ReplyBody, FunctionError>, ending: Ending) -> Response {
    let events = stream::unfold(Some((result, ending)), async |state| {
        let (mut result, ending) = state?;
        if let Ok(body) = &mut result {
            match body.frame().await {
                Some(Ok(frame)) => {
                    let piece = frame.into_data().unwrap_or_default();
                    let chunk = event("PayloadChunk", "application/octet-stream", piece);
                    return Some((chunk, Some((result, ending))));
                }
                Some(Err(error)) => result = Err(error.into()),
                None => {}
            }
        }
        Some((last_event(result.err(), ending.tail().await), None))
    });
    ([(CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(events)).into_response()
}

fn last_event(error: Option<FunctionError>, tail: Option<String>) -> Result<Vec<u8>, Infallible> {
    let mut last = json!({});
    if let Some(FunctionError(payload)) = error {
        let described = serde_json::from_slice(&payload).map(|it: Described| it.error_type);
        last["ErrorCode"] = described.unwrap_or("Unhandled".into()).into();
        last["ErrorDetails"] = String::from_utf8_lossy(&payload).into();
    }
    if let Some(tail) = tail {
        last["LogResult"] = tail.into();
    }
    event(
        "InvokeComplete",
        "application/json",
        last.to_string().into(),
    )
}

fn event(name: &'static str, kind: &'static str, payload: Bytes) -> Result<Vec<u8>, Infallible> {
    let headers = [
        (":message-type", "event"),
        (":event-type", name),
        (":content-type", kind),
    ];
    let headers = headers.map(|(name, value)| Header::new(name, Text::String(value.into())));
    let (message, mut bytes) = (Message::new_from_parts(headers.into(), payload), Vec::new());
    write_message_to(&message, &mut bytes).expect("a piece of a reply is far below 4 GiB");
    Ok(bytes)
}

impl Ending {
    /// In base 64, if it was asked for.
    async fn tail(&self) -> Option<String> {
        let log = self.log_tail.then(|| self.invoker.log(self.id))?.await;
        let log = log.unwrap_or_else(|cause| format!("The log cannot be read: {cause}\n").into());
        let tail = &log[log.len().saturating_sub(LOG_TAIL_BYTES)..];
        // Callers decode it as UTF-8.
        let is_inside_a_character = |byte: &&u8| **byte & 0xc0 == 0x80;
        let cut = tail.iter().take_while(is_inside_a_character).count();
        Some(BASE64_STANDARD.encode(&tail[cut..]))
    }
}

impl FunctionError {
    fn new(kind: &str, message: &str) -> Self {
        Self(
            json!({"errorType": kind, "errorMessage": message})
                .to_string()
                .into(),
        )
    }
}

impl From<CallError> for FunctionError {
    fn from(error: CallError) -> Self {
        if let Some(document) = error.detail().and_then(|it| it.document.clone()) {
            return Self(document);
        }
        let kind = match &error {
            CallError::Timeout
            | CallError::Start(StartError::Timeout(_) | StartError::AppNotReady(_)) => {
                "Sandbox.Timedout"
            }
            CallError::Died(death) | CallError::Start(StartError::Died(death)) => {
                if death.exit.out_of_memory {
                    "Runtime.OutOfMemory"
                } else {
                    "Runtime.ExitError"
                }
            }
            CallError::Start(_) => "Runtime.InitError",
            CallError::ReplyTooLarge | CallError::ResultTooLarge(_) => {
                "Function.ResponseSizeTooLarge"
            }
            CallError::FunctionFailed(_) => "Function.Error",
            _ => "Runtime.Unknown",
        };
        Self::new(kind, &error.to_string())
    }
}
