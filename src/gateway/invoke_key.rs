//! An app's invoke key: checked here, and never seen by the function.

use http::{HeaderMap, HeaderName, StatusCode, header::AUTHORIZATION};

use crate::{catalog::Target, http_error::HttpError};

const INVOKE_KEY: HeaderName = HeaderName::from_static("fn-invoke-key");

/// Removes the key from the headers. An `Authorization` that is not the key is the function's business.
pub fn take(headers: &mut HeaderMap, target: &Target) -> Result<(), HttpError> {
    let presented = headers.remove(INVOKE_KEY);
    if !target.requires_key() {
        return Ok(());
    }
    let as_bearer = headers.get_all(AUTHORIZATION).iter().any(|value| {
        let parts = value.as_bytes().split_at_checked("Bearer ".len());
        parts.is_some_and(|(scheme, key)| {
            scheme.eq_ignore_ascii_case(b"Bearer ") && target.accepts_key(key)
        })
    });
    if as_bearer {
        headers.remove(AUTHORIZATION);
    } else if !presented.is_some_and(|key| target.accepts_key(key.as_bytes())) {
        let message = "This app needs its invoke key, as Fn-Invoke-Key or as a bearer token";
        return Err(HttpError::new(StatusCode::UNAUTHORIZED, message));
    }
    Ok(())
}
