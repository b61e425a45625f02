//! A function's reply as an HTTP response.

use agent::ReplyBody;
use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use http_body::Body as _;

use crate::{http_error::HttpError, invoker};

/// As much of a body as browsers look at to guess its type.
const SNIFFED_BYTES: usize = 512;
const SERVICE_WORKER_ALLOWED: HeaderName = HeaderName::from_static("service-worker-allowed");

pub async fn respond(
    method: &Method,
    status: Result<StatusCode, HttpError>,
    mut headers: HeaderMap,
    body: ReplyBody,
) -> Result<Response, HttpError> {
    // It would let a page under /t/ put a service worker in front of the dashboard.
    headers.remove(SERVICE_WORKER_ALLOWED);
    if !body.is_end_stream() {
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert_with(|| guess_type(body.peek()));
    }
    let has_body = status.as_ref().is_ok_and(|&status| {
        method != Method::HEAD
            && status != StatusCode::NO_CONTENT
            && status != StatusCode::NOT_MODIFIED
    });
    let body = if has_body {
        Body::new(body)
    } else {
        let length = body.size_hint().exact().filter(|_| method == Method::HEAD);
        headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        // The head will be the whole response, so the record must come before it.
        invoker::discard(body).await?;
        Body::empty()
    };
    let mut response = Response::new(body);
    *response.status_mut() = status?;
    *response.headers_mut() = headers;
    Ok(response)
}

/// Never HTML: a function that echoes its input would otherwise serve scripts from this origin.
fn guess_type(start: &[u8]) -> HeaderValue {
    const SIGNATURES: [(&[u8], &str); 6] = [
        (b"\x89PNG\r\n", "image/png"),
        (b"\xff\xd8\xff", "image/jpeg"),
        (b"GIF8", "image/gif"),
        (b"%PDF-", "application/pdf"),
        (b"PK\x03\x04", "application/zip"),
        (b"\x1f\x8b\x08", "application/x-gzip"),
    ];
    let is_binary = |byte: &u8| *byte < b' ' && !b"\t\n\x0c\r\x1b".contains(byte);
    HeaderValue::from_static(
        match SIGNATURES
            .iter()
            .find(|(magic, _)| start.starts_with(magic))
        {
            Some((_, known)) => known,
            None if start.iter().take(SNIFFED_BYTES).any(is_binary) => "application/octet-stream",
            None => "text/plain; charset=utf-8",
        },
    )
}
