//! What can go wrong, by cause. Where Fn has a message for a cause, the text begins with it.

use std::{fmt, io, sync::Arc, time::Duration};

use bytes::Bytes;
use drivers::{DriverError, Exit};
use nix::errno::Errno;

use crate::Resources;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

const INIT_FAILED: &str = "Container failed to initialize";

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(transparent)]
    Iofs(#[from] iofs::Error),
    #[error("cannot tell how much memory this machine has: {0}")]
    UnknownCapacity(io::Error),
    #[error("only {} MiB of memory is available, and 256 MiB is kept back from functions", .0 >> 20)]
    TooLittleMemory(u64),
    #[error(
        "a container could not reach the server through {path}, which the engine was told is \
         {engine_path}: {cause}"
    )]
    NoRoundTrip {
        path: String,
        engine_path: String,
        cause: CallError,
    },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("Timed out - server too busy: {0}")]
    Busy(Busy),
    #[error(
        "Requested CPU/Memory cannot be allocated: a container needs {needs}, and this node has {has} in all \
         (FN_MAX_TOTAL_MEMORY_BYTES, FN_MAX_TOTAL_CPU_MCPUS)"
    )]
    NeverFits { needs: Resources, has: Resources },
    #[error(transparent)]
    Start(#[from] StartError),
    /// The function ran past its timeout, or answered 504.
    #[error("Timed out")]
    Timeout,
    /// The function says that the call failed.
    #[error("function failed")]
    FunctionFailed(Option<Box<Detail>>),
    #[error("invalid function response: {0}")]
    InvalidReply(String),
    #[error("error receiving function response: {0}")]
    Died(Death),
    #[error("error receiving function response: {0}")]
    Protocol(String),
    #[error("function response header too large (FN_MAX_HDR_RESPONSE_SIZE)")]
    ReplyHeadersTooLarge,
    #[error("function response body too large (FN_MAX_RESPONSE_SIZE)")]
    ReplyTooLarge,
    #[error("function response body too large: its protocol allows {0} bytes, unless it streams")]
    ResultTooLarge(usize),
    /// The function's protocol cannot carry this request.
    #[error("{0}")]
    BadRequest(String),
    #[error("the request is too large: the function's protocol allows {0} bytes")]
    RequestTooLarge(usize),
    /// The caller's own body failed. The source is that body's error.
    #[error("the request body could not be read: {0}")]
    Request(#[source] RequestError),
    /// The node lacked something that passing the call on takes.
    #[error("cannot reach the function's container: {0}")]
    Unreachable(String),
    #[error("the caller went away")]
    Abandoned,
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the server stopped the container before the call ended")]
    Stopped,
    #[error("the server closed the stream, since its container had to stop")]
    StreamClosed,
    #[error("the call's record could not be written: {0}")]
    Unrecorded(String),
}

impl CallError {
    pub fn detail(&self) -> Option<&Detail> {
        match self {
            Self::FunctionFailed(detail) => detail.as_deref(),
            Self::Start(StartError::Reported { detail, .. }) => Some(detail),
            _ => None,
        }
    }
}

/// A function's own word on its failure. No error's text has it, since any caller may see that.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    /// For the call's record.
    pub line: String,
    /// The error in JSON, if the function speaks Lambda's protocol, whose callers expect that.
    pub document: Option<Bytes>,
}

impl Detail {
    const MAX_LINE_BYTES: usize = 1024;

    pub(crate) fn of(text: &str) -> Box<Self> {
        let text = &text[..text.floor_char_boundary(Self::MAX_LINE_BYTES)];
        Box::new(Self {
            line: text.trim().replace(char::is_control, " "),
            document: None,
        })
    }
}

/// A request body's error, shared between the reply and the record.
#[derive(Clone, Debug)]
pub struct RequestError(pub(crate) Arc<dyn std::error::Error + Send + Sync>);

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for RequestError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

/// Why a call was turned away before any container saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Busy {
    #[error("the queue of waiting calls is full (FN_MAX_QUEUED_CALLS_PER_FN, FN_MAX_QUEUED_CALLS)")]
    QueueFull,
    #[error("no container came free within {0:?} (FN_QUEUE_TIMEOUT_MSECS)")]
    WaitedTooLong(Duration),
    #[error(
        "there is no room for another container (FN_ENABLE_NB_RESOURCE_TRACKER keeps calls from waiting)"
    )]
    NoRoom,
    #[error(
        "the function's callers hold the containers or the memory that it needs, or the node is \
         full (max_containers, FN_MAX_TOTAL_MEMORY_BYTES)"
    )]
    Stuck,
    #[error("the server is shutting down")]
    Draining,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StartError {
    #[error("Failed to pull image '{image}': {cause}")]
    Pull { image: String, cause: DriverError },
    #[error("Image pull timed out: '{image}' took more than {limit:?} (FN_HOT_PULL_TIMEOUT_MSECS)")]
    PullTimeout { image: String, limit: Duration },
    #[error("image '{0}' is not on this machine, and the pull policy is 'never' (FN_PULL_POLICY)")]
    ImageMissing(String),
    #[error(
        "the image that '{image}' meant when it was deployed, {id}, is no longer on this machine \
         and cannot be pulled. Load it, or deploy again to use what that name means now"
    )]
    PinnedImageGone { image: String, id: String },
    #[error("image has Volume definition: {0}. FN_IMAGE_ENABLE_VOLUME would allow that")]
    ImageHasVolumes(String),
    #[error("image '{0}' has no entrypoint and no command")]
    NoEntrypoint(String),
    #[error("cannot {phase}: {cause}")]
    Engine {
        phase: &'static str,
        cause: DriverError,
    },
    /// Nothing of the function's had run, or something outside the server took the container away.
    #[error("the node could not run the container: {0}")]
    Node(String),
    #[error("cannot prepare the container's directory: {0}")]
    Directory(String),
    #[error("the function's package cannot be loaded: {0}")]
    Package(String),
    /// The package is sound, but its build has not ended or the node could not unpack it.
    #[error("the function's package cannot be loaded: {0}")]
    PackageUnavailable(String),
    #[error("{INIT_FAILED}: {0}")]
    Exec(ExecFailure),
    #[error("{INIT_FAILED}: before it was ready, {0}")]
    Died(Death),
    #[error(
        "the environment's runtime speaks version {0} of the park protocol, which this server does not"
    )]
    ParkVersion(u32),
    #[error("{INIT_FAILED}: {0}")]
    BadSocket(String),
    #[error(
        "Container initialization timed out: it did not listen on FN_LISTENER within {0:?}. A slow \
         start needs a longer `init_timeout`, an ordinary web server needs `protocol: http`, and \
         an image for Lambda needs `protocol: lambda`"
    )]
    Timeout(Duration),
    /// The function says that it cannot start.
    #[error("{INIT_FAILED}: {summary}")]
    Reported {
        summary: String,
        detail: Box<Detail>,
    },
    /// These two carry their whole explanation, which Fn's words would not fit.
    #[error("{0}")]
    AppFailed(String),
    #[error("{0}")]
    AppNotReady(String),
    #[error(
        "the function has `sandbox: docker`, which needs FN_ALLOW_DOCKER_SANDBOX on the server"
    )]
    SandboxNotAllowed,
}

