//! The one way to make a call. Whatever caused it, it leaves the same record.

mod detach;
pub mod headers;
mod recorder;
mod running;
mod stored;

use std::sync::Arc;

use agent::{Blame, BoxError, CallError, CallFailure, Intent, Placement, ReplyBody};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};

use self::{recorder::Recorder, running::RunningCalls};
use crate::{
    catalog::Target,
    model::{CallKind, Id},
    store::{Store, StoreError},
};

#[derive(Clone)]
pub struct Invoker {
    store: Store,
    running: Arc<RunningCalls>,
}

pub struct Invocation<B> {
    pub id: Id,
    pub target: Arc<Target>,
    pub trigger_id: Option<Id>,
    pub kind: CallKind,
    pub intent: Intent,
    /// Its headers have been through [`headers::screen_request`].
    pub request: Request<B>,
    /// Its source keeps it if the node refuses it, so a refusal leaves no record.
    pub deferrable: bool,
    /// Hears of each container that takes the call. A detached call is on record by then.
    pub on_placed: Option<OnPlaced>,
}

pub type OnPlaced = Box<dyn FnMut(&Placement) + Send>;

/// The bounds on a request's body, under one name.
pub trait CallBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> CallBody for B {}

#[derive(Debug, thiserror::Error)]
pub enum InvokeError {
    /// The call was not made, and has no record.
    #[error("Calls are refused while their records cannot be written: {0}")]
    CannotRecord(StoreError),
    /// The call was not made, and has no record.
    #[error("The function runs where its app's volumes are, on the node {0}")]
    Elsewhere(Id),
    /// The function did not get the request.
    #[error(transparent)]
    NotRun(CallError),
    /// The function may have run.
    #[error(transparent)]
    Failed(CallError),
}

impl InvokeError {
    pub fn blame(&self) -> Blame {
        match self {
            Self::CannotRecord(_) | Self::Elsewhere(_) => Blame::Node,
            Self::NotRun(error) | Self::Failed(error) => error.blame(),
        }
    }

    /// The node could not take the call, and nothing ran. It is safe to send again.
    pub fn is_refusal(&self) -> bool {
        self.blame() == Blame::Node && !matches!(self, Self::Failed(_))
    }
}

impl Invocation<Full<Bytes>> {
    /// A call that the server makes itself: for the queue, a timer or a message.
    pub fn event(id: Id, target: Arc<Target>, headers: HeaderMap, body: Bytes) -> Self {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        Self {
            id,
            target,
            trigger_id: None,
            kind: CallKind::Async,
            intent: Intent::Invoke,
            request,
            deferrable: false,
            on_placed: None,
        }
    }
}

impl Invoker {
    pub fn new(store: Store) -> Self {
        let running = Arc::<RunningCalls>::default();
        if let Some(shared) = store.shared() {
            tokio::spawn(running.clone().cancel_when_asked(shared.cancellations()));
        }
        Self { store, running }
    }

    pub fn running(&self) -> &RunningCalls {
        &self.running
    }

    /// The log of a call that has ended.
    pub async fn log(&self, id: Id) -> Result<Vec<u8>, StoreError> {
        Ok(self.store.journal().log(id).await?.unwrap_or_default())
    }

    /// The reply cannot be read to its end before the call's record is committed.
    pub async fn call(
        &self,
        mut invocation: Invocation<impl CallBody>,
    ) -> Result<Response<ReplyBody>, InvokeError> {
        if let Some(node) = invocation.target.other_node() {
            return Err(InvokeError::Elsewhere(node));
        }
        let recorder = Recorder::new(self, &mut invocation).map_err(InvokeError::CannotRecord)?;
        let has_own_origin = headers::has_own_origin(&invocation.intent);
        let call = agent::Call {
            id: invocation.id.to_string().into(),
            end: recorder,
            intent: invocation.intent,
            request: invocation.request,
        };
        match invocation.target.function.call(call).await {
            Ok(mut response) => {
                headers::screen_reply(response.headers_mut(), has_own_origin);
                Ok(response)
            }
            Err(CallFailure { error, delivered }) if delivered => Err(InvokeError::Failed(error)),
            Err(CallFailure { error, .. }) => Err(InvokeError::NotRun(error)),
        }
    }
}

/// Reads a reply to its end, and so until its call is recorded. Returns its length.
pub async fn discard(mut body: ReplyBody) -> Result<u64, InvokeError> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(InvokeError::Failed)?;
        length += frame.data_ref().map_or(0, Bytes::len) as u64;
    }
    Ok(length)
}
