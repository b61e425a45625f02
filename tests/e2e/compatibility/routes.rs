//! What all routes share: unknown paths, bodies that cannot be read, and pages.

use http::Method;

use super::target::{Kind, Target, UNKNOWN_ID, assert_error, names, text};
use crate::support::{Value, assert_contains, json};

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().unwrap()
}

#[tokio::test]
async fn the_root_and_unknown_routes_answer_in_json() {
    let target = Target::new().await;
    assert_eq!(target.read("/").await["hello"], "world!");
    let version = target.read("/version").await;
    assert_eq!(text(&version["version"]).split('.').count(), 3);

    let unknown = target.get("/v1/apps").await;
    assert_error(&unknown, 404, "Path not found: GET /v1/apps");
    let wrong = target.delete("/v2/apps").await;
    assert_error(&wrong, 405, "Method not allowed: DELETE /v2/apps");
    let path = format!("/invoke/{UNKNOWN_ID}");
    let message = format!("Method not allowed: GET {path}");
    assert_error(&target.get(&path).await, 405, &message);

    let moved = target.get("/v2/apps/?name=a").await.expect(301);
    assert_eq!(moved.header("location"), Some("/v2/apps?name=a"));
    let moved = target.post("/v2/apps/", json!({})).await.expect(307);
    assert_eq!(moved.header("location"), Some("/v2/apps"));

    let profiler = target.get("/debug/vars").await;
    profiler.expect(target.differs(200, 404));
    target.finish().await;
}

#[tokio::test]
async fn bodies_are_json_whatever_their_type() {
    let target = Target::new().await;
    for path in ["/v2/apps", "/v2/fns", "/v2/triggers"] {
        for body in ["", "{", "[]", r#"{"name": 7}"#] {
            let reply = target.request(Method::POST, path).body(body).await;
            let reply = reply.expect_error(400, "Invalid JSON");
            let content_type = target.differs("text/plain", "application/json");
            assert_contains(reply.header("content-type").unwrap(), content_type);
        }
    }
    // This is what `curl -d` sends.
    let body = json!({"name": target.app_name(), "colour": "green"}).to_string();
    let request = target.request(Method::POST, "/v2/apps?unknown=1");
    let request = request.header("Content-Type", "application/x-www-form-urlencoded");
    let app = request.body(body).await.expect(200).json();
    assert_eq!(app.get("colour"), None);
    target.finish().await;
}

#[tokio::test]
async fn another_site_can_manage_only_fn() {
    let target = Target::new().await;
    let request = target.anonymous(Method::POST, "/v2/apps");
    let request = request.header("Origin", "http://site.example");
    let reply = request.json(&json!({"name": target.app_name()})).await;
    let statuses: &[u16] = target.differs(&[200], &[401, 403]);
    assert!(statuses.contains(&reply.status), "{reply:?}");
    assert_eq!(reply.header("access-control-allow-origin"), None);
    target.finish().await;
}

#[tokio::test]
async fn lists_come_in_pages_ordered_by_name() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let create = async |name: &str, fn_id: &str| {
        let trigger = json!({
            "name": name, "app_id": function.app_id, "fn_id": fn_id,
            "type": "http", "source": format!("/{fn_id}/{name}"),
        });
        target.post("/v2/triggers", trigger).await.expect(200);
    };
    let mut all: Vec<_> = (0..100).map(|number| format!("t{number:02}")).collect();
    all.insert(0, "Z".to_owned());
    for name in all.iter().rev() {
        create(name, &function.id).await;
    }
    let list = format!("/v2/triggers?app_id={}", function.app_id);
    for (per_page, length) in [("", 30), ("0", 30), ("-1", 30), ("x", 30), ("500", 100)] {
        let page = target.read(&format!("{list}&per_page={per_page}")).await;
        assert_eq!(names(items(&page)), all[..length], "per_page={per_page}");
    }
    let everything = format!("{list}&fn_id={}", function.id);
    assert_eq!(names(&target.list(&everything).await), all);
    let nothing = target.read(&format!("{list}&name=t")).await;
    assert_eq!(nothing, json!({"items": []}));

    let bad_cursor = target.get(&format!("{list}&cursor=*")).await;
    bad_cursor.expect(target.differs(500, 400));

    // Fn loses a trigger whose namesake ended the previous page.
    let app = json!({"id": function.app_id, "name": function.app_name});
    create("Z", &target.deploy_in(&app, json!({})).await.id).await;
    let first = target.read(&format!("{list}&per_page=1")).await;
    let next = format!("{list}&per_page=1&cursor={}", text(&first["next_cursor"]));
    let second = target.read(&next).await;
    assert_eq!(names(items(&second)), [target.differs("t00", "Z")]);
    target.finish().await;
}

#[tokio::test]
async fn only_fnserver_keeps_calls_and_logs() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let reply = target.invoke(&function).test("Log", "a line").await;
    let calls = format!("{}/calls", function.path());
    let call = format!("{calls}/{}", reply.call_id());
    let log = format!("{call}/log");
    match target.kind {
        Kind::Fn => {
            for path in [calls, call, log] {
                target.get(&path).await.expect(410);
            }
        }
        Kind::Fnserver => {
            assert_eq!(target.read(&calls).await["items"][0]["id"], reply.call_id());
            assert_eq!(target.read(&call).await["status"], "success");
            assert_eq!(target.read(&log).await["log"], "a line\n");
        }
    }
    target.finish().await;
}
