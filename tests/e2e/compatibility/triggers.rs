//! `/v2/triggers`

use super::target::{Target, UNKNOWN_ID, assert_error, assert_is_new, names, path_of, with};
use crate::support::{Function, Value, json};

const ENDPOINT: &str = "fnproject.io/trigger/httpEndpoint";

fn definition(function: &Function, name: &str) -> Value {
    json!({
        "app_id": function.app_id, "fn_id": function.id, "name": name,
        "type": "http", "source": format!("/{name}"),
    })
}

async fn create(target: &Target, function: &Function, name: &str) -> Value {
    let reply = target
        .post("/v2/triggers", definition(function, name))
        .await;
    reply.expect(200).json()
}

#[tokio::test]
async fn a_trigger_is_created_moved_and_deleted() {
    let target = Target::new().await;
    let app = target.create_app(json!({})).await;
    let first = target.deploy_in(&app, json!({})).await;
    let second = target.deploy_in(&app, json!({})).await;
    let endpoint = |source: &str| target.url(&format!("/t/{}{source}", first.app_name));

    let created = create(&target, &first, "one").await;
    assert_is_new(&created);
    assert_eq!(created, with(&created, definition(&first, "one")));
    assert_eq!(created["annotations"], json!({ENDPOINT: endpoint("/one")}));
    let path = path_of("triggers", &created);
    assert_eq!(target.read(&path).await, created);

    create(&target, &second, "two").await;
    let list = async |filter: &str| {
        let path = format!("/v2/triggers?app_id={}{filter}", first.app_id);
        target.list(&path).await
    };
    assert_eq!(names(&list("").await), ["one", "two"]);
    assert_eq!(list("&name=one").await, [created]);
    let of_second = format!("&fn_id={}", second.id);
    assert_eq!(names(&list(&of_second).await), ["two"]);

    let change = json!({"name": "uno", "source": "/a/b", "fn_id": second.id});
    let changed = target.put(&path, change.clone()).await.expect(200).json();
    assert_eq!(changed, with(&changed, change));
    let annotations = json!({"annotations": {ENDPOINT: endpoint("/a/b")}});
    assert_eq!(target.read(&path).await, with(&changed, annotations));
    assert_eq!(names(&list(&of_second).await), ["two", "uno"]);

    target.delete(&path).await.expect(204);
    for request in [
        target.get(&path),
        target.put(&path, json!({})),
        target.delete(&path),
    ] {
        assert_error(&request.await, 404, "Trigger not found");
    }
    target.finish().await;
}

#[tokio::test]
async fn a_bad_trigger_is_refused_in_fns_words() {
    let target = Target::new().await;
    let (function, stranger) = (
        target.deploy(json!({})).await,
        target.deploy(json!({})).await,
    );
    create(&target, &function, "taken").await;
    let time = "2001-01-01T00:00:00Z";
    let refusals = [
        (
            json!({"id": UNKNOWN_ID}),
            400,
            "ID cannot be provided for Trigger creation",
        ),
        (
            json!({"created_at": time}),
            400,
            "Trigger Created At Provided for Create",
        ),
        (json!({"app_id": ""}), 400, "Missing App ID on Trigger"),
        (json!({"name": ""}), 400, "Missing name on Trigger"),
        (
            json!({"name": "a".repeat(256)}),
            400,
            "Trigger name must be 255 characters or less",
        ),
        (json!({"name": "a.b"}), 400, "Invalid name for Trigger"),
        (json!({"fn_id": ""}), 400, "Missing Fn ID on Trigger"),
        (json!({"type": "pigeon"}), 400, "Trigger Type Not Supported"),
        (json!({"source": ""}), 400, "Missing Trigger Source"),
        (
            json!({"source": "new"}),
            400,
            "Missing Trigger Source Prefix '/'",
        ),
        (
            json!({"fn_id": stranger.id}),
            400,
            "Invalid Fn ID - not owned by specified app",
        ),
        (json!({"app_id": UNKNOWN_ID}), 404, "App not found"),
        (json!({"fn_id": UNKNOWN_ID}), 404, "Fn not found"),
        (
            json!({"source": "/taken"}),
            409,
            "Trigger with the same type and source exists",
        ),
        (json!({"name": "taken"}), 409, "Trigger already exists"),
    ];
    for (fault, status, message) in refusals {
        let body = with(&definition(&function, "new"), fault);
        assert_error(&target.post("/v2/triggers", body).await, status, message);
    }
    let unscoped = target.get("/v2/triggers").await.expect(400).text();
    let said = unscoped.matches("Missing App ID on Trigger").count();
    assert_eq!(said, target.differs(2, 1), "{unscoped}");
    target.finish().await;
}

#[tokio::test]
async fn only_fnserver_checks_an_update_as_it_does_a_creation() {
    let target = Target::new().await;
    let (function, stranger) = (
        target.deploy(json!({})).await,
        target.deploy(json!({})).await,
    );
    create(&target, &function, "taken").await;
    let path = path_of("triggers", &create(&target, &function, "other").await);
    let changes = [
        (json!({"name": "taken"}), target.differs(500, 409)),
        (json!({"source": "/taken"}), target.differs(200, 409)),
        (json!({"fn_id": stranger.id}), target.differs(200, 400)),
        (json!({"fn_id": UNKNOWN_ID}), target.differs(200, 404)),
    ];
    for (change, status) in changes {
        let reply = target.put(&path, change.clone()).await;
        assert_eq!(reply.status, status, "{change}: {}", reply.text());
    }
    target.finish().await;
}
