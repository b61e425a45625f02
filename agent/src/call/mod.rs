//! One call: from a request to a reply, with its end recorded in between.

mod control;
mod exchange;
mod reply;
mod request;
mod run;
mod tunnel;
mod upload;

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::Poll,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
pub use control::{CallControl, SharedControl};
use drivers::Usage;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body;
pub use reply::ReplyBody;
pub use request::RequestBody;
use tokio::sync::oneshot;

use crate::{Blame, BoxError, CallError, Function, Intent, Log, scheduler::ContainerKey};

pub struct Call<B, E> {
    pub id: Arc<str>,
    pub intent: Intent,
    pub request: Request<B>,
    pub end: E,
}

/// A request's extension: its client asks for this `Upgrade`. A protocol may ignore it.
#[derive(Clone, Debug)]
pub struct Upgrade(pub HeaderValue);

/// A request's extension: the call does not put off its container's idle timeout.
#[derive(Clone, Copy, Debug)]
pub struct Passive;

/// A reply's extension: the function's own status, where its protocol answers 200 all the same.
#[derive(Clone, Copy, Debug)]
pub struct DeclaredStatus(pub StatusCode);

/// A request's extension: a container waits for the call. See [`crate::CallingContainer::nested`].
#[derive(Clone, Copy, Debug)]
pub struct Nested {
    pub(crate) from: ContainerKey,
    pub(crate) waits_for_reply: bool,
    /// It is let in while the node drains, so that the call can end.
    pub(crate) is_part_of_a_call: bool,
}

#[derive(Debug)]
pub struct CallFailure {
    pub error: CallError,
    /// Whether the function may have got the request.
    pub delivered: bool,
}

/// Records a call. An error is shown to the caller in place of the reply, or aborts it.
pub trait CallEnd: Send + 'static {
    /// Asked once, as the call begins.
    fn control(&self) -> Option<SharedControl> {
        None
    }

    /// A container has been found, and is about to get the call.
    fn placed(
        &mut self,
        _placement: &Placement,
    ) -> impl Future<Output = Result<(), String>> + Send {
        async { Ok(()) }
    }

    /// Called exactly once for every call, whatever becomes of it or of its caller.
    fn end(self, report: Report) -> impl Future<Output = Result<(), String>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartKind {
    /// The function was already running, and the call waited for no start.
    Hot,
    /// A parked container was released.
    Standby,
    /// A sleeping container was woken.
    Wake,
    /// A running container started another worker.
    Worker,
    /// A container had to be started.
    Cold,
}

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub at: SystemTime,
    /// The start that the call waited for, even if another call got that container first.
    pub start: StartKind,
    /// The wait for anything but the container's start.
    pub queued: Duration,
    pub startup: Duration,
}

#[derive(Debug)]
pub struct Report {
    pub outcome: Result<(), CallError>,
    /// What the function answered with, if it got as far.
    pub status: Option<StatusCode>,
    /// See [`DeclaredStatus`].
    pub declared_status: Option<StatusCode>,
    /// Whether the function may have got the request.
    pub delivered: bool,
    /// `None` if no container took the call.
    pub placement: Option<Placement>,
    /// From the call's arrival to its placement or refusal.
    pub waited: Duration,
    pub ran: Duration,
    /// The container's peak memory so far, and its CPU time since its previous call.
    pub usage: Usage,
    pub log: Log,
}

impl Report {
    /// The node could not take the call, and nothing ran.
    pub fn is_refusal(&self) -> bool {
        let is_nodes = |error: &CallError| error.blame() == Blame::Node;
        !self.delivered && self.outcome.as_ref().is_err_and(is_nodes)
    }
}

type Answer = Result<Response<ReplyBody>, CallFailure>;

impl Function {
    /// Makes a call. Dropping this future, or the reply, does not keep the call from being ended.
    /// The reply's last byte, or its end, comes only after [`CallEnd::end`] has succeeded.
    pub async fn call<B, E>(&self, call: Call<B, E>) -> Answer
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
        E: CallEnd,
    {
        let (caller, mut answer) = oneshot::channel();
        let mut life = SpawnOnDrop(Some(Box::pin(run::run(self.clone(), call, caller))));
        // The call runs in its caller's task until it has an answer, which saves two wake-ups.
        poll_fn(|context| {
            life.0
                .take_if(|life| life.as_mut().poll(context).is_ready());
            match answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => Poll::Pending,
                answer => Poll::Ready(answer.unwrap_or(Err(CallFailure {
                    error: CallError::Stopped,
                    delivered: true,
                }))),
            }
        })
        .await
    }
}

/// Gives an unfinished future a task of its own.
struct SpawnOnDrop(Option<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        if let Some(future) = self.0.take().filter(|_| !std::thread::panicking())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(future);
        }
    }
}
