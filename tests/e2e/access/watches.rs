//! Who may do what to a watch trigger, by the API and by `fnserver deploy`.

use super::*;

#[tokio::test]
async fn only_an_admin_of_all_apps_creates_or_changes_a_watch() {
    const DENIED: &str = "may not create or change a watch trigger";
    let server = Server::builder().token(ADMIN).env("FN_MAX_STANDBY", 0);
    let server = server.start().await;
    let app = server.create_app(json!({"name": "shop"})).await;
    let other = server.deploy_in(&app, json!({"name": "other"})).await;
    let ci = json!({"name": "ci", "scopes": ["deploy"]});
    let ci = server.create_token(ci).await;
    let owner = json!({"name": "owner", "scopes": ["admin"], "apps": ["shop"]});
    let owner = server.create_token(owner).await;

    let (image, label) = (test_image().await, format!("label={}=a,b", unique("l")));
    let deploy = async |token: &str, filter: &str| {
        let watch = format!("{{name: deaths, type: watch, source: container, filter: {filter}}}");
        let file = format!("image: {image}\ntriggers: [{watch}]");
        write(server.home(), "f/func.yaml", &file);
        as_holder(&server, token, "deploy --app shop --no-verify f").await
    };
    let filter = format!("[event=die, '{label}']");
    assert_contains(deploy(&ci, &filter).await.failure(), DENIED);
    assert_contains(deploy(ADMIN, "namespace=a").await.failure(), "takes event=");
    let described = format!("watch container (event=die, {label})");
    assert_contains(deploy(ADMIN, &filter).await.success(), &described);
    assert_contains(deploy(&ci, &filter).await.success(), "unchanged");
    assert_contains(deploy(&ci, "[]").await.failure(), DENIED);
    assert_contains(as_holder(&server, &ci, "list").await.success(), &described);

    let triggers = format!("/v2/triggers?app_id={}", id(&app));
    let watch = server.list(&triggers).await.remove(0);
    let path = format!("/v2/triggers/{}", id(&watch));
    let new = json!({
        "app_id": app["id"], "fn_id": other.id, "name": "w", "type": "watch", "source": "volume",
    });
    for narrow in [&ci, &owner].map(|token| server.with_token(token)) {
        let created = narrow.post("/v2/triggers", new.clone()).await;
        created.expect_error(403, DENIED);
        for change in [
            json!({"filter": []}),
            json!({"type": "http", "source": "image"}),
            json!({"fn_id": other.id}),
            json!({"retries": 1}),
        ] {
            narrow.put(&path, change).await.expect_error(403, DENIED);
        }
        let moved = json!({"function": {"name": "other"}, "triggers": [{"id": watch["id"]}]});
        let trial = json!({"apps": [{"app": {"name": "shop"}, "functions": [moved]}]});
        let tried = narrow.post("/v2/trials", trial).await;
        tried.expect_error(403, DENIED);
    }
    assert_eq!(server.read(&path).await["updated_at"], watch["updated_at"]);
    let unknown = server.put(&path, json!({"source": "containers"})).await;
    unknown.expect_error(400, "no kind \"containers\"");
    server.with_token(&ci).delete(&path).await.expect(204);
    server.finish().await;
}
