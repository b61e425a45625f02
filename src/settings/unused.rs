//! Warnings about variables that are set but have no effect.

use clap::Command;

use super::sources::{Variables, variable};

/// Variables of Fn's, current and retired, and why they do nothing here.
pub const IGNORED: &[(&[&str], &str)] = &[
    (
        &[
            "FN_NODE_TYPE",
            "FN_GRPC_PORT",
            "FN_RUNNER_API_URL",
            "FN_RUNNER_ADDRESSES",
            "FN_PLACER",
            "FN_EXECUTION_HEADROOM",
        ],
        "the server is always one whole node",
    ),
    (
        &["FN_DS_DB_PING_MAX_RETRIES", "FN_MQ_URL", "FN_LOGSTORE_URL"],
        "everything is stored in the database at FN_DB_URL",
    ),
    (
        &[
            "FN_HOT_POLL_MSECS",
            "FN_HOT_LAUNCHER_TIMEOUT_MSECS",
            "FN_ASYNC_CHEW_POLL_MSECS",
        ],
        "the scheduler does not poll",
    ),
    (
        &["FN_EJECT_IDLE_MSECS"],
        "any idle container can be evicted",
    ),
    (
        &["FN_CALL_END_TIMEOUT_MSECS", "FN_MAX_CALL_END_STACKING"],
        "a call is recorded before its reply ends",
    ),
    (
        &[
            "FN_EXPERIMENTAL_PREFORK_IMAGE",
            "FN_EXPERIMENTAL_PREFORK_CMD",
        ],
        "the pool runs a built-in program",
    ),
    (&["FN_DISABLE_TINI"], "containers always have an init"),
    (
        &["FN_ENABLE_READONLY_ROOTFS"],
        "the root is read-only unless FN_DISABLE_READONLY_ROOTFS is set",
    ),
    (&["FN_MAX_LOG_SIZE"], "use FN_MAX_LOG_SIZE_BYTES"),
    (
        &["FN_ZIPKIN_URL", "FN_JAEGER_URL"],
        "traces are sent over OTLP, to OTEL_EXPORTER_OTLP_ENDPOINT",
    ),
    (
        &["FN_PROCESS_COLLECTOR_LIST"],
        "other processes are not measured",
    ),
    (&["FN_RID_HEADER"], "calls are identified by Fn-Call-Id"),
    (
        &["FN_LOCAL_DEBUG", "FN_LOCAL_DEBUG_PORT"],
        "no port of a function's container is published",
    ),
];

/// Values that ask for what happens anyway. `fn start` always sets the first two.
const HARMLESS: &[(&str, &str)] = &[
    ("FN_LOCAL_DEBUG", "false"),
    ("FN_LOCAL_DEBUG_PORT", "5678"),
    ("FN_NODE_TYPE", "full"),
];

/// Read by clients, which often share the server's environment.
const FOR_CLIENTS: &[&str] = &[
    "FN_API_URL",
    "FN_COMMIT",
    "FN_CONTEXT",
    "FN_REGISTRY",
    "FN_SERVER",
    "FN_TOKEN",
];

pub fn warnings(declared: &Command, variables: &Variables) -> Vec<String> {
    let known: Vec<&str> = declared.get_arguments().map(variable).collect();
    variables
        .iter()
        .filter(|(name, value)| name.starts_with("FN_") && !value.is_empty())
        .filter(|(name, value)| !HARMLESS.contains(&(name, &value.to_string_lossy())))
        .filter_map(|(name, _)| warning(name, &known, variables))
        .chain(grpc_warning(variables))
        .collect()
}

/// A collector's HTTP port takes either encoding, so only gRPC is worth a warning.
fn grpc_warning(variables: &Variables) -> Option<String> {
    const NAME: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
    (variables.get(NAME)? == "grpc")
        .then(|| format!("{NAME} has no effect: spans are sent over HTTP, usually to port 4318"))
}

fn warning(name: &str, known: &[&str], variables: &Variables) -> Option<String> {
    if known.contains(&name) || FOR_CLIENTS.contains(&name) {
        return None;
    }
    let stem = name.strip_suffix("_FILE").unwrap_or(name);
    if known.contains(&stem) {
        let is_overridden = variables.get(stem).is_some_and(|value| !value.is_empty());
        return is_overridden.then(|| format!("{name} has no effect: {stem} is set too"));
    }
    if let Some((_, reason)) = IGNORED.iter().find(|(names, _)| names.contains(&stem)) {
        return Some(format!("{name} has no effect: {reason}"));
    }
    let meant = nearest(stem, known)?;
    Some(format!("{name} is not a setting: did you mean {meant}?"))
}

/// The setting that `name` misspells, or that it names but for a last word such as `_MSECS`.
fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let allowed_edits = (name.len() / 8).clamp(1, 3);
    let lacks_last_word = |setting: &str| {
        name.matches('_').count() > 1
            && setting.rsplit_once('_').map(|(start, _)| start) == Some(name)
    };
    known
        .iter()
        .map(|&setting| (strsim::damerau_levenshtein(name, setting), setting))
        .filter(|&(edits, setting)| edits <= allowed_edits || lacks_last_word(setting))
        .min()
        .map(|(_, setting)| setting)
}
