//! The event that a runtime gets for a call: its body, or else a web request as a function URL
//! describes one, in payload format 2.0.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response,
    header::{CONTENT_ENCODING, CONTENT_TYPE, COOKIE, EXPECT},
    uri::Authority,
};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{MAX_PAYLOAD_BYTES, runtime_api::Identity};
use crate::{
    CallError, Intent, Origin,
    budget::{BUDGET, OverBudget, ReadError, read_whole},
    call::RequestBody,
    protocol::{RequestHead, forwarding, http_app::without_prefix},
};

/// Exactly so, or Python's runtime hands over bytes.
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const CLIENT_CONTEXT: HeaderName = HeaderName::from_static("x-amz-client-context");
const MAX_CLIENT_CONTEXT_BYTES: usize = 3583;
const TRACE_ID: HeaderName = HeaderName::from_static("x-amzn-trace-id");
const REQUEST_ID: HeaderName = HeaderName::from_static("lambda-runtime-aws-request-id");
const DEADLINE: HeaderName = HeaderName::from_static("lambda-runtime-deadline-ms");
const ARN: HeaderName = HeaderName::from_static("lambda-runtime-invoked-function-arn");
const PARAMETER_PREFIX: &str = "fn-param-";

pub async fn read(body: RequestBody) -> Result<Bytes, CallError> {
    if let RequestBody::Whole(bytes) = body {
        return Ok(bytes);
    }
    match read_whole(body, MAX_PAYLOAD_BYTES).await {
        Ok((bytes, charge)) => Ok(charge.attach(bytes)),
        Err(ReadError::TooLarge) => Err(CallError::RequestTooLarge(MAX_PAYLOAD_BYTES)),
        Err(ReadError::OverBudget(cause)) => Err(no_room(cause)),
        Err(ReadError::Body(error)) => Err(error),
    }
}

fn no_room(cause: OverBudget) -> CallError {
    CallError::Unreachable(cause.to_string())
}

/// The answer to the runtime's request for its next event.
pub fn of(head: &RequestHead, body: Bytes, to: &Identity) -> Result<Response<Bytes>, CallError> {
    let given = &head.parts.headers;
    let (body, context) = match head.intent {
        Intent::Invoke => (checked_event(body)?, check_client_context(given)?),
        Intent::Http(origin) => (of_web_request(head, origin, &body)?, None),
    };
    let mut event = Response::new(body);
    let headers = event.headers_mut();
    headers.insert(CONTENT_TYPE, JSON);
    headers.insert(DEADLINE, unix_millis(head.deadline).into());
    for (name, value) in [(REQUEST_ID, head.id), (ARN, &to.arn)] {
        headers.extend(HeaderValue::from_str(value).ok().map(|it| (name, it)));
    }
    if let Some(context) = context {
        headers.insert("lambda-runtime-client-context", context);
    }
    if let Some(trace) = given.get(TRACE_ID) {
        headers.insert("lambda-runtime-trace-id", trace.clone());
    }
    Ok(event)
}

/// A body as a Lambda function's event, which is JSON. None counts as `{}`.
pub fn checked_event(body: Bytes) -> Result<Bytes, CallError> {
    let bad = |cause: &dyn std::fmt::Display| {
        CallError::BadRequest(format!(
            "an event for Lambda must be JSON in UTF-8: {cause}"
        ))
    };
    let text = str::from_utf8(&body).map_err(|cause| bad(&cause))?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_ascii().is_empty() {
        return Ok("{}".into());
    }
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| bad(&cause))?;
    Ok(body.slice_ref(text.as_bytes()))
}

/// The client's context as the runtime gets it, if there is one.
pub fn check_client_context(headers: &HeaderMap) -> Result<Option<HeaderValue>, CallError> {
    let Some(given) = headers.get(CLIENT_CONTEXT).filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let decode = || {
        let text = (given.len() <= MAX_CLIENT_CONTEXT_BYTES).then(|| BASE64_STANDARD.decode(given));
        let context = serde_json::from_slice::<Value>(&text?.ok()?).ok()?;
        HeaderValue::try_from(
            context
                .is_object()
                .then(|| context.to_string().into_bytes())?,
        )
        .ok()
    };
    decode().map(Some).ok_or_else(|| {
        CallError::BadRequest(format!(
            "X-Amz-Client-Context must be a JSON object in base 64, of at most \
             {MAX_CLIENT_CONTEXT_BYTES} bytes"
        ))
    })
}

pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

type Names = BTreeMap<String, String>;

/// What is empty is left out, as Lambda does.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WebEvent<'a> {
    version: &'a str,
    route_key: &'a str,
    raw_path: &'a str,
    raw_query_string: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cookies: Vec<String>,
    headers: &'a Names,
    #[serde(skip_serializing_if = "Names::is_empty")]
    query_string_parameters: Names,
    #[serde(skip_serializing_if = "Names::is_empty")]
    path_parameters: Names,
    request_context: Value,
    #[serde(skip_serializing_if = "str::is_empty")]
    body: Cow<'a, str>,
    is_base64_encoded: bool,
}

