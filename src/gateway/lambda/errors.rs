//! A refusal in the shape that AWS's clients know. None of these is given for a call that ran, since
//! the clients send a request again after a 429 or a 5xx.

use std::borrow::Cow;

use agent::{Busy, CallError, budget::ReadError, lambda::MAX_PAYLOAD_BYTES};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::json;

use super::JSON;
use crate::{
    error::Error,
    http_error::{HttpError, NotRun},
    invoker::InvokeError,
};

#[derive(Debug)]
pub struct AwsError {
    status: StatusCode,
    /// Without `Exception`.
    kind: &'static str,
    message: Cow<'static, str>,
}

impl AwsError {
    fn new(status: StatusCode, kind: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self {
            status,
            kind,
            message,
        }
    }

    pub fn invalid(message: &'static str) -> Self {
        HttpError::bad_request(message).into()
    }

    pub fn not_found(message: String) -> Self {
        HttpError::not_found(message).into()
    }

    pub fn forbidden(kind: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::FORBIDDEN, kind, message)
    }

    pub fn unknown_operation() -> Self {
        let message = "Of Lambda's API, this server has only Invoke and InvokeWithResponseStream. \
                       Manage functions with `fnserver`";
        Self::new(StatusCode::NOT_FOUND, "UnknownOperation", message)
    }

    /// `Err` if the call is to be answered as a function's error.
    pub fn of_call(failure: InvokeError) -> Result<Self, InvokeError> {
        match failure {
            InvokeError::NotRun(CallError::Busy(busy)) if busy != Busy::Draining => {
                Ok(HttpError::new(StatusCode::TOO_MANY_REQUESTS, failure.to_string()).into())
            }
            _ if failure.is_refusal() => Ok(HttpError::from(failure).into()),
            _ => Err(failure),
        }
    }
}

impl From<HttpError> for AwsError {
    fn from(error: HttpError) -> Self {
        let (status, kind) = match error.status.as_u16() {
            401 | 403 => (StatusCode::FORBIDDEN, "AccessDenied"),
            404 => (error.status, "ResourceNotFound"),
            409 => (error.status, "ResourceConflict"),
            413 => (error.status, "RequestTooLarge"),
            429 => (error.status, "TooManyRequests"),
            508 => (StatusCode::BAD_REQUEST, "RecursiveInvocation"),
            500.. => (error.status, "Service"),
            _ => (StatusCode::BAD_REQUEST, "InvalidParameterValue"),
        };
        Self::new(status, kind, error.message)
    }
}

/// The event, or the client's context, is not valid.
impl From<CallError> for AwsError {
    fn from(error: CallError) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "InvalidRequestContent",
            error.to_string(),
        )
    }
}

impl From<ReadError<axum::Error>> for AwsError {
    fn from(error: ReadError<axum::Error>) -> Self {
        let error = match error {
            ReadError::TooLarge => HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("The payload may have at most {MAX_PAYLOAD_BYTES} bytes"),
            ),
            ReadError::OverBudget(cause) => Error::from(cause).into(),
            ReadError::Body(cause) => HttpError::from_body_error(&cause),
        };
        error.into()
    }
}

impl IntoResponse for AwsError {
    fn into_response(self) -> Response {
        let fault = if self.status.is_server_error() {
            "Service"
        } else {
            "User"
        };
        let body = json!({"Type": fault, "message": self.message}).to_string();
        let kind = [("x-amzn-errortype", format!("{}Exception", self.kind))];
        let mut response = (self.status, kind, [(CONTENT_TYPE, JSON)], body).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.extensions_mut().insert(NotRun);
        }
        response
    }
}
