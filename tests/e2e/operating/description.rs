//! `/openapi.json` against the real server, through schemathesis.

use axum::Router;
use tokio::{net::TcpListener, process::Command};

use super::specimens;
use crate::support::*;

/// What the replies must hold to. Left out are the checks that a request is taken exactly when it fits
/// its schema: like Fn, the server forgives some that do not, and it has rules that no schema states.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";

#[tokio::test]
async fn generated_requests_get_no_500_and_replies_match_the_description() {
    // `hooks.py` points every address and image at this, which answers 404.
    let mock = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mock_address = mock.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(mock, Router::new()).into_future());
    let mut server = Server::builder()
        .env("FN_PULL_POLICY", "never")
        .env("FN_DISABLE_TIMERS", true)
        .env("FN_MAX_STANDBY", 0)
        .env("FN_MAX_TOTAL_MEMORY_BYTES", 256 * MIB)
        .env("FN_BUILD_MEMORY_BYTES", 64 * MIB)
        .start()
        .await;
    let mut existing = json!({});
    for path in specimens::create(&mut server, &format!("tcp://{mock_address}")).await {
        let list = server.get(&path).await;
        let Ok(list) = serde_json::from_slice::<Value>(&list.body) else {
            continue;
        };
        if let Some(id) = list["items"]
            .as_array()
            .and_then(|all| all.last()?.get("id"))
        {
            existing[path.split('?').next().unwrap()] = id.clone();
        }
    }

    // The `coverage` and `stateful` phases are left out to bound the time.
    let mut schemathesis = Command::new(tool("schemathesis").await);
    schemathesis
        .args(["run", &server.url("/openapi.json"), "--checks", CHECKS])
        .args(["--phases=examples,fuzzing", "--max-examples=15", "--seed=1"])
        .args(["--no-shrink", "--generation-database=none", "--no-color"])
        .args(["--suppress-health-check=all", "--request-timeout=90"])
        .arg("--max-redirects=0")
        .env(
            "SCHEMATHESIS_HOOKS",
            repository().join("tests/e2e/operating/hooks.py"),
        )
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("NO_PROXY", "*")
        .env("MOCK_ADDRESS", mock_address)
        .env("EXISTING_IDS", existing.to_string())
        .current_dir(server.home())
        .kill_on_drop(true);
    // It is one long computation, which a loaded machine stretches past the usual bound.
    let output = tokio::time::timeout(8 * PATIENCE, schemathesis.output()).await;
    let output = output.unwrap().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{said}");
    assert!(output.status.success());

    let description = server.read("/openapi.json").await;
    let paths = description["paths"].as_object().unwrap().values();
    let operations: usize = paths.map(|path| path.as_object().unwrap().len()).sum();
    assert_contains(said, &format!("Tested: {operations}"));
    server.finish().await;
}
