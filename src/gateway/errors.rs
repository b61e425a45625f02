//! The status that a failed call is answered with.

use agent::{Blame, CallError, StartError};
use drivers::{DriverError, PullFailure};
use http::StatusCode;

use crate::{http_error::HttpError, invoker::InvokeError};

impl From<InvokeError> for HttpError {
    fn from(failure: InvokeError) -> Self {
        let status = match &failure {
            InvokeError::NotRun(error) | InvokeError::Failed(error) if !failure.is_refusal() => {
                match error {
                    CallError::Request(cause) => return Self::from_body_error(cause),
                    error => status(error),
                }
            }
            // It promises that the function did not run.
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, failure.to_string())
    }
}

/// Follows the blame, except where Fn's clients know a more exact status.
fn status(error: &CallError) -> StatusCode {
    match (error, error.blame()) {
        (CallError::Unrecorded(_), _) => StatusCode::INTERNAL_SERVER_ERROR,
        (CallError::Start(cause), _) => start_status(cause),
        (CallError::Timeout, _) => StatusCode::GATEWAY_TIMEOUT,
        (CallError::RequestTooLarge(_), _) => StatusCode::PAYLOAD_TOO_LARGE,
        // Not a 5xx, which proxies and clients would try again.
        (CallError::Cancelled, _) => StatusCode::CONFLICT,
        (CallError::NeverFits { .. }, _) | (_, Blame::Caller) => StatusCode::BAD_REQUEST,
        (_, Blame::Function | Blame::Node) => StatusCode::BAD_GATEWAY,
    }
}

fn start_status(error: &StartError) -> StatusCode {
    match error {
        StartError::Pull {
            cause: DriverError::Pull { kind, .. },
            ..
        } => match kind {
            PullFailure::InvalidName => StatusCode::BAD_REQUEST,
            PullFailure::Unauthorized => StatusCode::UNAUTHORIZED,
            PullFailure::Forbidden => StatusCode::FORBIDDEN,
            PullFailure::NotFound => StatusCode::NOT_FOUND,
            PullFailure::Throttled => StatusCode::TOO_MANY_REQUESTS,
            PullFailure::Stalled | PullFailure::Other => StatusCode::BAD_GATEWAY,
        },
        StartError::ImageMissing(_) | StartError::PinnedImageGone { .. } => StatusCode::NOT_FOUND,
        StartError::ImageHasVolumes(_) => StatusCode::BAD_REQUEST,
        StartError::PullTimeout { .. } | StartError::Timeout(_) | StartError::AppNotReady(_) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        _ => StatusCode::BAD_GATEWAY,
    }
}
