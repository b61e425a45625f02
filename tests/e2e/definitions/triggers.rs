//! Path parameters and methods.

use http::Method;

use super::{new_trigger, path_of, report};
use crate::support::*;

#[tokio::test]
async fn the_most_specific_trigger_gets_the_call_and_its_parameters() {
    let server = Server::start().await;
    let function = server.deploy(json!({})).await;
    let mut ids = Vec::new();
    for fields in [
        json!({"source": "/orders/new"}),
        json!({"source": "/orders/{id}", "methods": ["get"]}),
        json!({"source": "/orders/{key}", "methods": ["PUT"]}),
        json!({"source": "/files/{owner}/{*path}"}),
    ] {
        let created = new_trigger(&server, &function, fields).await;
        ids.push(created.expect(200).json()["id"].take());
    }
    let call = |method, path| server.anonymous(method, &format!("/t/{}{path}", function.app_name));
    for (method, path, trigger, params) in [
        (Method::GET, "/orders/new", 0, json!({})),
        (
            Method::GET,
            "/orders/a%2F%C3%A9?q=1",
            1,
            json!({"id": ["a/é"]}),
        ),
        (Method::PUT, "/orders/7", 2, json!({"key": ["7"]})),
        (
            Method::POST,
            "/files/al/a/b.txt",
            3,
            json!({"owner": ["al"], "path": ["a/b.txt"]}),
        ),
    ] {
        let forged = call(method, path)
            .header("Fn-Param-Id", "forged")
            .header("Fn-Http-Method", "FORGED")
            .header("X-Forwarded-For", "192.0.2.1");
        let reply = forged.test("Report", 1).await.expect(200);
        let headers = reply.json()["headers"].take();
        let parameter = |(name, values): (&String, &Value)| {
            let name = name.strip_prefix("fn-http-h-fn-param-")?;
            Some((name.to_owned(), values.clone()))
        };
        let seen = headers.as_object().unwrap().iter().filter_map(parameter);
        assert_eq!(seen.collect::<Value>(), params, "{path}");
        assert_eq!(headers["fn-http-h-x-forwarded-for"], json!(["127.0.0.1"]));
        assert!(!headers["fn-http-method"].to_string().contains("FORGED"));
        let record = server.record(&function, reply.call_id()).await;
        assert_eq!(record["trigger_id"], ids[trigger], "{path}");
    }

    call(Method::HEAD, "/orders/7").await.expect(200);
    let refused = call(Method::DELETE, "/orders/7").await;
    let refused = refused.expect_error(405, "Method not allowed: DELETE /t/");
    assert_eq!(refused.header("allow"), Some("GET, HEAD, PUT"));
    let injected = call(Method::GET, "/orders/7%0D%0AX:%201").await;
    injected.expect_error(400, "control characters");
    for path in ["/orders/", "/orders/7/", "/files/al"] {
        call(Method::GET, path)
            .await
            .expect_error(404, "Trigger not found");
    }

    let second = path_of("triggers", &json!({"id": ids[1]}));
    server
        .put(&second, json!({"source": "/o/{n}"}))
        .await
        .expect(200);
    call(Method::GET, "/orders/7").await.expect(405);
    let moved = report(call(Method::GET, "/o/7")).await;
    assert_eq!(moved["headers"]["fn-http-h-fn-param-n"], json!(["7"]));
    server.delete(&second).await.expect(204);
    call(Method::GET, "/o/7").await.expect(404);
    server.finish().await;
}

#[tokio::test]
async fn an_update_is_checked_like_a_creation() {
    let server = Server::start().await;
    let function = server.deploy(json!({})).await;
    let stranger = server.deploy(json!({})).await;
    let fields = json!({"name": "taken", "source": "/a/{id}", "methods": ["GET"]});
    new_trigger(&server, &function, fields).await.expect(200);
    let fields = json!({"source": "/a/{key}", "methods": ["PUT"]});
    let trigger = new_trigger(&server, &function, fields)
        .await
        .expect(200)
        .json();
    let path = path_of("triggers", &trigger);
    for (body, status, cause) in [
        (json!({"methods": []}), 409, "same type and source"),
        (json!({"name": "taken"}), 409, "Trigger already exists"),
        (
            json!({"fn_id": stranger.id}),
            400,
            "not owned by specified app",
        ),
        (json!({"fn_id": "none"}), 404, "Fn not found"),
        (json!({"revision": 2}), 404, "Revision 2 not found"),
        (
            json!({"source": "/{*a}/b"}),
            400,
            "must be the last segment",
        ),
    ] {
        server.put(&path, body).await.expect_error(status, cause);
    }
    assert_eq!(server.read(&path).await, trigger);
    server.finish().await;
}
