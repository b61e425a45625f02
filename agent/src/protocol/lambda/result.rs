//! A runtime's answer as a reply: as it is, or else as a function URL reads it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, SET_COOKIE},
};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{
    event::JSON,
    posted::{Answer, PostedBody, WITH_PRELUDE},
};
use crate::{
    CallError, Intent,
    budget::BUDGET,
    protocol::{ExchangeError, Reply, RequestHead},
    remove_hop_by_hop,
};

const END_OF_PRELUDE: [u8; 8] = [0; 8];
const BYTES: HeaderValue = HeaderValue::from_static("application/octet-stream");

type Head = (StatusCode, HeaderMap);

/// An HTTP response in JSON. Its parts are left unparsed until their size is known.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described<'a> {
    #[serde(borrow)]
    status_code: Option<&'a RawValue>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
    /// From API Gateway's older format, which some adapters always answer in.
    #[serde(borrow)]
    multi_value_headers: Option<&'a RawValue>,
    #[serde(borrow)]
    cookies: Option<&'a RawValue>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    #[serde(borrow)]
    is_base64_encoded: Option<&'a RawValue>,
}

pub async fn reply(
    request: &RequestHead<'_>,
    answer: Answer,
    max_header_bytes: usize,
) -> Result<Reply, ExchangeError> {
    let is_web = request.intent != Intent::Invoke;
    let whole = |bytes| {
        Full::new(bytes)
            .map_err(|never| match never {})
            .boxed_unsync()
    };
    let ((status, mut headers), body) = match answer {
        Answer::Whole(result) if is_web => {
            let (head, body) =
                response_in(result, max_header_bytes).map_err(ExchangeError::Clean)?;
            (head, whole(body))
        }
        Answer::Whole(result) => (plain(JSON), whole(result)),
        Answer::Stream(Some(kind), body) if is_web && kind == WITH_PRELUDE => {
            after_prelude(body, max_header_bytes).await?
        }
        Answer::Stream(kind, body) => (plain(kind.unwrap_or(BYTES)), body.boxed_unsync()),
    };
    remove_hop_by_hop(&mut headers);
    if request.parts.method != Method::HEAD {
        headers.remove(CONTENT_LENGTH);
    }
    Ok(Reply {
        head: Ok((status, headers)),
        declared_status: None,
        body,
        tunnel: None,
    })
}

fn plain(kind: HeaderValue) -> Head {
    (StatusCode::OK, HeaderMap::from_iter([(CONTENT_TYPE, kind)]))
}

fn invalid(cause: impl Into<String>) -> CallError {
    CallError::InvalidReply(cause.into())
}

/// A result with no `statusCode` is itself the body.
pub fn response_in(result: Bytes, max_header_bytes: usize) -> Result<(Head, Bytes), CallError> {
    let described = Described::of(&result).filter(|it| it.status_code.is_some());
    let Some(described) = described else {
        return Ok((plain(JSON), result));
    };
    let head = described.head(JSON, max_header_bytes)?;
    let raw = described.body.map_or("", RawValue::get);
    if !raw.starts_with('"') {
        return Ok((head, result.slice_ref(raw.as_bytes())));
    }
    let mut charge = BUDGET.empty_charge();
    let charged = charge.grow_reply_to(2 * raw.len());
    charged.map_err(|cause| CallError::Unreachable(cause.to_string()))?;
    let mut text: String = field("body", described.body, "valid Unicode")?;
    let body = match field(
        "isBase64Encoded",
        described.is_base64_encoded,
        "true or false",
    )? {
        false => text.into_bytes(),
        true => {
            text.retain(|c| c != '=' && !c.is_ascii_whitespace());
            let decoded = BASE64_STANDARD_NO_PAD.decode(text);
            decoded.map_err(|cause| invalid(format!("its `body` is not base 64: {cause}")))?
        }
    };
    charge.shrink_to(body.capacity());
    Ok((head, charge.attach(body.into())))
}