/// What programs say, in lower case, when they lack root or a writable root filesystem.
const SIGNS_OF_CONFINEMENT: [&str; 8] = [
    "permission denied",
    "read-only file system",
    "operation not permitted",
    "eacces",
    "erofs",
    "eperm",
    "run as root",
    "be root",
];

impl StartError {
    /// Names the way out, if the log of a start in the default sandbox suggests that it is to blame.
    pub(crate) fn with_advice_on_sandbox(self, log: &[u8]) -> Self {
        let said = format!("{self}\n{}", String::from_utf8_lossy(log)).to_lowercase();
        let Some(sign) = SIGNS_OF_CONFINEMENT
            .iter()
            .find(|sign| said.contains(**sign))
        else {
            return self;
        };
        let advised = format!(
            "{self}. It reported \"{sign}\", and it runs without root and can write only to /tmp \
             and its volumes. If the image needs more, set `sandbox: docker`, which the server \
             allows with FN_ALLOW_DOCKER_SANDBOX"
        );
        match self {
            Self::Died(death) if death.exit.out_of_memory => self,
            Self::Died(_) | Self::Exec(_) | Self::AppFailed(_) => Self::AppFailed(advised),
            Self::Timeout(_) | Self::AppNotReady(_) => Self::AppNotReady(advised),
            _ => self,
        }
    }

    /// Makes sure that a reported cause is both in the error and in the start's log.
    pub(crate) fn reconcile_with(&mut self, log: &mut Vec<u8>) {
        let Self::Reported { detail, .. } = self else {
            return;
        };
        let text = String::from_utf8_lossy(log).into_owned();
        if detail.line.is_empty() {
            let last = text.lines().rfind(|line| !line.trim().is_empty());
            *detail = Detail::of(last.unwrap_or_default());
        } else if !text.contains(&detail.line) {
            log.extend(format!("{}\n", detail.line).bytes());
        }
    }

    pub(crate) fn directory(cause: impl fmt::Display) -> Self {
        Self::Directory(cause.to_string())
    }

    pub(crate) fn engine(phase: &'static str) -> impl Fn(DriverError) -> Self {
        move |cause| Self::Engine { phase, cause }
    }
}

/// How a container or a worker ended.
#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub exit: Exit,
    pub memory_bytes: u64,
    pub is_worker: bool,
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, share) = match self.is_worker {
            true => ("worker", " for each worker in its container"),
            false => ("container", ""),
        };
        match self.exit {
            Exit {
                out_of_memory: true,
                ..
            } => {
                write!(
                    f,
                    "the {subject} ran out of memory (its limit is {} MiB{share})",
                    self.memory_bytes >> 20
                )
            }
            Exit {
                code: Some(code), ..
            } => write!(f, "the {subject} exited with code {code}"),
            Exit { code: None, .. } => write!(f, "the container was removed from outside"),
        }
    }
}

/// The init could not execute the image's program.
#[derive(Clone, Debug)]
pub struct ExecFailure {
    pub(crate) program: String,
    pub(crate) errno: Errno,
    pub(crate) architecture: String,
}

impl fmt::Display for ExecFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot execute the entrypoint '{}': ", self.program)?;
        match self.errno {
            Errno::ENOENT => write!(
                f,
                "it was not found in the image (or its interpreter was not)"
            ),
            Errno::EACCES => write!(
                f,
                "permission denied: it must be executable by the container's user"
            ),
            Errno::E2BIG => write!(
                f,
                "the function's config is too large for a process's environment"
            ),
            Errno::ENOEXEC => write!(
                f,
                "exec format error: it is built for the wrong architecture (the image says {}, this \
                 machine is {}), or is a script with no #! line",
                self.architecture,
                std::env::consts::ARCH,
            ),
            other => write!(f, "{}", other.desc()),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} MiB and {} millicpus",
            self.memory_bytes >> 20,
            self.millicpus
        )
    }
}
