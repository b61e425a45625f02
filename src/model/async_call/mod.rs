//! An async call, and its request or reply.

mod bounds;
mod progress;

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::bounds::{Amount, QueueBounds, QueueFull};
use super::{Call, CallKind, CallStatus, Id, Refusal, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AsyncCall {
    pub id: Id,
    pub app_id: Id,
    pub fn_id: Id,
    /// The revision that was called last, or that was the latest when the call was accepted.
    pub revision: u32,
    /// Whether the request named its revision. If not, each attempt calls the latest.
    pub pinned: bool,
    /// The trigger that made the call, and that chooses the revision of each attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger_id: Option<Id>,
    /// A timer's or a watch's `retries`. Absent for a call that has its function's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    pub state: AsyncState,
    /// How many attempts have ended since it was accepted or replayed.
    pub attempts: u32,
    /// How many times the server died while it was running.
    pub interruptions: u32,
    /// The ids of its call records, oldest first. The first has the call's own id.
    pub calls: Vec<Id>,
    /// Why it last failed, or had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// Whether the reply was too large to be kept whole.
    pub result_truncated: bool,
    /// The bytes kept of its request or, once it has succeeded, of its reply.
    pub size: u64,
    pub created_at: Time,
    /// The earliest time of its next attempt. Absent once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
}

/// The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AsyncState {
    Queued = 0,
    Running = 1,
    Succeeded = 2,
    Dead = 3,
}

/// A request or a reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl AsyncCall {
    pub const NOT_FOUND: Refusal = Refusal::NotFound(Cow::Borrowed("Async call not found"));

    /// A call that has just been accepted, and is due at once.
    pub fn new(id: Id, app_id: Id, fn_id: Id, revision: u32) -> Self {
        Self {
            id,
            app_id,
            fn_id,
            revision,
            pinned: false,
            trigger_id: None,
            retries: None,
            state: AsyncState::Queued,
            attempts: 0,
            interruptions: 0,
            calls: Vec::new(),
            error: None,
            idempotency_key: None,
            result_truncated: false,
            size: 0,
            created_at: Time(id.unix_millis().cast_signed()),
            due_at: Some(Time::now()),
            completed_at: None,
        }
    }

    /// The id that the latest attempt's record has, or that the first will have.
    pub fn attempt_id(&self) -> Id {
        self.calls.last().copied().unwrap_or(self.id)
    }

    /// A record of the latest attempt, which has not written one of its own.
    pub fn record(&self, status: CallStatus) -> Call {
        let id = self.attempt_id();
        Call {
            status,
            error: self.error.clone(),
            trigger_id: self.trigger_id,
            ..Call::new(id, self.app_id, self.fn_id, self.revision, CallKind::Async)
        }
    }

    /// What stands for the record of the first attempt, until that has ended.
    pub fn first_record(&self) -> Option<Call> {
        match (self.state, self.calls.len()) {
            (AsyncState::Queued, 0) => Some(self.record(CallStatus::Queued)),
            (AsyncState::Running, 1) => Some(self.record(CallStatus::Running)),
            _ => None,
        }
    }
}

impl Payload {
    /// The headers as they are stored: a line of `name:value` for each.
    pub fn header_lines(&self) -> Vec<u8> {
        let mut lines = Vec::new();
        for (name, value) in &self.headers {
            for part in [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"] {
                lines.extend_from_slice(part);
            }
        }
        lines
    }

    pub fn from_lines(lines: &[u8], body: Bytes) -> Self {
        let header = |line: &[u8]| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            let name = HeaderName::from_bytes(&line[..colon]).ok()?;
            Some((name, HeaderValue::from_bytes(&line[colon + 1..]).ok()?))
        };
        let headers = lines
            .split(|&byte| byte == b'\n')
            .filter_map(header)
            .collect();
        Self { headers, body }
    }

    pub fn size(&self) -> u64 {
        let lines = self.headers.iter();
        let lines = lines.map(|(name, value)| name.as_str().len() + value.len() + 2);
        (lines.sum::<usize>() + self.body.len()) as u64
    }
}
