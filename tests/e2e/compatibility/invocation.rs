//! `/invoke`: what reaches the function, and what comes back.

use http::Method;
use jiff::Timestamp;

use super::target::{Kind, Target, UNKNOWN_ID, assert_error, assert_is_id, text};
use crate::support::{Value, eventually, json};

#[tokio::test]
async fn the_request_reaches_the_function_as_a_post_to_call() {
    let target = Target::new().await;
    let function = target.deploy(json!({"timeout": 100})).await;
    let before = Timestamp::now().as_second();
    let reply = target
        .anonymous(Method::POST, &format!("/invoke/{}?lost=1", function.id))
        .test("Report", 1)
        .header("Content-Type", "application/x-thing")
        .header("X-Twice", "one")
        .header("X-Twice", "two")
        .header("Authorization", "Basic dTpw")
        .header("Fn-Intent", "cloudevent")
        .header("Fn-Call-Id", "mine")
        .header("Fn-Deadline", "2001-01-01T00:00:00Z")
        .header("Keep-Alive", "timeout=5")
        .header("Proxy-Authorization", "Basic dTpw")
        .body("hello")
        .await
        .expect(200);
    let after = Timestamp::now().as_second();
    assert_is_id(reply.call_id());
    let report = reply.json();
    assert_eq!(report["request_line"], "POST /call HTTP/1.1");
    assert_eq!(report["body_bytes"], 5);

    let headers = &report["headers"];
    let absent = || Value::Null;
    let expected = [
        ("host", json!(["localhost"])),
        ("content-type", json!(["application/x-thing"])),
        ("x-twice", json!(["one", "two"])),
        ("authorization", json!(["Basic dTpw"])),
        ("fn-intent", json!(["cloudevent"])),
        ("fn-call-id", json!([reply.call_id()])),
        ("keep-alive", absent()),
        ("proxy-authorization", absent()),
        ("fn-http-request-url", absent()),
        ("content-length", target.differs(absent(), json!(["5"]))),
        ("accept-encoding", target.differs(json!(["gzip"]), absent())),
    ];
    for (name, values) in expected {
        assert_eq!(headers[name], values, "{name}");
    }
    assert_eq!(headers["fn-deadline"].as_array().unwrap().len(), 1);
    let deadline: Timestamp = text(&headers["fn-deadline"][0]).parse().unwrap();
    let dispatched = deadline.as_second() - 100;
    assert!((before..=after + 1).contains(&dispatched), "{deadline}");

    let bare = target.report(&function).await;
    assert_eq!(bare["headers"]["content-type"], absent());
    assert_eq!(bare["body_bytes"], 0);
    target.finish().await;
}

#[tokio::test]
async fn the_reply_comes_back_untranslated() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let body: Vec<u8> = (0..=255).cycle().take(3000).collect();
    let reply = target
        .invoke(&function)
        .test("Header", "Content-Type: image/png")
        .test("Header", "X-Twice: one")
        .test("Header", "X-Twice: two")
        .test("Header", "Fn-Fdk-Version: fdk-test/1")
        .test("Header", "Fn-Http-Status: 418")
        .test("Header", "Fn-Http-H-X-Wrapped: yes")
        .test("Header", "Proxy-Authenticate: Basic")
        .body(body.clone())
        .await
        .expect(200);
    assert_eq!(reply.body, body);
    let expected: [(&str, &[&str]); 7] = [
        ("content-type", &["image/png"]),
        ("content-length", &["3000"]),
        ("x-twice", &["one", "two"]),
        ("fn-fdk-version", &["fdk-test/1"]),
        ("fn-http-status", &["418"]),
        ("fn-http-h-x-wrapped", &["yes"]),
        ("proxy-authenticate", &[]),
    ];
    for (name, values) in expected {
        assert_eq!(reply.header_values(name), values, "{name}");
    }

    // Fn collects a reply and measures it. fnserver passes it on as it comes.
    let request = target.invoke(&function).test("Reply-Bytes", 3_000_000);
    let long = request.test("Chunked", 1).await.expect(200);
    assert_eq!(long.body.len(), 3_000_000);
    let length = target.differs(Some("3000000"), None);
    assert_eq!(long.header("content-length"), length);
    target.finish().await;
}

#[tokio::test]
async fn a_function_is_found_by_id_and_on_fnserver_by_name() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let unknown = format!("/invoke/{UNKNOWN_ID}");
    let unknown = target.anonymous(Method::POST, &unknown).await;
    assert_error(&unknown, 404, "Fn not found");
    assert_eq!(unknown.header("fn-call-id"), None);

    let by_name = format!("/invoke/{}/{}", function.app_name, function.name);
    let reply = target.anonymous(Method::POST, &by_name).await;
    reply.expect(target.differs(404, 200));
    target.finish().await;
}

#[tokio::test]
async fn a_change_shows_at_once_and_on_fn_when_its_cache_expires() {
    let target = Target::new().await;
    let function = target.deploy(json!({"config": {"WORD": "old"}})).await;
    let word = async || target.report(&function).await["env"]["WORD"].take();
    assert_eq!(word().await, "old");
    target
        .update(&function, json!({"config": {"WORD": "new"}}))
        .await;
    match target.kind {
        Kind::Fn => eventually("the update", async || word().await == "new").await,
        Kind::Fnserver => assert_eq!(word().await, "new"),
    }
    target.delete(&function.path()).await.expect(204);
    let status = async || target.invoke(&function).await.status;
    match target.kind {
        Kind::Fn => eventually("the deletion", async || status().await == 404).await,
        Kind::Fnserver => assert_eq!(status().await, 404),
    }
    target.finish().await;
}

#[tokio::test]
async fn a_detached_call_has_no_output() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let request = target
        .invoke(&function)
        .header("Fn-Invoke-Type", "detached");
    let reply = request
        .body("unheard")
        .await
        .expect(target.differs(200, 202));
    assert_is_id(reply.call_id());
    assert_eq!(reply.text(), "");
    target.finish().await;
}
