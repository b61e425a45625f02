//! `/t`: how HTTP is wrapped for the function, and unwrapped for the caller.

use http::Method;

use super::target::{Kind, Target, assert_error, assert_is_id, text};
use crate::support::{Value, json};

#[tokio::test]
async fn the_request_is_wrapped_and_cannot_be_forged() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let path = target.create_trigger(&function, "/hook").await + "?a=1%202&a=b";
    let reply = target
        .anonymous(Method::PATCH, &path)
        .test("Report", 1)
        .header("Content-Type", "application/x-thing")
        .header("X-Twice", "one")
        .header("X-Twice", "two")
        .header("Authorization", "Basic dTpw")
        .header("Keep-Alive", "timeout=5")
        .header("Fn-Intent", "forged")
        .header("Fn-Http-Method", "FORGED")
        .header("Fn-Http-Request-Url", "forged")
        .header("Fn-Call-Id", "forged")
        .header("Fn-Invoke-Type", "detached")
        .header("Fn-Param-Id", "forged")
        .header("X-Forwarded-For", "forged")
        .body("hello")
        .await
        .expect(200);
    let report = reply.json();
    assert_eq!(report["request_line"], "POST /call HTTP/1.1");
    assert_eq!(report["body_bytes"], 5);

    let headers = &report["headers"];
    let absent = || Value::Null;
    let only_on_fn = || target.differs(json!(["forged"]), absent());
    let expected = [
        ("fn-intent", json!(["httprequest"])),
        ("fn-http-method", json!(["PATCH"])),
        ("fn-http-request-url", json!([target.url(&path)])),
        ("fn-call-id", json!([reply.call_id()])),
        ("content-type", json!(["application/x-thing"])),
        ("fn-http-h-x-twice", json!(["one", "two"])),
        ("fn-http-h-authorization", json!(["Basic dTpw"])),
        ("fn-http-h-content-length", json!(["5"])),
        ("fn-http-h-fn-intent", only_on_fn()),
        ("fn-http-h-content-type", absent()),
        ("fn-http-h-keep-alive", absent()),
        ("fn-http-h-host", absent()),
        ("x-twice", absent()),
        ("authorization", absent()),
        ("fn-http-h-fn-param-id", only_on_fn()),
        (
            "fn-http-h-x-original-forwarded-for",
            target.differs(absent(), json!(["forged"])),
        ),
    ];
    for (name, values) in expected {
        assert_eq!(headers[name], values, "{name}");
    }
    let caller = &headers["fn-http-h-x-forwarded-for"][0];
    match target.kind {
        Kind::Fn => assert_eq!(caller, "forged"),
        Kind::Fnserver => assert!(text(caller).parse::<std::net::IpAddr>().is_ok(), "{caller}"),
    }

    for method in ["GET", "POST", "PUT", "DELETE", "OPTIONS", "TRACE"] {
        let request = target.anonymous(method.parse().unwrap(), &path);
        let report = request.test("Report", 1).await.expect(200).json();
        assert_eq!(report["headers"]["fn-http-method"], json!([method]));
    }
    target.finish().await;
}

#[tokio::test]
async fn the_reply_is_unwrapped() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let path = target.create_trigger(&function, "/hook").await;
    let call = |method| target.anonymous(method, &path).test("Reply", "hello");
    let reply = call(Method::GET)
        .test("Header", "Fn-Http-Status: 418")
        .test("Header", "Content-Type: text/x-tea")
        .test("Header", "Fn-Http-H-Set-Cookie: a=1")
        .test("Header", "Fn-Http-H-Set-Cookie: b=2")
        .test("Header", "X-Bare: dropped")
        .test("Header", "Fn-Fdk-Version: fdk-test/1")
        .await
        .expect(418);
    assert_eq!(reply.text(), "hello");
    assert_is_id(reply.call_id());
    let expected: [(&str, &[&str]); 7] = [
        ("content-type", &["text/x-tea"]),
        ("content-length", &["5"]),
        ("set-cookie", &["a=1", "b=2"]),
        ("fn-http-h-set-cookie", &[]),
        ("fn-http-status", &[]),
        ("x-bare", &[]),
        ("fn-fdk-version", &[]),
    ];
    for (name, values) in expected {
        assert_eq!(reply.header_values(name), values, "{name}");
    }

    let statuses = [
        ("soon", 200, "hello"),
        ("0", 200, "hello"),
        ("302", 302, "hello"),
        ("502", 502, "hello"),
        ("204", 204, ""),
        ("304", 304, ""),
    ];
    for (asked, status, body) in statuses {
        let reply = call(Method::GET).test("Header", format!("Fn-Http-Status: {asked}"));
        assert_eq!(reply.await.expect(status).text(), body, "{asked}");
    }
    assert_eq!(call(Method::HEAD).await.expect(200).text(), "");

    let failed = call(Method::GET).test("Status", 502).await;
    assert_error(&failed, 502, "function failed");
    assert_is_id(failed.call_id());
    target.finish().await;
}

#[tokio::test]
async fn a_path_must_equal_a_source() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    for source in [
        "/",
        "/a/b",
        "/dir/",
        "/two words",
        "/users/{id}",
        "/files/*",
    ] {
        target.create_trigger(&function, source).await;
    }
    let patterns = target.differs(404, 200);
    let paths = [
        ("", 200),
        ("/", 200),
        ("/a/b", 200),
        ("/%61/b", 200),
        ("/dir/", 200),
        ("/two%20words", 200),
        ("/a", 404),
        ("/a/b/", 404),
        ("/a/b/c", 404),
        ("/A/b", 404),
        ("/dir", 404),
        ("/users/7", patterns),
        ("/files/a/b.txt", patterns),
    ];
    for (path, status) in paths {
        let url = format!("/t/{}{path}", function.app_name);
        let reply = target.anonymous(Method::GET, &url).await;
        assert_eq!(reply.status, status, "{path}: {}", reply.text());
        if status == 404 {
            assert_error(&reply, 404, "Trigger not found");
        }
    }
    let no_app = format!("/t/{}/a/b", target.app_name());
    assert_error(
        &target.anonymous(Method::GET, &no_app).await,
        404,
        "App not found",
    );
    target.finish().await;
}
