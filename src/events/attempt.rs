//! One attempt at a call that is tried again if it fails.

use std::sync::Arc;

use agent::{Blame, DeclaredStatus, ReplyBody};
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};

use super::window::WindowSlot;
use crate::{
    invoker::{Invocation, InvokeError, Invoker},
    model::{CallKind, Payload},
};

const MAX_ERROR_BYTES: usize = 1024;

pub enum AttemptOutcome {
    Succeeded {
        reply: Payload,
        truncated: bool,
    },
    Failed(String),
    /// It must not be tried again: it was ended on request, or its function can take no such request.
    Final(String),
    /// The server ended it. It has a record, but does not count as an attempt.
    CutShort(String),
    /// The node could not take it. It has no record, and does not count as an attempt.
    Refused(String),
}

/// Makes the call, and keeps up to `keep` bytes of its reply's body. Returns once it is recorded.
pub async fn attempt(
    invoker: &Invoker,
    mut invocation: Invocation<Full<Bytes>>,
    slot: &Arc<WindowSlot>,
    keep: usize,
) -> AttemptOutcome {
    let (held, mut on_placed) = (slot.clone(), invocation.on_placed.take());
    let invocation = Invocation {
        deferrable: true,
        on_placed: Some(Box::new(move |placement| {
            held.place(placement.queued);
            if let Some(hear) = &mut on_placed {
                hear(placement);
            }
        })),
        ..invocation
    };
    let call = async { read(invoker.call(invocation).await?, keep).await };
    let error = match call.await {
        Ok(answered) => return answered,
        Err(error) => error,
    };
    let mut cause = error.to_string();
    cause.truncate(cause.floor_char_boundary(MAX_ERROR_BYTES));
    if !slot.is_placed() || error.is_refusal() {
        slot.refuse();
    }
    match error.blame() {
        Blame::Node if error.is_refusal() => AttemptOutcome::Refused(cause),
        Blame::Node => AttemptOutcome::CutShort(cause),
        Blame::Caller => AttemptOutcome::Final(cause),
        Blame::Function => AttemptOutcome::Failed(cause),
    }
}

async fn read(reply: Response<ReplyBody>, keep: usize) -> Result<AttemptOutcome, InvokeError> {
    let (head, mut reply) = reply.into_parts();
    let (mut body, mut truncated) = (Vec::new(), false);
    while let Some(frame) = reply.frame().await {
        let frame = frame.map_err(InvokeError::Failed)?;
        let data = frame.into_data().unwrap_or_default();
        let kept = data.len().min(keep - body.len());
        body.extend_from_slice(&data[..kept]);
        truncated |= kept < data.len();
    }
    let declared = head.extensions.get().map(|&DeclaredStatus(status)| status);
    if let Some(cause) = CallKind::Async.failure_in(head.status, declared) {
        return Ok(AttemptOutcome::Failed(cause));
    }
    let reply = Payload {
        headers: head.headers,
        body: body.into(),
    };
    Ok(AttemptOutcome::Succeeded { reply, truncated })
}
