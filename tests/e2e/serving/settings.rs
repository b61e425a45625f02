//! Settings, as the person who starts the server meets them.

use std::{fs, net::TcpListener};

use crate::support::*;

#[tokio::test]
async fn help_lists_variables_and_defaults_but_no_secret() {
    let mut command = fnserver();
    command.arg("--help").envs([
        ("FN_API_TOKEN", "hunter2"),
        ("FN_DOCKER_AUTH", "hunter2"),
        ("FN_DB_URL", "postgres://fn:hunter2@db/fn"),
        ("FN_PORT_FILE", "/no/such/file"),
    ]);
    let help = run(&mut command).await.success();
    for part in ["--port", "FN_PORT", "8080", "FN_API_TOKEN", "_FILE"] {
        assert_contains(&help, part);
    }
    assert!(!help.contains("hunter2"), "{help}");
}

#[tokio::test]
async fn a_bad_setting_is_named_before_anything_is_created() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken_port = taken.local_addr().unwrap().port().to_string();
    for (name, value) in [
        ("FN_PORT", "eighty"),
        ("FN_PORT", &taken_port),
        ("FN_HOST", "0.0.0.0"),
        ("FN_FREEZE_IDLE_MSECS", "1s"),
        ("FN_API_TOKEN_FILE", "missing"),
        ("FN_TLS_CERT_FILE", "without-a-key.pem"),
        ("FN_LOG_DEST", "file:///no/such/directory/log"),
    ] {
        let mut server = Server::builder().env(name, value).prepare();
        assert_contains(server.fail_to_start().await, name);
        assert!(!server.database().exists(), "{name}={value}");
        server.finish().await;
    }
}

#[tokio::test]
async fn a_start_that_fails_later_says_why_and_leaves_no_directory() {
    for (name, value) in [
        ("DOCKER_HOST", "unix:///no/such/docker.sock"),
        ("FN_ENGINE", "kubernetes"),
        ("FN_IOFS_PATH", "/no/such/directory"),
        ("FN_IOFS_DOCKER_PATH", &unique("no-such-volume")),
    ] {
        let mut server = Server::builder().env(name, value).prepare();
        let said = server.fail_to_start().await;
        assert_contains(&said, name);
        assert_contains(&said, value);
        assert_eq!(fs::read_dir(server.home().join("iofs")).unwrap().count(), 0);
        server.finish().await;
    }
}

#[tokio::test]
async fn variables_with_no_effect_get_a_warning_and_the_server_starts() {
    let server = Server::builder()
        .env("FN_EXPERIMENTAL_PREFORK_IMAGE", "busybox")
        .env("FN_MAX_PID", 10)
        .env("FN_LOCAL_DEBUG", false)
        .env("FN_API_URL", "http://localhost:8080")
        .start()
        .await;
    let mut warnings = server.logs();
    warnings.retain(|line| line["level"] == "WARN");
    let warnings: Vec<_> = warnings.iter().map(|line| &line["message"]).collect();
    assert_eq!(
        warnings,
        [
            "FN_EXPERIMENTAL_PREFORK_IMAGE has no effect: the pool runs a built-in program",
            "FN_MAX_PID is not a setting: did you mean FN_MAX_PIDS?",
        ]
    );
    server.finish().await;
}
