//! Extractors whose rejections are JSON errors, like every other.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt::Display,
    sync::{Arc, OnceLock},
};

use agent::budget::{Charge, ReadError, read_whole};
use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http::{StatusCode, header, request::Parts};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{Api, audit::GivenFields};
use crate::{
    error::Error,
    http_error::{HttpError, JSON},
    model::Id,
};

/// Room for the largest config and secrets, even with every character escaped.
const MAX_BODY_BYTES: usize = 4 << 20;

/// A JSON reply, or a request's body read as a JSON object whatever its Content-Type.
pub struct Json<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> Result<Self, HttpError> {
        parse(&read(request).await?).map(Self)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        match serde_json::to_string(&self.0) {
            Ok(text) => ([(header::CONTENT_TYPE, JSON)], text + "\n").into_response(),
            Err(cause) => HttpError::internal(cause).into_response(),
        }
    }
}

/// Like [`Json`], but an empty body gives the default.
pub struct JsonOrEmpty<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Default> FromRequest<S> for JsonOrEmpty<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> Result<Self, HttpError> {
        match read(request).await?.trim_ascii() {
            [] => Ok(Self(T::default())),
            bytes => parse(bytes).map(Self),
        }
    }
}

/// Holds the charge for a request's JSON. Whoever puts it in the request keeps a clone until the
/// handler has returned, since what was parsed lives that long.
#[derive(Clone, Default)]
pub struct BodyCharge(Arc<OnceLock<Charge>>);

/// A body that is passed on as it arrives.
pub fn streamed(body: Body) -> impl Stream<Item = Result<Bytes, HttpError>> {
    (body.into_data_stream()).map_err(|error| HttpError::from_body_error(&error))
}

async fn read(request: Request) -> Result<Bytes, HttpError> {
    let (head, body) = request.into_parts();
    let whole = read_whole(body, MAX_BODY_BYTES).await;
    let (bytes, mut charge) = whole.map_err(|error| match error {
        ReadError::TooLarge => HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("Request content too large, the limit here is {MAX_BODY_BYTES} bytes"),
        ),
        ReadError::OverBudget(cause) => Error::from(cause).into(),
        ReadError::Body(cause) => HttpError::from_body_error(&cause),
    })?;
    // What is parsed, and what is made from that, such as a package's bytes from their base 64.
    charge.grow_to(2 * bytes.len()).map_err(Error::from)?;
    if let Some(fields) = head.extensions.get::<GivenFields>() {
        fields.note(&bytes);
    }
    if let Some(BodyCharge(kept)) = head.extensions.get() {
        kept.get_or_init(|| charge);
    }
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, HttpError> {
    let invalid = |cause: &dyn Display| HttpError::bad_request(format!("Invalid JSON: {cause}"));
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(invalid(&"it is not UTF-8"));
    }
    let bytes = text.as_bytes();
    // serde would also fill a struct from an array.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(invalid(&"expected an object"));
    }
    let lowered = with_lower_case_names(bytes);
    let mut json = serde_json::Deserializer::from_slice(lowered.as_deref().unwrap_or(bytes));
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        if !error.inner().is_data() {
            return invalid(error.inner());
        }
        let field = error.path().to_string();
        let mut names = field.split('.');
        // serde's message quotes the value.
        let cause = match names.find(|name| matches!(*name, "secrets" | "invoke_key")) {
            Some("secrets") if names.next().is_none() => "expected an object of strings".to_owned(),
            Some(_) => "expected a string".to_owned(),
            None => error.inner().to_string(),
        };
        invalid(&format_args!("{field}: {cause}"))
    })?;
    json.end().map_err(|cause| invalid(&cause))?;
    Ok(value)
}

/// Fn takes a field's name in any case, and Go's structs send `Config` unless told otherwise.
fn with_lower_case_names(object: &[u8]) -> Option<Vec<u8>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(object).ok()?;
    fields
        .keys()
        .find(|name| name.contains(char::is_uppercase))?;
    let lowered = fields
        .iter()
        .map(|(name, value)| (name.to_lowercase(), value));
    serde_json::to_vec(&lowered.collect::<BTreeMap<_, _>>()).ok()
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, HttpError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| HttpError::new(rejection.status(), rejection.body_text()))
    }
}

/// A path's only parameter, as an id. Text that is no id gives one that nothing has.
pub struct PathId(pub Id);

impl<S: Send + Sync> FromRequestParts<S> for PathId {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let text = Path::<String>::from_request_parts(parts, state).await;
        Ok(Self(Id::referred_to(
            text.as_ref().map_or("", |text| &text.0),
        )))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, HttpError> {
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|rejection| HttpError::bad_request(rejection.body_text()))
    }
}

/// A query parameter's value. As in Fn, an empty one counts as absent.
pub fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|value| !value.is_empty())
}

/// Where callers reach this server, without a trailing slash.
pub struct BaseUrl(pub String);

impl FromRequestParts<Api> for BaseUrl {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        if let Some(url) = &api.public_url {
            return Ok(Self(url.trim_end_matches('/').to_owned()));
        }
        let scheme = if api.tls { "https" } else { "http" };
        let host = parts.headers.get(header::HOST);
        let host = host.and_then(|host| host.to_str().ok());
        Ok(Self(format!("{scheme}://{}", host.unwrap_or("localhost"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::AppInput;

    fn refusal(body: &str) -> String {
        let error = parse::<AppInput>(body.as_bytes()).err().unwrap();
        assert_eq!(error.status, StatusCode::BAD_REQUEST);
        error.to_string()
    }

    #[test]
    fn only_one_whole_object_is_a_body() {
        for (body, cause) in [
            ("", "expected an object"),
            ("[]", "expected an object"),
            ("{", "EOF while parsing an object at line 1 column 1"),
            ("{} {}", "trailing characters at line 1 column 4"),
            ("{\n\"name\": \"a\",}", "trailing comma at line 2 column 13"),
        ] {
            assert_eq!(refusal(body), format!("Invalid JSON: {cause}"));
        }
    }

    #[test]
    fn a_body_may_have_a_byte_order_mark() {
        let text = "\u{feff}{\"name\": \"a\"}";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            assert_eq!(parse::<AppInput>(bytes).unwrap().name.unwrap(), "a");
        }
    }

    #[test]
    fn a_wrong_type_names_the_field_but_never_quotes_a_secret() {
        let message = refusal(r#"{"config": {"PORT": 80}}"#);
        assert!(message.starts_with("Invalid JSON: config.PORT: invalid type: integer `80`"));
        for body in [
            r#"{"secrets": "31337"}"#,
            r#"{"secrets": {"PIN": 31337}}"#,
            r#"{"invoke_key": 31337}"#,
        ] {
            let message = refusal(body);
            assert!(message.contains("expected") && !message.contains("31337"));
        }
    }
}
