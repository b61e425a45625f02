//! What the engine answered, and the cause that the answer stands for.

use std::time::Duration;

use crate::DriverError;

pub(super) const BAD_REQUEST: u16 = 400;
pub(super) const NOT_FOUND: u16 = 404;
const NOT_IMPLEMENTED: u16 = 501;

/// The engine gives these the same statuses as its own failures. In lower case.
const ABOUT_THE_SPEC_OR_IMAGE: [&str; 10] = [
    // The image's USER or WORKDIR, or a file where something is to be mounted.
    "unable to find user",
    "unable to find group",
    "chdir to cwd",
    "not a directory",
    "argument list too long",
    // The image is for another system.
    "cannot be used on this platform",
    "operating system is not supported",
    // The memory limit is below what the runtime, or a running container, needs.
    "memory limit too low",
    "unable to set memory limit",
    "minimum memory limit",
];

/// Most of these words are the OCI runtime's, and so the same under any engine.
pub(crate) fn is_about_the_spec(message: &str) -> bool {
    let lower = message.to_lowercase();
    (ABOUT_THE_SPEC_OR_IMAGE.iter()).any(|words| lower.contains(words))
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ApiError {
    #[error("Docker cannot be reached: {0}")]
    Unreachable(String),
    #[error("Docker did not finish the {operation} within {limit:?}")]
    TimedOut {
        operation: &'static str,
        limit: Duration,
    },
    /// The engine, or a registry through it, said no.
    #[error("{message}")]
    Refused {
        operation: &'static str,
        status: u16,
        message: String,
    },
}

impl From<ApiError> for DriverError {
    fn from(error: ApiError) -> Self {
        let text = error.to_string();
        let (operation, status) = match error {
            ApiError::Unreachable(_) => return Self::Unreachable(text),
            ApiError::TimedOut { .. } => return Self::TimedOut(text),
            ApiError::Refused {
                operation, status, ..
            } => (operation, status),
        };
        // A start gets 400 for any "no such file", such as a missing mount, cgroup or namespace.
        if (status == BAD_REQUEST && operation != "start") || is_about_the_spec(&text) {
            Self::Invalid(text)
        } else if status == NOT_IMPLEMENTED {
            Self::Unsupported(text)
        } else {
            Self::Failed(text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_invalid(operation: &'static str, status: u16, message: &str) -> bool {
        let message = message.to_owned();
        match (ApiError::Refused {
            operation,
            status,
            message,
        })
        .into()
        {
            DriverError::Invalid(_) => true,
            DriverError::Failed(_) => false,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_refusal_is_the_engines_own_unless_it_is_about_the_spec_or_the_image() {
        for (operation, status, message) in [
            (
                "create",
                500,
                "mkdir /var/lib/docker/overlay2/a-init: no space left on device",
            ),
            ("create", 500, "open /var/lib/docker/a: too many open files"),
            (
                "start",
                500,
                "no available IPv4 addresses on this network's address pools",
            ),
            ("start", 404, "network functions not found"),
            (
                "start",
                400,
                "lstat /proc/7/ns/net: no such file or directory: unknown",
            ),
            (
                "start",
                409,
                "cannot join network of a non running container: a",
            ),
        ] {
            assert!(!is_invalid(operation, status, message), "{message}");
        }
        for (operation, status, message) in [
            ("create", 400, "Minimum memory limit allowed is 6MB"),
            (
                "start",
                500,
                "unable to find user app: no matching entries in passwd file",
            ),
            (
                "start",
                400,
                "chdir to cwd (\"/root\") set in config.json failed: permission denied",
            ),
            (
                "start",
                500,
                "container init was OOM-killed (memory limit too low?): unknown",
            ),
            (
                "update",
                500,
                "unable to set memory limit to 8388608 (current usage: 20971520)",
            ),
        ] {
            assert!(is_invalid(operation, status, message), "{message}");
        }
    }
}
