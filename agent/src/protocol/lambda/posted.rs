//! What a runtime posts: a whole result, a stream, or an error.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::sync::oneshot;

use super::{MAX_PAYLOAD_BYTES, extensions::shown};
use crate::{
    CallError, Detail,
    budget::{ReadError, read_whole},
    protocol::ExchangeError,
};

/// A stream of this type begins with the head of an HTTP response.
pub const WITH_PRELUDE: &str = "application/vnd.awslambda.http-integration-response";
const MODE: &str = "lambda-runtime-function-response-mode";
const ERROR_TYPE: &str = "lambda-runtime-function-error-type";
const ERROR_BODY: &str = "lambda-runtime-function-error-body";
/// Rust's runtime writes a stream's trailers as a chunk of its body, which begins so.
const TRAILERS_IN_BODY: &[u8] = b"Lambda-Runtime-Function-Error-Type: ";
/// Of an error that is not in the documented form.
const MAX_MESSAGE_BYTES: usize = 4096;

pub enum Answer {
    Whole(Bytes),
    /// With its type.
    Stream(Option<HeaderValue>, PostedBody),
}

/// Go's runtime does not send the header that says so.
pub fn is_stream(headers: &HeaderMap) -> bool {
    headers.get(MODE).is_some_and(|mode| mode == "streaming")
        || headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it == WITH_PRELUDE)
}

/// A result's bytes. It ends with an error if the runtime reports one on the way.
pub struct PostedBody {
    body: Incoming,
    failure: Option<Box<Detail>>,
    _ended: oneshot::Sender<()>,
}

impl PostedBody {
    /// The receiver hears when the body is dropped.
    pub fn new(body: Incoming) -> (Self, oneshot::Receiver<()>) {
        let (_ended, ended) = oneshot::channel();
        let failure = None;
        (
            Self {
                body,
                failure,
                _ended,
            },
            ended,
        )
    }
}

impl Body for PostedBody {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        // After a failure the rest is read too, so that the runtime's post succeeds.
        while let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) {
            match frame?.into_data() {
                _ if self.failure.is_some() => {}
                Ok(bytes) if bytes.starts_with(TRAILERS_IN_BODY) => {
                    self.failure = late_failure(&trailers_in(&bytes));
                }
                Ok(bytes) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Err(frame) => self.failure = frame.trailers_ref().and_then(late_failure),
            }
        }
        Poll::Ready(self.failure.take().map(|detail| Err(failed(detail))))
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub async fn whole(body: PostedBody) -> Result<Bytes, ExchangeError> {
    match read_whole(body, MAX_PAYLOAD_BYTES).await {
        Ok((bytes, charge)) => Ok(charge.attach(bytes)),
        Err(ReadError::Body(error)) => Err(error),
        Err(ReadError::TooLarge) => Err(ExchangeError::Spoiling(CallError::ResultTooLarge(
            MAX_PAYLOAD_BYTES,
        ))),
        Err(ReadError::OverBudget(cause)) => Err(ExchangeError::Spoiling(CallError::Unreachable(
            cause.to_string(),
        ))),
    }
}

pub fn failed(detail: Box<Detail>) -> ExchangeError {
    ExchangeError::Clean(CallError::FunctionFailed(Some(detail)))
}

/// Reads an error's post, and returns its type too.
pub async fn error(headers: &HeaderMap, body: Incoming) -> (String, Box<Detail>) {
    let body = match read_whole(body, MAX_PAYLOAD_BYTES).await {
        Ok((bytes, charge)) => charge.attach(bytes),
        Err(_) => "its description is too large, or was cut off".into(),
    };
    describe(headers.get(ERROR_TYPE), body)
}

/// Go's runtime sends both trailers empty when all is well.
fn late_failure(trailers: &HeaderMap) -> Option<Box<Detail>> {
    let kind = trailers.get(ERROR_TYPE).filter(|it| !it.is_empty())?;
    let body = trailers
        .get(ERROR_BODY)
        .map(|it| BASE64_STANDARD.decode(it));
    Some(
        describe(
            Some(kind),
            body.and_then(Result::ok).unwrap_or_default().into(),
        )
        .1,
    )
}

fn trailers_in(chunk: &[u8]) -> HeaderMap {
    let text = String::from_utf8_lossy(chunk);
    let fields = text.lines().take(2).filter_map(|it| it.split_once(": "));
    let parsed = fields.map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let mut trailers: HeaderMap = parsed.flatten().collect();
    let kind = trailers
        .get(ERROR_TYPE)
        .filter(|it| !it.is_empty())
        .cloned();
    trailers.insert(
        ERROR_TYPE,
        kind.unwrap_or(HeaderValue::from_static("Runtime.StreamError")),
    );
    trailers
}

/// Runtimes keep loosely to the documented form, so any body will do.
pub fn describe(kind: Option<&HeaderValue>, body: Bytes) -> (String, Box<Detail>) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Documented<'a> {
        #[serde(borrow)]
        error_type: Option<&'a RawValue>,
        #[serde(borrow)]
        error_message: Option<&'a RawValue>,
    }
    // Python can write half of a surrogate pair, which is no text.
    let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.to_string());
    let is_object = body.trim_ascii_start().starts_with(b"{");
    let documented = serde_json::from_slice::<Documented>(&body).ok();
    let start = String::from_utf8_lossy(&body[..body.len().min(MAX_MESSAGE_BYTES)]);
    let (named, message, document) = match documented.filter(|_| is_object) {
        Some(it) => (
            it.error_type.map(text),
            it.error_message.map(text),
            Some(body.clone()),
        ),
        None => (None, Some(start.into_owned()), None),
    };
    let in_header = kind.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
    let kind = named.into_iter().chain(in_header).find(|it| !it.is_empty());
    let kind = shown(kind.as_deref().unwrap_or("Runtime.Unknown"));
    let message = message.unwrap_or_default();
    let mut detail = Detail::of(format!("{kind}: {message}").trim_end_matches(": "));
    let written = || {
        json!({"errorType": kind, "errorMessage": message})
            .to_string()
            .into()
    };
    detail.document = Some(document.unwrap_or_else(written));
    (kind, detail)
}
