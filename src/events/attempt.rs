//! One attempt at a call that is tried again if it fails, and the wait before the next.

use std::{fmt::Display, sync::Arc, time::Duration};

use agent::{CallError, Reply};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full};

use super::window::Ticket;
use crate::{
    invoker::{self, Invocation, Invoker},
    store::queue::Payload,
};

/// Tells the function which attempt this is, from 1.
pub const ATTEMPT: &str = "fn-attempt";

const LONGEST_DELAY: Duration = Duration::from_secs(300);
const MAX_ERROR_BYTES: usize = 1024;

pub enum Outcome {
    Succeeded {
        reply: Payload,
        truncated: bool,
    },
    Failed(String),
    /// The server ended it. It has a record, but does not count as an attempt.
    CutShort(String),
    /// The node had no room for it. It has no record, and does not count as an attempt.
    Refused(String),
}

/// Makes the call, and keeps up to `keep` bytes of its reply's body. Returns once it is recorded.
pub async fn attempt(
    invoker: &Invoker,
    invocation: Invocation<Full<Bytes>>,
    ticket: &Arc<Ticket>,
    keep: usize,
) -> Outcome {
    if let Err(refusal) = invoker.admit() {
        ticket.turn_away();
        return Outcome::Refused(refusal.to_string());
    }
    let held = ticket.clone();
    let on_placed = move |placement: &agent::Placement| held.place(placement.queued);
    let call = async { read(invoker.call_deferrable(invocation, on_placed).await?, keep).await };
    let error = match call.await {
        Ok(success) => return success,
        Err(error) => error,
    };
    let mut cause = error.to_string();
    cause.truncate(cause.floor_char_boundary(MAX_ERROR_BYTES));
    if !ticket.is_placed() {
        ticket.turn_away();
    }
    match error {
        _ if !ticket.is_placed() && invoker::is_refusal(&error) => Outcome::Refused(cause),
        CallError::Unrecorded(_) => Outcome::CutShort(cause),
        _ if invoker::is_refusal(&error) => Outcome::CutShort(cause),
        _ => Outcome::Failed(cause),
    }
}

async fn read(mut reply: Reply, keep: usize) -> Result<Outcome, CallError> {
    let (mut body, mut truncated) = (Vec::new(), false);
    while let Some(frame) = reply.body.frame().await.transpose()? {
        let data = frame.into_data().unwrap_or_default();
        let kept = data.len().min(keep - body.len());
        body.extend_from_slice(&data[..kept]);
        truncated |= kept < data.len();
    }
    let reply = Payload {
        headers: reply.headers,
        body: body.into(),
    };
    Ok(Outcome::Succeeded { reply, truncated })
}

/// The wait after this many failures in a row. It is stretched at random by up to a quarter, so
/// that calls which failed together do not return together.
pub fn back_off(first: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    let capped = doubled.min(LONGEST_DELAY.max(first));
    capped.mul_f64(rand::random_range(1.0..1.25))
}

/// Sets a header of the server's own. Control characters become spaces.
pub fn set_header(headers: &mut HeaderMap, name: &'static str, value: impl Display) {
    let text = value.to_string().replace(char::is_control, " ");
    if let Ok(value) = HeaderValue::try_from(text) {
        headers.insert(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_ceiling() {
        for (failures, least) in [(1, 1.0), (2, 2.0), (5, 16.0), (10, 300.0), (101, 300.0)] {
            let wait = back_off(Duration::from_secs(1), failures).as_secs_f64();
            assert!((least..=least * 1.25).contains(&wait), "{failures}: {wait}");
        }
    }
}
