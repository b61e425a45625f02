//! The ways of the FDKs: the real Python one, and the test function imitating Java's and Ruby's.

use std::time::Duration;

use http::Method;

use super::target::{Kind, Target, assert_error};
use crate::support::{TempImage, assert_contains, image, json};

/// Long enough for the container to be frozen, and for an open connection to kill the Ruby style.
const GAP: Duration = Duration::from_millis(1500);

#[tokio::test]
async fn the_python_fdk_serves_a_trigger() {
    let base = image("testdata/python-fdk").await;
    let dockerfile = format!("FROM {base}\nCOPY func.py /function/\n");
    let files = [("func.py", &include_bytes!("web_function.py")[..])];
    let image = TempImage::build(&dockerfile, &files).await;
    let target = Target::new().await;
    let fields = json!({"image": image.name, "memory": 256});
    let function = target.deploy_single(fields).await;
    let path = target.create_trigger(&function, "/web").await + "?a=1%202";

    let call = async |method: Method, body: &'static str| {
        let request = target.anonymous(method.clone(), &path);
        let reply = request.header("X-Question", "why").body(body).await;
        let reply = reply.expect(201);
        let seen = json!({
            "method": method.as_str(), "url": target.url(&path), "question": "why", "body": body,
            "call_id": reply.call_id(),
        });
        assert_eq!(reply.json(), seen);
        assert_eq!(reply.header_values("content-type"), ["application/json"]);
        target.settle().await;
        reply.header("x-process").unwrap().to_owned()
    };
    let process = call(Method::GET, "").await;
    assert_eq!(call(Method::PUT, "héllo").await, process);
    tokio::time::sleep(GAP).await;
    assert_eq!(call(Method::DELETE, "").await, process);

    let failed = target.anonymous(Method::POST, &path).body("raise").await;
    assert_error(&failed, 502, "function failed");
    assert!(!failed.text().contains("asked to raise"), "{failed:?}");
    if target.kind == Kind::Fnserver {
        let log = target.call_log(&function, failed.call_id()).await;
        assert_contains(log, "asked to raise");
    }
    target.settle().await;
    assert_eq!(call(Method::POST, "again").await, process);
    target.finish().await;
}

/// One process must answer every call, over exactly one connection each: a probe, a spare
/// connection or a call sent twice would show in its counts.
async fn serves_one_call_per_connection(style: &str) {
    let target = Target::new().await;
    let config = json!({"config": {"TEST_STYLE": style}});
    let function = target.deploy_single(config).await;
    let trigger = target.create_trigger(&function, "/hook").await;
    let instance = target.instance(&function).await;

    for length in [0, 5, 1_000_000] {
        let request = target.invoke(&function).test("Reply-Bytes", length);
        let reply = request.body(vec![b'q'; length]).await.expect(200);
        assert_eq!(reply.body.len(), length);
        assert_eq!(reply.header("connection"), None);
        target.settle().await;
    }
    let failed = target.invoke(&function).test("Status", 502).await;
    assert_error(&failed, 502, "function failed");

    tokio::time::sleep(GAP).await;
    let request = target.anonymous(Method::PUT, &trigger).body("hello");
    let reply = request.test("Header", "Fn-Http-Status: 201").await;
    assert_eq!(reply.expect(201).text(), "hello");

    target.settle().await;
    let report = target.report(&function).await;
    assert_eq!(report["instance"], instance);
    assert_eq!(
        (&report["calls"], &report["connections"]),
        (&json!(7), &json!(7))
    );
    // Java before version 12 parses no other zone.
    let deadline = report["headers"]["fn-deadline"][0].as_str().unwrap();
    assert!(deadline.ends_with('Z'), "{deadline}");
    target.finish().await;
}

#[tokio::test]
async fn a_java_reply_ends_when_its_connection_closes() {
    serves_one_call_per_connection("java").await;
}

#[tokio::test]
async fn a_ruby_function_gets_no_connection_without_a_call() {
    serves_one_call_per_connection("ruby").await;
}
