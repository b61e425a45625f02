//! What the server stores and shows, and the rules for it. No I/O.

mod annotations;
mod app;
mod async_call;
mod audit;
mod call;
mod call_filter;
mod duration;
mod environment;
mod function;
mod history;
mod id;
mod image;
mod invoke_key;
mod moment;
mod outcome;
mod output;
mod package;
mod pattern;
mod recipient;
mod refusal;
mod resources;
mod retries;
mod rule;
mod syslog;
mod time;
mod token;
mod trial;
mod trigger;
mod variables;
mod volume;

pub use annotations::{Annotations, AnnotationsPatch, HTTP_ENDPOINT, INVOKE_ENDPOINT};
pub use app::{App, AppInput, DEFAULT_APP};
pub use async_call::{Amount, AsyncCall, AsyncState, Payload, QueueBounds, QueueFull};
pub use audit::{AuditOutcome, AuditRecord};
pub use call::{Call, CallKind, CallStatus, StartKind};
pub use call_filter::{CallFilter, SoughtText, parse_http_statuses, parse_statuses};
pub use duration::parse_duration;
pub use environment::{Environment, EnvironmentInput, PullPolicy};
pub use function::{
    Canary, CanaryInput, CanaryMove, CanaryState, FUNCTION_FIELDS, Failure, FieldKind, Function,
    FunctionInput, Origin, Protocol, Revision, RevisionCode, RevisionSettings, Sandbox, Score,
};
pub use history::{Ending, History, Resolution, Tally, Whose, Window};
pub use id::Id;
pub use image::{app_of_image, check_image, image_prefix, may_be_an_apps_image};
pub use invoke_key::InvokeKey;
pub use moment::parse_moment;
pub use outcome::CallOutcome;
pub use output::OutputPiece;
pub use package::{Build, BuildState, Builder, Content, Package, PackageKind, PackageMetadata};
pub use pattern::{Pattern, Segment};
pub use recipient::Recipient;
pub use refusal::Refusal;
pub use retries::{Retries, back_off};
pub use rule::Unit;
pub use syslog::{SyslogAddress, SyslogUrl};
pub use time::Time;
pub use token::{ANONYMOUS, Identity, Scope, Token, TokenInput};
pub use trial::{Proposal, ProposedApp, ProposedFunction, StartWhich, TrialOutcome, TrialStatus};
pub use trigger::{
    CronOptions, NatsOptions, OptionForm, Password, RateLimit, Share, Trigger, TriggerAuth,
    TriggerInput, TriggerJson, TriggerKind, TriggerOptions, User, WatchOptions, host_name,
    requested_host,
};
pub use variables::{Config, Secrets, VariablesPatch};
pub use volume::{Mount, Volume};

const MAX_NAME_BYTES: usize = 255;

/// As in Fn, an empty string in a request counts as absent.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Whether a body leaves out the id, or repeats the one in the path.
fn agrees(in_body: Option<String>, id: Id) -> bool {
    given(in_body).is_none_or(|text| text.parse() == Ok(id))
}

/// The characters of an app's or a trigger's name.
fn is_plain_name(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

/// Parses a request body. It goes through text because annotations keep theirs.
#[cfg(test)]
pub(crate) fn input<T: serde::de::DeserializeOwned>(body: serde_json::Value) -> T {
    serde_json::from_str(&body.to_string()).unwrap()
}
