//! The record of one call.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, Time};

// A client reads the enums as types of its own, which also take a newer server's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(bound = "")]
pub struct Call<Kind = CallKind, Status = CallStatus, Start = StartKind> {
    pub id: Id,
    pub app_id: Id,
    pub fn_id: Id,
    /// The revision of the function that was called.
    pub revision: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger_id: Option<Id>,
    /// The function that made this call, through `FN_GATEWAY_URL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_fn_id: Option<Id>,
    /// The call of that function during which it did so, if the server could tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_call_id: Option<Id>,
    #[serde(rename = "type")]
    #[schema(value_type = CallKind)]
    pub kind: Kind,
    #[schema(value_type = CallStatus)]
    pub status: Status,
    /// Why the call failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The request's method. A call that is not to an HTTP trigger has `POST`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The request's path after `/t/APP`, without the query. A call that is not to an HTTP trigger
    /// has `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The status that the function answered with. Absent if it gave none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// When the call got its id.
    pub created_at: Time,
    /// When a container took the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// Absent if no container took the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<StartKind>)]
    pub start: Option<Start>,
    /// Microseconds spent waiting for anything but a container's start-up.
    pub queue_us: u64,
    /// Microseconds spent waiting for the container's start-up.
    pub startup_us: u64,
    /// Microseconds from handing the call to the container to the end of its reply.
    pub run_us: u64,
    /// The most memory that the container had used by the end of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// The container's CPU time since its previous call, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_us: Option<u64>,
}

impl Call {
    /// The record of a call that has just arrived.
    pub fn new(id: Id, app_id: Id, fn_id: Id, revision: u32, kind: CallKind) -> Self {
        Self {
            id,
            app_id,
            fn_id,
            revision,
            trigger_id: None,
            caller_fn_id: None,
            caller_call_id: None,
            kind,
            status: CallStatus::Running,
            error: None,
            method: None,
            path: None,
            http_status: None,
            created_at: Time(id.unix_millis().cast_signed()),
            started_at: None,
            completed_at: None,
            start: None,
            queue_us: 0,
            startup_us: 0,
            run_us: 0,
            peak_memory_bytes: None,
            cpu_us: None,
        }
    }

    /// What the record of a running call becomes once its server has died.
    pub fn lost(mut self) -> Self {
        self.status = CallStatus::Lost;
        let cause = "the server stopped while the call was running";
        self.error.get_or_insert_with(|| cause.into());
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    Sync,
    Detached,
    Async,
}

impl CallKind {
    /// Why a reply with this status means that the call failed, if it does. A 4xx is an answer for
    /// a caller who waits, but work that the server delivers has then not been done. A 4xx that
    /// the function `declared` in a reply of 200 is its handler's own answer, and no failure.
    pub fn failure_in(self, status: StatusCode, declared: Option<StatusCode>) -> Option<String> {
        let lowest = match (self, declared) {
            (Self::Async, None) => 400,
            _ => 500,
        };
        let status = declared.unwrap_or(status).as_u16();
        (status >= lowest).then(|| format!("the function answered with status {status}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// An async call that has not begun yet.
    Queued,
    /// It has not ended yet. While it waits for a container, it has no `started_at`.
    Running,
    Success,
    Timeout,
    Error,
    /// It was running when the server died.
    Lost,
    /// It was ended on request.
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartKind {
    /// The function was already running, and the call waited for no start.
    Hot,
    /// A parked container was released.
    Standby,
    /// A container had to be started.
    Cold,
    /// A sleeping container was woken.
    Wake,
    /// A running container started another worker.
    Worker,
}
