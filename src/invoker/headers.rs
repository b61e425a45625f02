//! The one policy for headers that only the server may set.
//!
//! A function decides what to believe by them: that a trigger called it, from which address, with
//! which parameters. So every request loses them on its way in, before the server adds its own.

use std::fmt::Display;

use agent::Intent;
use http::{HeaderMap, HeaderName, HeaderValue};

pub const CALL_ID: &str = "fn-call-id";
/// Which attempt this is, from 1.
pub const ATTEMPT: &str = "fn-attempt";
/// The id that all attempts at an async call share.
pub const ASYNC_ID: &str = "fn-async-id";
pub const TRIGGER_NAME: &str = "fn-trigger-name";
/// Who signed in, by a trigger's Basic authentication.
pub const TRIGGER_USER: &str = "fn-trigger-user";
/// What happened in a watch's event, and to what.
pub const TRIGGER_ACTION: &str = "fn-trigger-action";
pub const TRIGGER_OBJECT: &str = "fn-trigger-object";
/// The event was too large for the queue.
pub const TRIGGER_BODY_OMITTED: &str = "fn-trigger-body-omitted";
/// The function that made the call, and the call that it was running.
pub const CALLER_NAME: &str = "fn-caller-name";
pub const CALLER_FN_ID: HeaderName = HeaderName::from_static("fn-caller-fn-id");
pub const CALLER_CALL_ID: &str = "fn-caller-call-id";
/// The tick that a timer's call is for.
pub const SCHEDULED_TIME: &str = "fn-scheduled-time";
pub const MESSAGE_ID: &str = "fn-message-id";
pub const MESSAGE_SUBJECT: &str = "fn-message-subject";
/// Followed by the name of a path's parameter.
pub const PARAMETER_PREFIX: &str = "fn-param-";
pub const FORWARDED_FOR: &str = "x-forwarded-for";
/// On the server's own answer for a path in a trigger's `no_wake`.
pub const RESTING: &str = "fn-resting";
const INTENT: &str = "fn-intent";

const RESERVED: [&str; 7] = [
    CALL_ID,
    "fn-deadline",
    INTENT,
    ATTEMPT,
    ASYNC_ID,
    SCHEDULED_TIME,
    FORWARDED_FOR,
];
const RESERVED_PREFIXES: [&str; 4] = ["fn-http-", PARAMETER_PREFIX, "fn-trigger-", "fn-message-"];
/// The server itself acts on these, so not even a trusted proxy may send them.
const INTERNAL_PREFIXES: [&str; 2] = ["fn-queued-", "fn-caller-"];

/// What the server says to a caller, and a function therefore may not.
const RESERVED_IN_REPLIES: [&str; 4] =
    [CALL_ID, "fn-escaped-status", "fn-result-truncated", RESTING];
/// It would let a function's page put a service worker in front of the dashboard.
const SERVICE_WORKER_ALLOWED: &str = "service-worker-allowed";

/// Whose headers they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// A client of `/invoke`, which may still say that its body is a CloudEvent.
    InvokeClient,
    /// A trusted proxy on `/invoke`, which may be a gateway with triggers of its own.
    Gateway,
    TriggerClient,
    /// A message's publisher. Messages that the server published have more names that begin `Fn-`,
    /// so all of those are reserved.
    Publisher,
}

/// Removes what is reserved, and what was meant for one connection only.
pub fn screen_request(headers: &mut HeaderMap, sender: Sender) {
    agent::remove_hop_by_hop(headers);
    let is_forged = |name: &HeaderName, value: &HeaderValue| {
        if !name.as_str().starts_with(['f', 'x']) {
            return false;
        }
        // Some runtimes cannot tell `_` from `-`.
        let name = name.as_str().replace('_', "-");
        match sender {
            _ if INTERNAL_PREFIXES.iter().any(|p| name.starts_with(p)) => true,
            Sender::Gateway => false,
            Sender::InvokeClient if name == INTENT => value != "cloudevent",
            Sender::Publisher if name.starts_with("fn-") => true,
            _ => {
                RESERVED.contains(&&*name) || RESERVED_PREFIXES.iter().any(|p| name.starts_with(p))
            }
        }
    };
    let forged = headers
        .iter()
        .filter(|(name, value)| is_forged(name, value));
    for name in forged.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Whether the call came through a host name, where nothing of the server's own is served.
pub fn has_own_origin(intent: &Intent) -> bool {
    matches!(intent, Intent::Http(origin) if origin.prefix_bytes == 0)
}

pub fn screen_reply(headers: &mut HeaderMap, has_own_origin: bool) {
    let is_reserved = |name: &&HeaderName| {
        RESERVED_IN_REPLIES.contains(&name.as_str())
            || (!has_own_origin && name.as_str() == SERVICE_WORKER_ALLOWED)
    };
    while let Some(name) = headers.keys().find(is_reserved).cloned() {
        headers.remove(name);
    }
}

/// Sets a header of the server's own. Control characters become spaces.
pub fn set(headers: &mut HeaderMap, name: &str, value: impl Display) {
    let text = value.to_string().replace(char::is_control, " ");
    let value = HeaderValue::from_bytes(text.as_bytes());
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value) {
        headers.insert(name, value);
    }
}