async fn after_prelude(
    mut body: PostedBody,
    max_bytes: usize,
) -> Result<(Head, UnsyncBoxBody<Bytes, ExchangeError>), ExchangeError> {
    let mut start = BytesMut::new();
    let length = loop {
        let unseen = start.len().saturating_sub(END_OF_PRELUDE.len());
        let Some(frame) = body.frame().await.transpose()? else {
            let cause = "its stream ended before the eight zeros that follow the prelude";
            return match start.is_empty() {
                // Node's runtime sends the prelude with the first write, and there was none.
                true => Ok((plain(BYTES), UnsyncBoxBody::default())),
                false => Err(ExchangeError::Clean(invalid(cause))),
            };
        };
        start.extend_from_slice(&frame.into_data().unwrap_or_default());
        let mut places = start[unseen..].windows(END_OF_PRELUDE.len());
        if let Some(at) = places.position(|it| it == END_OF_PRELUDE) {
            break unseen + at;
        } else if start.len() > max_bytes {
            return Err(ExchangeError::Spoiling(CallError::ReplyHeadersTooLarge));
        }
    };
    let head = Described::of(&start[..length]);
    let head = head.ok_or(invalid("its stream's prelude is not a JSON object"));
    let head = head.and_then(|it| it.head(BYTES, max_bytes));
    let first = start.freeze().slice(length + END_OF_PRELUDE.len()..);
    let frames = stream::iter([Ok(Frame::data(first))]).chain(BodyStream::new(body));
    let head = head.map_err(ExchangeError::Spoiling)?;
    Ok((head, StreamBody::new(frames).boxed_unsync()))
}

impl<'a> Described<'a> {
    fn of(json: &'a [u8]) -> Option<Self> {
        let is_object = json.trim_ascii_start().starts_with(b"{");
        is_object.then(|| serde_json::from_slice(json).ok())?
    }

    fn head(&self, usual_type: HeaderValue, max_bytes: usize) -> Result<Head, CallError> {
        let parts = [self.headers, self.multi_value_headers, self.cookies];
        if parts
            .iter()
            .flatten()
            .map(|it| it.get().len())
            .sum::<usize>()
            > max_bytes
        {
            return Err(CallError::ReplyHeadersTooLarge);
        }
        let number = self.status_code.map_or("200", RawValue::get);
        let status = number.trim_matches('"').parse::<StatusCode>().ok();
        let status = status.filter(|it| !it.is_informational()).ok_or_else(|| {
            invalid(format!(
                "its `statusCode` {number:.20} is not a final status"
            ))
        })?;
        let mut all: BTreeMap<String, Value> = field("headers", self.headers, "an object")?;
        all.append(&mut field(
            "multiValueHeaders",
            self.multi_value_headers,
            "an object",
        )?);
        let cookies = Value::Array(field("cookies", self.cookies, "a list")?);
        let mut headers = HeaderMap::new();
        for (name, values) in all.into_iter().chain([(SET_COOKIE.to_string(), cookies)]) {
            let bad = || {
                invalid(format!(
                    "its header {:?} is not valid in HTTP",
                    format!("{name:.100}")
                ))
            };
            let values = match values {
                Value::Array(values) => values,
                value => vec![value],
            };
            for value in values {
                let text = match value {
                    Value::Null => continue,
                    Value::String(text) => text,
                    Value::Bool(_) | Value::Number(_) => value.to_string(),
                    Value::Array(_) | Value::Object(_) => return Err(bad()),
                };
                let field = HeaderName::try_from(&name)
                    .ok()
                    .zip(text.into_bytes().try_into().ok());
                let (name, value): (_, HeaderValue) = field.ok_or_else(bad)?;
                (headers.try_append(name, value)).or(Err(CallError::ReplyHeadersTooLarge))?;
            }
        }
        if !headers.contains_key(CONTENT_TYPE) {
            let added = headers.try_insert(CONTENT_TYPE, usual_type);
            added.or(Err(CallError::ReplyHeadersTooLarge))?;
        }
        Ok((status, headers))
    }
}

fn field<T: Default + DeserializeOwned>(
    name: &str,
    given: Option<&RawValue>,
    expected: &str,
) -> Result<T, CallError> {
    let parsed = given.map_or(Ok(T::default()), |it| serde_json::from_str(it.get()));
    parsed.map_err(|_| invalid(format!("its `{name}` is not {expected}")))
}
