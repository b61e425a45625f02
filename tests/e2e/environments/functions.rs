use super::*;
use crate::support::test_image;

#[tokio::test]
async fn a_function_has_its_config_and_can_only_read_its_own_package() {
    let mut server = Server::start().await;
    environment(&server, "sh", json!({"memory": 48, "cpus": 500})).await;
    script(&server, "sh", "echo another package").await;
    let run = "#!/bin/sh\ncd $FN_PACKAGE_DIR\n\
        echo $GREETING $PIN $(cat $FN_SECRETS_DIR/PIN data) $(ls)\n\
        echo changed >data || touch new || echo read-only\necho logged >&2";
    let archive = tar_gz(&[("project/run", run), ("project/data", "text")]);
    let package = upload(&server, "environment=sh", archive)
        .await
        .expect(200)
        .json();
    let fields = json!({"handler": "run", "config": {"GREETING": "hi"}, "secrets": {"PIN": "7"}});
    let function = deploy(&server, &package, fields).await;
    let expected = "hi 7 7text data run\nread-only\n";
    let trigger = server.create_trigger(&function, "/run").await;
    let reply = server.get(&trigger).await.expect(200);
    assert_eq!(reply.text(), expected);
    assert!(
        server
            .call_log(&function, reply.call_id())
            .await
            .contains("logged")
    );

    let fetched = server.read(&function.path()).await;
    assert_eq!(
        (&fetched["memory"], &fetched["cpus"]),
        (&json!(48), &json!(500))
    );
    server.update(&function, fetched.clone()).await;
    assert_eq!(server.read(&function.path()).await, fetched);
    assert_eq!(server.containers_of(&function).await.len(), 1);

    // As after a reboot, only the archives are left.
    server.kill().await;
    fs::remove_dir_all(packages_directory(&server).join("unpacked")).unwrap();
    server.start_again().await;
    assert_eq!(server.invoke(&function).await.expect(200).text(), expected);
    server.finish().await;
}

#[tokio::test]
async fn revisions_pin_packages_and_only_live_ones_prevent_deletion() {
    let server = Server::start().await;
    let pool = environment(&server, "sh", json!({})).await;
    let first = script(&server, "sh", "echo one").await;
    let second = script(&server, "sh", "echo two").await;
    let function = deploy(&server, &first, json!({})).await;
    let at_first = || server.anonymous(Method::POST, &format!("/invoke/{}@1", function.id));
    server
        .update(&function, json!({"package": second["id"]}))
        .await;
    assert_eq!(answer(&server, &function).await, "two");
    assert_eq!(at_first().await.expect(200).text(), "one\n");

    let trigger = json!({
        "name": "old", "app_id": function.app_id, "fn_id": function.id,
        "type": "http", "source": "/old", "revision": 1,
    });
    let trigger = server
        .post("/v2/triggers", trigger)
        .await
        .expect(200)
        .json();
    server
        .delete(&path(&pool))
        .await
        .expect_error(409, &function.name);
    server
        .delete(&path(&second))
        .await
        .expect_error(409, "revision 2");
    server
        .delete(&path(&first))
        .await
        .expect_error(409, "revision 1");
    let trigger = format!("/v2/triggers/{}", trigger["id"].as_str().unwrap());
    server.delete(&trigger).await.expect(204);
    server.delete(&path(&first)).await.expect(204);
    at_first().await.expect_error(409, "has been deleted");
    let rollback = server.post(&format!("{}/rollback", function.path()), json!({}));
    rollback.await.expect_error(409, "has been deleted");

    let switched = server
        .update(&function, json!({"image": test_image().await}))
        .await;
    assert_eq!(
        (switched.get("environment"), switched.get("package")),
        (None, None)
    );
    assert_eq!(
        server
            .invoke(&function)
            .body("echo")
            .await
            .expect(200)
            .text(),
        "echo"
    );
    let back = json!({"environment": "sh", "package": second["id"]});
    let switched = server.update(&function, back).await;
    assert_eq!(
        (switched.get("image"), switched.get("image_id")),
        (None, None)
    );
    assert_eq!(answer(&server, &function).await, "two");

    environment(&server, "other", json!({})).await;
    for (body, status, cause) in [
        (json!({"image": "i", "environment": "sh"}), 400, "not both"),
        (
            json!({"image": "i", "handler": "h"}),
            400,
            "need an environment",
        ),
        (
            json!({"environment": "other"}),
            400,
            "belongs to environment \"sh\"",
        ),
        (
            json!({"environment": "none"}),
            404,
            "Environment \"none\" not found",
        ),
        (json!({"package": first["id"]}), 404, "Package not found"),
        (json!({"handler": "a\0b"}), 400, "Invalid handler"),
    ] {
        server
            .put(&function.path(), body)
            .await
            .expect_error(status, cause);
    }
    server.delete(&function.path()).await.expect(204);
    server.delete(&path(&pool)).await.expect(204);
    server.get(&path(&second)).await.expect(404);
    server.finish().await;
}

#[tokio::test]
async fn a_package_is_kept_while_a_queued_call_names_its_revision() {
    let server = Server::builder().env("FN_ASYNC_CONCURRENCY", 0);
    let server = server.start().await;
    environment(&server, "sh", json!({})).await;
    let old = script(&server, "sh", "echo old").await;
    let function = deploy(&server, &old, json!({})).await;
    let pinned = server.post(&format!("/invoke/{}@1", function.id), json!({}));
    pinned.header("Fn-Invoke-Type", "async").await.expect(202);
    let new = script(&server, "sh", "echo new").await;
    server
        .update(&function, json!({"package": new["id"]}))
        .await;

    let refused = server.delete(&path(&old)).await;
    refused.expect_error(409, "in use by revision 1");
    server.finish().await;
}
