//! Whose fault a failure is. A call's status, its retries, its metric and a build's outcome all
//! follow from this one answer.

use drivers::DriverError;

use crate::{CallError, JobError, StartError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The request was broken or cancelled, or its sender left.
    Caller,
    /// The function's code, image, package or settings. It would fail on any node.
    Function,
    /// The node lacks something. The same call may pass later, or on another node.
    Node,
}

impl CallError {
    pub fn blame(&self) -> Blame {
        match self {
            Self::Request(_)
            | Self::BadRequest(_)
            | Self::RequestTooLarge(_)
            | Self::Abandoned
            | Self::Cancelled => Blame::Caller,
            Self::Busy(_)
            | Self::Unreachable(_)
            | Self::Stopped
            | Self::StreamClosed
            | Self::Unrecorded(_) => Blame::Node,
            Self::Start(cause) => cause.blame(),
            Self::NeverFits { .. }
            | Self::Timeout
            | Self::FunctionFailed(_)
            | Self::ResultTooLarge(_)
            | Self::InvalidReply(_)
            | Self::Died(_)
            | Self::Protocol(_)
            | Self::ReplyHeadersTooLarge
            | Self::ReplyTooLarge => Blame::Function,
        }
    }
}

impl StartError {
    pub fn blame(&self) -> Blame {
        match self {
            Self::Engine { cause, .. } | Self::Pull { cause, .. } => of_driver(cause),
            Self::Node(_) | Self::Directory(_) | Self::PackageUnavailable(_) => Blame::Node,
            Self::PullTimeout { .. }
            | Self::ImageMissing(_)
            | Self::PinnedImageGone { .. }
            | Self::ParkVersion(_)
            | Self::ImageHasVolumes(_)
            | Self::NoEntrypoint(_)
            | Self::Package(_)
            | Self::Exec(_)
            | Self::Died(_)
            | Self::BadSocket(_)
            | Self::Reported { .. }
            | Self::AppFailed(_)
            | Self::AppNotReady(_)
            | Self::SandboxNotAllowed
            | Self::Timeout(_) => Blame::Function,
        }
    }
}

impl JobError {
    pub fn blame(&self) -> Blame {
        match self {
            Self::NotRun(cause) => cause.blame(),
            Self::Start(cause) => cause.blame(),
            Self::Failed(_) | Self::Timeout(_) | Self::TooMuchDisk(_) => Blame::Function,
        }
    }
}

fn of_driver(error: &DriverError) -> Blame {
    match error {
        DriverError::Unreachable(_)
        | DriverError::TimedOut(_)
        | DriverError::Failed(_)
        | DriverError::Unsupported(_) => Blame::Node,
        DriverError::Invalid(_) | DriverError::Pull { .. } | DriverError::NoSuchImage(_) => {
            Blame::Function
        }
    }
}
