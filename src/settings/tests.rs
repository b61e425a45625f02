use std::{path::Path, time::Duration};

use drivers::NamespaceReuse;

use super::{values::FOREVER, *};

fn load(flags: &[&str], variables: &[(&str, &str)]) -> Result<Settings, String> {
    let variables = variables
        .iter()
        .map(|&(name, value)| (name.to_owned(), value.into()))
        .collect();
    Settings::from_sources(flags.iter().map(OsString::from), &variables)
        .map_err(|error| error.to_string())
}

fn with(variables: &[(&str, &str)]) -> Settings {
    load(&[], variables).unwrap()
}

fn refusal(name: &str, value: &str) -> String {
    let refused = load(&[], &[(name, value)]).err();
    refused.unwrap_or_else(|| panic!("{name}={value} was accepted"))
}

#[test]
fn every_flag_is_named_after_its_variable() {
    for arg in declarations().get_arguments() {
        let from_flag = sources::flag(arg).replace("--", "fn_").replace('-', "_");
        let from_flag = from_flag.replace("fn_otel_", "otel_");
        assert_eq!(sources::variable(arg), from_flag.to_uppercase());
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "1\n").unwrap();
    let from_file = ("FN_PORT_FILE", file.path().to_str().unwrap());
    assert_eq!(with(&[("FN_PORT", "")]).http.port, 8080);
    assert_eq!(with(&[from_file]).http.port, 1);
    let both = with(&[from_file, ("FN_PORT", "2")]);
    assert_eq!(both.http.port, 2);
    assert_eq!(
        both.warnings,
        ["FN_PORT_FILE has no effect: FN_PORT is set too"]
    );

    let flags = ["--port", "3", "--sync-calls", "--allow-anonymous=false"];
    let flagged = load(&flags, &[("FN_PORT", "2"), ("FN_ALLOW_ANONYMOUS", "1")]).unwrap();
    assert_eq!(flagged.http.port, 3);
    assert!(flagged.storage.sync_calls && !flagged.access.allow_anonymous);
}

#[test]
fn fns_formats_are_understood() {
    let settings = with(&[
        ("FN_HTTP_IDLE_TIMEOUT", "2m5s"),
        ("FN_RESPONSE_WRITE_TIMEOUT", "90"),
        ("FN_REQUEST_HEADER_READ_TIMEOUT", "1.5s"),
        ("FN_REQUEST_BODY_READ_TIMEOUT", "0"),
        ("FN_MAX_REQUEST_SIZE", "0"),
        ("FN_FREEZE_IDLE_MSECS", "-1"),
        ("FN_HOT_START_TIMEOUT_MSECS", "9223372036854775807"),
        ("FN_EXPERIMENTAL_PREFORK_USE_ONCE", "2"),
        ("FN_DISABLE_READONLY_ROOTFS", "T"),
        ("FN_DOCKER_NETWORKS", " one\ttwo "),
        ("FN_DB_URL", "sqlite3:///app/data/fn.db?_busy_timeout=5"),
        ("FN_LOG_LEVEL", "DEBUG"),
        ("FN_API_CORS_ORIGINS", "https://A.example:443, http://b:81/"),
    ]);
    let http = &settings.http;
    assert_eq!(http.http_idle_timeout, Duration::from_secs(125));
    assert_eq!(http.response_write_timeout, Duration::from_secs(90));
    assert_eq!(http.request_header_read_timeout.as_millis(), 1500);
    assert_eq!(http.request_body_read_timeout, FOREVER);
    assert_eq!(http.max_body_bytes(), u64::MAX);
    let agent = settings.agent();
    assert_eq!((agent.freeze_after, agent.init_timeout), (None, FOREVER));
    assert!(!agent.sandbox.read_only_root);
    let docker = settings.docker(String::new(), String::new());
    assert_eq!(docker.prefork.reuse, NamespaceReuse::Never);
    assert_eq!(docker.networks, ["one", "two"]);
    assert_eq!(settings.storage.file(), Path::new("/app/data/fn.db"));
    assert_eq!(settings.storage.call_retention.as_secs(), 7 * 24 * 3600);
    assert_eq!(settings.logging.log_level, tracing::Level::DEBUG);
    let origins = settings.access.api_cors_origins.unwrap();
    assert_eq!(origins.listed, ["https://a.example", "http://b:81"]);
}

