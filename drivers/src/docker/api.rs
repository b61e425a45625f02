//! The one way to call the engine: under a deadline, and measured.

use std::{pin::pin, time::Duration};

use bollard::errors::Error;
use futures_util::{Stream, TryStreamExt};
use tokio::time::{Instant, timeout};

use super::error::{ApiError, NOT_FOUND};
use crate::DriverError;

pub(super) type Result<T> = std::result::Result<T, ApiError>;

/// For questions. They take milliseconds, but queue behind other work on a busy engine.
pub(super) const QUERY_LIMIT: Duration = Duration::from_secs(30);
/// For making, starting or deleting something.
pub(super) const CHANGE_LIMIT: Duration = Duration::from_secs(60);
/// The client's own timeout, set out of the way: it would end with the reply's headers.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// The status given to an error that arrives inside a 200 stream.
const BAD_GATEWAY: u16 = 502;

pub(super) async fn call<T>(
    operation: &'static str,
    limit: Duration,
    request: impl Future<Output = std::result::Result<T, Error>>,
) -> Result<T> {
    let answer = async {
        timeout(limit, request)
            .await
            .unwrap_or(Err(Error::RequestTimeoutError))
    };
    measure(operation, limit, answer).await
}

/// Reads a stream of progress to its end. The deadline is on silence, not on the whole.
pub(super) async fn follow<T>(
    operation: &'static str,
    silence: Duration,
    stream: impl Stream<Item = std::result::Result<T, Error>>,
    mut on_item: impl FnMut(T),
) -> Result<()> {
    let read = async {
        let mut stream = pin!(stream);
        loop {
            match timeout(silence, stream.try_next()).await {
                Ok(Ok(Some(item))) => on_item(item),
                Ok(ended) => return ended.map(drop),
                Err(_) => return Err(Error::RequestTimeoutError),
            }
        }
    };
    measure(operation, silence, read).await
}

async fn measure<T>(
    operation: &'static str,
    limit: Duration,
    answer: impl Future<Output = std::result::Result<T, Error>>,
) -> Result<T> {
    let began = Instant::now();
    let outcome = answer.await;
    metrics::histogram!("fn_docker_api_latency", "docker_op" => operation)
        .record(began.elapsed().as_secs_f64() * 1000.0);
    let refused = |status, message: &str| ApiError::Refused {
        operation,
        status,
        message: message.trim_end().to_owned(),
    };
    outcome.map_err(|error| match error {
        Error::RequestTimeoutError => ApiError::TimedOut { operation, limit },
        Error::DockerResponseServerError {
            status_code,
            message,
        } => refused(status_code, &message),
        Error::DockerStreamError { error } => refused(BAD_GATEWAY, &error),
        other => ApiError::Unreachable(root_cause(&other)),
    })
}

/// Turns "no such thing" into `None`.
pub(super) fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(ApiError::Refused {
            status: NOT_FOUND, ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

/// Checks a name that goes into a request's path, where the client escapes nothing.
pub(super) fn path_safe<'a>(what: &str, name: &'a str) -> crate::Result<&'a str> {
    let is_safe = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
    };
    if name.split('/').all(is_safe) {
        Ok(name)
    } else {
        Err(DriverError::Invalid(format!(
            "{name:?} is not a valid {what}"
        )))
    }
}

/// The outer layers only name the libraries that the error passed through.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_reshape_a_request() {
        for name in ["a", "localhost:5000/a/b_c:1.0", "a@sha256:00", "sha256:00"] {
            assert_eq!(path_safe("image", name), Ok(name));
        }
        for name in [
            "", "../info", "a/../b", "a?b", "a#b", "a%2Fb", "/a", "a b", "a\\b",
        ] {
            assert!(path_safe("image", name).is_err(), "{name}");
        }
    }
}
