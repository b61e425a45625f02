//! `/v2/apps`, and the rules for config and annotations.

use std::time::Duration;

use super::target::{Target, UNKNOWN_ID, assert_error, assert_is_new, path_of, text, with};
use crate::support::{Value, json};

#[tokio::test]
async fn an_app_is_created_merged_and_deleted() {
    let target = Target::new().await;
    let fields = json!({
        "name": target.app_name() + "_é٣",
        "config": {"KEEP": "1", "DROP": "2", "EMPTY": ""},
        "annotations": {"keep": {"z": 1, "a": [true]}, "drop": "x"},
        "syslog_url": "udp://logs.example:514",
        "shape": "GENERIC_X86",
    });
    let app = target.post("/v2/apps", fields.clone()).await;
    let app = app.expect(200).json();
    assert_is_new(&app);
    assert_eq!(app, with(&app, fields));
    assert_eq!(
        app["annotations"]["keep"].to_string(),
        r#"{"z":1,"a":[true]}"#
    );
    let path = path_of("apps", &app);
    assert_eq!(target.read(&path).await, app);
    let by_name = format!("/v2/apps?name={}", text(&app["name"]));
    assert_eq!(target.read(&by_name).await, json!({"items": [app]}));

    // Times are in milliseconds, so a change needs a later one to show.
    tokio::time::sleep(Duration::from_millis(2)).await;
    let idle = json!({"name": app["name"], "config": {"KEEP": "1"}, "shape": "GENERIC_ARM"});
    assert_eq!(target.put(&path, idle).await.expect(200).json(), app);

    // A field's name is taken in any case.
    let change = json!({
        "Config": {"DROP": "", "NEW": "3"}, "annotations": {"drop": "", "new": 4},
        "syslog_url": "", "created_at": "2001-01-01T00:00:00Z",
    });
    let changed = target.put(&path, change).await.expect(200).json();
    assert_eq!(
        changed["config"],
        json!({"KEEP": "1", "EMPTY": "", "NEW": "3"})
    );
    let annotations = json!({"keep": app["annotations"]["keep"], "new": 4});
    assert_eq!(changed["annotations"], annotations);
    assert_eq!(changed.get("syslog_url"), None);
    assert_eq!(changed["created_at"], app["created_at"]);
    assert_ne!(changed["updated_at"], app["updated_at"]);
    assert_eq!(target.read(&path).await, changed);

    assert!(target.delete(&path).await.expect(204).body.is_empty());
    for request in [
        target.get(&path),
        target.put(&path, json!({})),
        target.delete(&path),
    ] {
        assert_error(&request.await, 404, "App not found");
    }
    assert_eq!(target.read(&by_name).await, json!({"items": []}));
    target.finish().await;
}

#[tokio::test]
async fn a_bare_app_shows_no_empty_fields() {
    let target = Target::new().await;
    let app = target.create_app(json!({})).await;
    for field in ["config", "annotations", "syslog_url", "shape"] {
        assert_eq!(app.get(field), None, "{field}");
    }
    target.finish().await;
}

#[tokio::test]
async fn a_bad_app_is_refused_in_fns_words() {
    let target = Target::new().await;
    let app = target.create_app(json!({})).await;
    let too_many: Value = (0..101).map(|key| (key.to_string(), 1)).collect();
    let annotated = |annotations: Value| json!({"annotations": annotations});
    let refusals = [
        (
            json!({"id": UNKNOWN_ID}),
            "App ID cannot be supplied on create",
        ),
        (json!({"name": ""}), "Missing Name"),
        (
            json!({"name": "a".repeat(256)}),
            "App name must be 255 characters or less",
        ),
        (json!({"name": "a.b"}), "Invalid app name"),
        (
            json!({"syslog_url": "ftp://logs.example"}),
            r#"invalid syslog url: "ftp://logs.example""#,
        ),
        (json!({"shape": "ROUND"}), "Invalid app shape"),
        (annotated(json!({"a b": 1})), "Invalid annotation key, "),
        (
            annotated(json!({"k".repeat(129): 1})),
            "Invalid annotation key length",
        ),
        (annotated(json!({"k": ""})), "Invalid annotation value, "),
        (
            annotated(json!({"k": "v".repeat(511)})),
            "Invalid annotation value length",
        ),
        (annotated(too_many), "Invalid annotation change"),
    ];
    for (fault, message) in refusals {
        let body = with(&json!({"name": target.app_name()}), fault);
        assert_error(&target.post("/v2/apps", body).await, 400, message);
    }
    let largest = annotated(json!({"k".repeat(128): "v".repeat(510)}));
    target.create_app(largest).await;

    let twin = target.post("/v2/apps", json!({"name": app["name"]})).await;
    assert_error(&twin, 409, "App already exists");
    let path = path_of("apps", &app);
    let renamed = target.put(&path, json!({"name": target.app_name()})).await;
    assert_error(&renamed, 409, "Could not update - name is immutable");
    let other_id = target.put(&path, json!({"id": UNKNOWN_ID})).await;
    assert_error(&other_id, 400, "App ID in path does not match ID in body");
    assert_eq!(target.read(&path).await, app);
    target.finish().await;
}

#[tokio::test]
async fn deleting_removes_what_lies_below() {
    let target = Target::new().await;
    let app = target.create_app(json!({})).await;
    let first = target.deploy_in(&app, json!({})).await;
    let second = target.deploy_in(&app, json!({})).await;
    target.create_trigger(&first, "/first").await;
    target.create_trigger(&second, "/second").await;
    let triggers = format!("/v2/triggers?app_id={}", first.app_id);

    target.delete(&first.path()).await.expect(204);
    let left = target.list(&triggers).await;
    assert_eq!((left.len(), text(&left[0]["source"])), (1, "/second"));

    target.delete(&path_of("apps", &app)).await.expect(204);
    assert_error(&target.get(&second.path()).await, 404, "Fn not found");
    let trigger = target.get(&path_of("triggers", &left[0])).await;
    assert_error(&trigger, 404, "Trigger not found");
    for list in [triggers, format!("/v2/fns?app_id={}", first.app_id)] {
        assert_eq!(target.read(&list).await, json!({"items": []}));
    }
    target.finish().await;
}