#[test]
fn a_bad_value_is_named_with_its_variable_and_the_reason() {
    for (name, value, reason) in [
        ("FN_PORT", "65536", "65535"),
        ("FN_HOST", "example.com", "IP address"),
        ("FN_MAX_REQUEST_SIZE", "10M", "digit"),
        ("FN_SYNC_CALLS", "yes", "true or false"),
        ("FN_SYNC_CALLS", "", "true or false"),
        ("FN_SHUTDOWN_TIMEOUT", "-5s", "2m5s"),
        ("FN_MAX_TIMEOUT", "10ms", "one second"),
        ("FN_FREEZE_IDLE_MSECS", "1s", "milliseconds"),
        ("FN_MAX_QUEUED_CALLS", "0", "above zero"),
        ("FN_PULL_POLICY", "often", "if-missing, always, never"),
        ("FN_LOG_DEST", "stdout", "file:///PATH"),
        ("FN_API_CORS_ORIGINS", "a.example", "http[s]://"),
        ("FN_PUBLIC_LB_URL", "lb:8080", "http://"),
        ("FN_API_TOKEN_FILE", "/no/such/file", "cannot read"),
    ] {
        let message = refusal(name, value);
        for part in [name, value, reason] {
            assert!(message.contains(part), "{part:?} is not in: {message}");
        }
    }
}

#[test]
fn a_refused_secret_is_not_repeated() {
    for (name, value) in [
        ("FN_API_TOKEN", "hunter2 and more"),
        ("FN_DB_URL", "mysql://fn:hunter2@db/fn"),
        ("FN_DB_URL", "postgres://fn:a/hunter2@db/fn"),
        ("FN_DB_URL", "postgres://fn:hunter2@db/fn?sslmode=yes"),
        ("FN_NODE_LEASE", "1s"),
        ("FN_NODE_HOST", "node:8080"),
    ] {
        let message = refusal(name, value);
        assert!(message.contains(name) && !message.contains("hunter2"));
    }
}

#[test]
fn an_empty_token_file_does_not_open_the_server() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let message = refusal("FN_API_TOKEN_FILE", file.path().to_str().unwrap());
    assert!(message.contains("FN_API_TOKEN"), "{message}");
}

#[test]
fn ignored_and_misspelled_variables_get_a_warning() {
    for (name, advice) in [
        ("FN_HOT_POLL_MSECS", "has no effect"),
        ("FN_ZIPKIN_URL_FILE", "has no effect"),
        ("FN_LOCAL_DEBUG", "has no effect"),
        ("FN_DOCKER_NETWORK", "did you mean FN_DOCKER_NETWORKS?"),
        ("FN_API_TOKNE_FILE", "did you mean FN_API_TOKEN?"),
        ("FN_QUEUE_TIMEOUT", "did you mean FN_QUEUE_TIMEOUT_MSECS?"),
        ("FN_TLS_KEY", "did you mean FN_TLS_KEY_FILE?"),
    ] {
        let warnings = with(&[(name, "true")]).warnings;
        assert!(
            matches!(&warnings[..], [line] if line.starts_with(name) && line.contains(advice)),
            "{name}: {warnings:?}"
        );
    }
    let quiet = with(&[
        ("FN_LOCAL_DEBUG", "false"),
        ("FN_LOCAL_DEBUG_PORT", "5678"),
        ("FN_API_URL", "http://localhost:8080"),
        ("FN_SOMETHING_OF_MY_OWN", "1"),
    ]);
    assert_eq!(quiet.warnings, [""; 0]);
}
