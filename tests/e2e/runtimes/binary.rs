use std::fs;

use super::{Runtime, zip_of};
use crate::support::{assert_contains, json};

#[tokio::test]
async fn binary_runs_a_script_for_each_call() {
    let binary = Runtime::start("binary").await;
    binary.check_probe("func", "to stderr\n").await;
    binary.server.finish().await;
}

#[tokio::test]
async fn binary_keeps_headers_from_replacing_variables() {
    let binary = Runtime::start("binary").await;
    let function = binary.deploy("env", json!({})).await;
    let path = binary.server.create_trigger(&function, "/env").await;
    let request = binary.server.get(&format!("{path}?a=b"));
    let request = request.header("Proxy", "$(false)");
    let request = request.header("X_Forwarded_For", "forged");
    let request = request.header("Twice", 1).header("Twice", 2);
    let variables = request.await.expect(200).text();
    for line in [
        "FN_HEADER_PROXY=$(false)\n",
        "FN_HEADER_X_FORWARDED_FOR=127.0.0.1\n",
        "FN_HEADER_TWICE=1, 2\n",
        "FN_QUERY=a=b\n",
    ] {
        assert_contains(&variables, line);
    }
    assert!(!variables.contains("HTTP_PROXY"), "{variables}");
    binary.server.finish().await;
}

#[tokio::test]
async fn binary_says_why_a_program_fails() {
    let binary = Runtime::start("binary").await;
    let bad_status = "echo 'Status: soon' >$FN_REPLY_HEADERS";
    for (code, explanation) in [
        ("#!/usr/bin/absent\n", "interpreter /usr/bin/absent"),
        ("echo why; exit 7", "why\nThe handler failed: it exited"),
        (bad_status, "is not a status from 200 to 599"),
    ] {
        let function = binary.deploy(code, json!({})).await;
        assert_contains(binary.failure(&function).await, explanation);
    }
    binary.server.finish().await;
}

#[tokio::test]
async fn binary_runs_programs_that_lost_their_executable_bit() {
    let binary = Runtime::start("binary").await;
    let program = fs::read("/bin/cat").unwrap();
    let package = zip_of(&[("bin/cat", program), ("README", Vec::new())]);
    let function = binary.deploy(package, json!({"handler": "bin/cat"})).await;
    assert_eq!(binary.answer(&function, "meow").await, "meow");
    binary.server.finish().await;
}

#[tokio::test]
async fn binary_builds_run_the_build_script() {
    let binary = Runtime::start("binary").await;
    let source = zip_of(&[("build.sh", "echo built >made"), ("func", "cat made")]);
    let package = binary.upload("source", source).await;
    let function = binary.deploy_package(&package, json!({})).await;
    assert_eq!(binary.answer(&function, "").await, "built\n");

    let source = zip_of(&[("build.sh", "echo no luck; exit 1"), ("func", "")]);
    binary.check_failed_build(source, "no luck").await;
    binary.server.finish().await;
}
