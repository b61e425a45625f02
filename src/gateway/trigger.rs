//! An HTTP trigger's request travels inside a call's headers, and its response inside the reply's.

use std::io::Write;

use agent::is_hop_by_hop;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, HOST},
    request::Parts,
};

use super::Peer;
use crate::http_error::HttpError;

const PREFIX: &str = "fn-http-h-";
const PARAMETER_PREFIX: &str = "fn-param-";
const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_PROTO: &str = "x-forwarded-proto";
/// Where the `X-Forwarded-For` of anyone but a trusted proxy goes.
const ORIGINAL_FORWARDED_FOR: &str = "x-original-forwarded-for";

pub fn wrap_request(request: &Parts, params: &[(String, String)], peer: Peer) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(request.headers.len() + params.len() + 8);
    let mut callers = Vec::new();
    for (name, value) in &request.headers {
        match name.as_str() {
            "content-type" => drop(headers.append(name, value.clone())),
            "host" | "expect" => {}
            "traceparent" | "tracestate" => {
                headers.append(name, value.clone());
                wrap(&mut headers, name.as_str(), value.as_bytes());
            }
            FORWARDED_FOR if peer.trusted => callers.extend([value.as_bytes(), b", "].concat()),
            FORWARDED_FOR => wrap(&mut headers, ORIGINAL_FORWARDED_FOR, value.as_bytes()),
            name if is_hop_by_hop(name) || is_reserved(name) => {}
            name => wrap(&mut headers, name, value.as_bytes()),
        }
    }
    for (name, value) in params {
        wrap(
            &mut headers,
            &format!("{PARAMETER_PREFIX}{name}"),
            value.as_bytes(),
        );
    }
    // Writing to memory cannot fail.
    let _ = write!(callers, "{}", peer.address.ip().to_canonical());
    wrap(&mut headers, FORWARDED_FOR, &callers);

    let scheme = scheme(request, peer);
    let host = request
        .headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or("localhost");
    let path = request
        .uri
        .path_and_query()
        .map_or("/", |path| path.as_str());
    for (name, value) in [
        ("fn-intent", "httprequest"),
        ("fn-http-method", request.method.as_str()),
        ("fn-http-request-url", &format!("{scheme}://{host}{path}")),
    ] {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    }
    headers
}

fn scheme(request: &Parts, peer: Peer) -> &'static str {
    let forwarded = peer.trusted.then(|| request.headers.get(FORWARDED_PROTO));
    // In a chain of proxies, the first is the one that the caller reached.
    let first = forwarded.and_then(|value| value?.to_str().ok()?.split(',').next());
    match first.map(str::trim) {
        Some(scheme) if scheme.eq_ignore_ascii_case("https") => "https",
        Some(scheme) if scheme.eq_ignore_ascii_case("http") => "http",
        _ if peer.tls => "https",
        _ => "http",
    }
}

fn wrap(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    if let (Ok(name), Ok(value)) = (
        HeaderName::try_from([PREFIX, name].concat()),
        HeaderValue::from_bytes(value),
    ) {
        headers.append(name, value);
    }
}

/// FDKs take the prefix off, after which these would pass for the server's own. Some runtimes
/// cannot tell `_` from `-`.
fn is_reserved(name: &str) -> bool {
    if !name.starts_with(['f', 'x']) {
        return false;
    }
    let name = name.replace('_', "-");
    ["fn-call-id", "fn-deadline", "fn-intent", FORWARDED_FOR].contains(&&*name)
        || name.starts_with("fn-http-")
        || name.starts_with(PARAMETER_PREFIX)
}

pub fn unwrap_reply(reply: &HeaderMap) -> (Result<StatusCode, HttpError>, HeaderMap) {
    let mut headers = HeaderMap::new();
    for (name, value) in reply {
        let inner = name.as_str().strip_prefix(PREFIX);
        let inner = inner.filter(|name| *name != "content-length" && !is_hop_by_hop(name));
        if let Some(name) = inner.and_then(|name| HeaderName::try_from(name).ok()) {
            headers.append(name, value.clone());
        }
    }
    if let Some(content_type) = reply.get(CONTENT_TYPE) {
        headers
            .entry(CONTENT_TYPE)
            .or_insert_with(|| content_type.clone());
    }
    (status(reply), headers)
}

fn status(reply: &HeaderMap) -> Result<StatusCode, HttpError> {
    let given = reply
        .get("fn-http-status")
        .and_then(|value| value.to_str().ok()?.parse::<i64>().ok());
    let Some(number) = given.filter(|&number| number > 0) else {
        return Ok(StatusCode::OK);
    };
    let status = u16::try_from(number)
        .ok()
        .and_then(|number| StatusCode::from_u16(number).ok());
    status
        .filter(|status| !status.is_informational())
        .ok_or_else(|| {
            let message =
                format!("invalid function response: Fn-Http-Status {number} is not a final status");
            HttpError::new(StatusCode::BAD_GATEWAY, message)
        })
}
