//! `/v2/fns`

use super::target::{Target, UNKNOWN_ID, assert_error, assert_is_new, path_of, text, with};
use crate::support::{Value, json, test_image};

const ENDPOINT: &str = "fnproject.io/fn/invokeEndpoint";

async fn definition(app: &Value, name: &str) -> Value {
    json!({"app_id": app["id"], "name": name, "image": test_image().await, "standby": 0})
}

#[tokio::test]
async fn a_function_is_created_merged_and_deleted() {
    let target = Target::new().await;
    let app = target.create_app(json!({"shape": "GENERIC_X86"})).await;
    let fields = definition(&app, "aZ9-_.~$&+=:@").await;
    let created = target.post("/v2/fns", fields).await.expect(200).json();
    assert_is_new(&created);
    let endpoint = target.url(&format!("/invoke/{}", text(&created["id"])));
    let defaults = json!({
        "memory": 128, "timeout": 30, "idle_timeout": 30, "config": {}, "shape": "GENERIC_X86",
        "annotations": {ENDPOINT: endpoint},
    });
    assert_eq!(created, with(&created, defaults));

    let path = path_of("fns", &created);
    let read = target.read(&path).await;
    let no_config = target.differs(Value::Null, json!({}));
    assert_eq!(read, with(&created, json!({"config": no_config})));
    let list = format!("/v2/fns?app_id={}", text(&app["id"]));
    assert_eq!(target.read(&list).await, json!({"items": [read]}));

    let change = json!({
        "memory": 64, "timeout": 0, "image": "", "config": {"A": "1"}, "annotations": {"b": 2},
        "name": "ignored", "app_id": UNKNOWN_ID, "shape": "GENERIC_ARM",
    });
    let changed = target.put(&path, change).await.expect(200).json();
    let kept = ["name", "app_id", "image", "timeout", "shape", "created_at"];
    for field in kept {
        assert_eq!(changed[field], created[field], "{field}");
    }
    let read = target.read(&path).await;
    assert_eq!(
        (&read["memory"], &read["config"]),
        (&json!(64), &json!({"A": "1"}))
    );
    assert_eq!(read["annotations"], json!({"b": 2, ENDPOINT: endpoint}));
    assert_eq!(changed["annotations"], json!({"b": 2}));

    target.delete(&path).await.expect(204);
    for request in [
        target.get(&path),
        target.put(&path, json!({})),
        target.delete(&path),
    ] {
        assert_error(&request.await, 404, "Fn not found");
    }
    target.finish().await;
}

#[tokio::test]
async fn the_endpoint_follows_the_host_header_and_nothing_else() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let stale = json!({"annotations": {ENDPOINT: "http://old.example/invoke/1"}});
    target.update(&function, stale).await;
    let request = target.get(&function.path()).header("Host", "localhost:81");
    let reply = request.header("X-Forwarded-Host", "proxy.example").await;
    let endpoint = format!("://localhost:81/invoke/{}", function.id);
    let annotations = reply.expect(200).json()["annotations"].take();
    assert!(
        text(&annotations[ENDPOINT]).ends_with(&endpoint),
        "{annotations}"
    );
    target.finish().await;
}

#[tokio::test]
async fn a_bad_function_is_refused_in_fns_words() {
    let target = Target::new().await;
    let app = target.create_app(json!({})).await;
    let existing = target.deploy_in(&app, json!({"name": "taken"})).await;
    let good = definition(&app, "new").await;
    let out_of_range = [
        (json!({"timeout": -1}), "timeout value is out of range"),
        (json!({"timeout": 301}), "timeout value is out of range"),
        (
            json!({"idle_timeout": 3601}),
            "idle_timeout value is out of range",
        ),
        (json!({"memory": 8193}), "memory value is out of range"),
    ];
    for (fault, message) in out_of_range {
        let body = with(&good, fault.clone());
        assert_error(&target.post("/v2/fns", body).await, 400, message);
        assert_error(&target.put(&existing.path(), fault).await, 400, message);
    }
    let refusals = [
        (
            json!({"id": UNKNOWN_ID}),
            400,
            "ID cannot be provided for Fn creation",
        ),
        (json!({"app_id": ""}), 400, "Missing AppID on Fn"),
        (json!({"name": ""}), 400, "Missing Fn name"),
        (
            json!({"name": "a".repeat(256)}),
            400,
            "Fn name must be 255 characters or less",
        ),
        (json!({"name": "a/b"}), 400, "name must be a valid string"),
        (json!({"image": ""}), 400, "Missing image on Fn"),
        (
            json!({"annotations": {"a b": 1}}),
            400,
            "Invalid annotation key",
        ),
        (json!({"app_id": UNKNOWN_ID}), 404, "App not found"),
        (
            json!({"name": "taken"}),
            409,
            "Fn with specified name already exists",
        ),
    ];
    for (fault, status, message) in refusals {
        let reply = target.post("/v2/fns", with(&good, fault)).await;
        assert_error(&reply, status, message);
    }
    assert_error(&target.get("/v2/fns").await, 400, "Missing AppID on Fn");
    let list = format!("/v2/fns?app_id={}", existing.app_id);
    assert_eq!(target.list(&list).await.len(), 1);
    target.finish().await;
}

#[tokio::test]
async fn a_refused_update_still_applies_only_on_fn() {
    let target = Target::new().await;
    let (addressed, named) = (
        target.deploy(json!({})).await,
        target.deploy(json!({})).await,
    );
    let change = json!({"id": named.id, "memory": 64});
    target.put(&addressed.path(), change).await.expect(400);
    assert_eq!(target.read(&addressed.path()).await["memory"], 128);
    assert_eq!(
        target.read(&named.path()).await["memory"],
        target.differs(64, 128)
    );
    target.finish().await;
}
