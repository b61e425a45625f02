//! How a function's definition reaches its containers.

use super::path_of;
use crate::support::*;

#[tokio::test]
async fn a_change_shows_on_the_very_next_call() {
    let server = Server::start().await;
    let config = json!({"SHARED": "app", "OWN": "app", "FN_FN_NAME": "forged"});
    let app = server.create_app(json!({"config": config})).await;
    let app_path = path_of("apps", &app);
    let fields = json!({"memory": 64, "idle_timeout": 3600, "config": {"OWN": "fn"}});
    let function = server.deploy_in(&app, fields).await;
    let first = server.report(&function).await;
    for (name, value) in [
        ("SHARED", "app"),
        ("OWN", "fn"),
        ("FN_APP_ID", &function.app_id),
        ("FN_FN_ID", &function.id),
        ("FN_APP_NAME", &function.app_name),
        ("FN_FN_NAME", &function.name),
        ("FN_MEMORY", "64"),
        ("FN_TYPE", "sync"),
    ] {
        assert_eq!(first["env"][name], value, "{name}");
    }

    // None of these reaches the function, so its container stays.
    let fetched = server.read(&function.path()).await;
    let put_back = server.update(&function, fetched.clone()).await;
    assert_eq!(put_back["updated_at"], fetched["updated_at"]);
    server
        .update(&function, json!({"annotations": {"k": 1}}))
        .await;
    let hidden = json!({"config": {"OWN": "hidden"}, "annotations": {"k": 1}});
    server.put(&app_path, hidden).await.expect(200);
    server.create_trigger(&function, "/").await;
    assert_eq!(
        server.report(&function).await["instance"],
        first["instance"]
    );

    let shared = json!({"config": {"SHARED": "new"}});
    server.put(&app_path, shared).await.expect(200);
    assert_eq!(server.report(&function).await["env"]["SHARED"], "new");
    server
        .update(&function, json!({"config": {"OWN": ""}}))
        .await;
    assert_eq!(server.report(&function).await["env"]["OWN"], "hidden");
    eventually("the old containers to go", async || {
        server.states(&function).await.len() == 1
    })
    .await;

    let running = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;
    server.delete(&function.path()).await.expect(204);
    server
        .invoke(&function)
        .await
        .expect_error(404, "Fn not found");
    running.release().await.expect(200);
    server.await_states(&function, &[]).await;
    server.finish().await;
}

#[tokio::test]
async fn the_extra_fields_take_effect_and_go_back_to_zero() {
    let server = Server::start().await;
    let fields = json!({"memory": 32, "cpus": 250, "tmpfs_size": 8, "min_containers": 1});
    let function = server.deploy(fields).await;
    eventually("the minimum container's tokens", async || {
        let node = server.read("/v2/containers").await;
        node["cpu"]["used"] == 250 && node["memory"]["used"] == 40 * MIB
    })
    .await;

    let zeroed = json!({"cpus": 0, "min_containers": 0, "standby": 1});
    let updated = server.update(&function, zeroed).await;
    assert_eq!(
        (&updated["cpus"], &updated["tmpfs_size"]),
        (&json!(0), &json!(8))
    );
    server.await_states(&function, &["parked"]).await;
    server.update(&function, json!({"standby": 0})).await;
    server.await_states(&function, &[]).await;
    server.finish().await;
}