fn of_web_request(head: &RequestHead, origin: Origin, body: &[u8]) -> Result<Bytes, CallError> {
    let (parts, text) = (head.parts, as_text(&head.parts.headers, body));
    // A copy in base 64, and the event, in which text is at most twice as long.
    let mut charge = BUDGET.charge(body.len() * 3).map_err(no_room)?;
    let (headers, uri) = (
        headers_of(head, origin),
        without_prefix(&parts.uri, origin.prefix_bytes),
    );
    let (query, now) = (uri.query().unwrap_or_default(), jiff::Timestamp::now());
    let header = |name: &str| headers.get(name).map_or("", String::as_str);
    let domain = header("host").split(':').next().unwrap_or_default();
    let domain_prefix = domain.split('.').next();
    let cookies = parts
        .headers
        .get_all(COOKIE)
        .iter()
        .map(lossy)
        .collect::<Vec<_>>();
    let cookies = cookies.iter().flat_map(|it| it.split(';')).map(str::trim);
    let parameters = headers.iter().filter_map(|(name, value)| {
        Some((
            name.strip_prefix(PARAMETER_PREFIX)?.to_owned(),
            value.clone(),
        ))
    });
    let event = WebEvent {
        version: "2.0",
        route_key: "$default",
        raw_path: uri.path(),
        raw_query_string: query,
        cookies: cookies
            .filter(|it| !it.is_empty())
            .map(Into::into)
            .collect(),
        headers: &headers,
        query_string_parameters: joined(form_urlencoded::parse(query.as_bytes())),
        path_parameters: parameters.collect(),
        request_context: json!({
            "accountId": "anonymous",
            "apiId": domain_prefix,
            "domainName": domain,
            "domainPrefix": domain_prefix,
            "http": {
                "method": parts.method.as_str(),
                "path": uri.path(),
                "protocol": "HTTP/1.1",
                "sourceIp": header("x-real-ip"),
                "userAgent": header("user-agent"),
            },
            "requestId": head.id,
            "routeKey": "$default",
            "stage": "$default",
            "time": now.strftime("%d/%b/%Y:%H:%M:%S +0000").to_string(),
            "timeEpoch": now.as_millisecond(),
        }),
        body: text.map_or_else(|| BASE64_STANDARD.encode(body).into(), Cow::from),
        is_base64_encoded: text.is_none(),
    };
    let mut event = serde_json::to_vec(&event).expect("its keys are all text");
    if event.len() > MAX_PAYLOAD_BYTES {
        return Err(CallError::RequestTooLarge(MAX_PAYLOAD_BYTES));
    }
    event.shrink_to_fit();
    charge.shrink_to(event.len());
    Ok(charge.attach(event.into()))
}

fn headers_of(head: &RequestHead, origin: Origin) -> Names {
    let mut headers = head.parts.headers.clone();
    // Some adapters would join a header with the event's list of cookies, and so get each twice.
    for name in [COOKIE, EXPECT] {
        headers.remove(name);
    }
    let prefix = head.parts.uri.path().get(..origin.prefix_bytes);
    forwarding::describe(&mut headers, Some(origin), prefix.unwrap_or_default());
    let mut headers = joined(headers.iter().map(|it| (it.0.as_str().into(), lossy(it.1))));
    let host = headers
        .get("host")
        .and_then(|it| it.parse::<Authority>().ok());
    let usual = if origin.scheme == "https" { 443 } else { 80 };
    let port = host.as_ref().and_then(Authority::port_u16).unwrap_or(usual);
    // Adapters split it at a colon, which no IPv6 address survives.
    if host.is_none_or(|it| it.host().contains(':')) {
        headers.insert("host".into(), format!("localhost:{port}"));
    }
    (headers.entry("x-forwarded-port".into())).or_insert(port.to_string());
    headers
}

fn lossy(value: &HeaderValue) -> Cow<'_, str> {
    String::from_utf8_lossy(value.as_bytes())
}

/// The values of a repeated name are joined with commas.
fn joined<'a>(pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Names {
    let mut all = Names::new();
    for (name, value) in pairs {
        let entry = all.entry(name.into_owned());
        (entry.and_modify(|old| old.extend([",", &value]))).or_insert_with(|| value.into_owned());
    }
    all
}

/// `None` if it is to go in base 64.
fn as_text<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<&'a str> {
    let given = headers.get(CONTENT_TYPE).map(lossy).unwrap_or_default();
    let kind = given.split(';').next()?.trim().to_ascii_lowercase();
    let is_text = kind.starts_with("text/")
        || ["json", "xml", "javascript"]
            .iter()
            .any(|it| kind.ends_with(it));
    let is_plain = |byte: &u8| *byte >= b' ' || b"\t\r\n".contains(byte);
    let is_text = is_text && !headers.contains_key(CONTENT_ENCODING) && body.iter().all(is_plain);
    str::from_utf8(body)
        .ok()
        .filter(|_| is_text || body.is_empty())
}
