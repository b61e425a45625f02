use super::*;
use crate::support::{MIB, TempImage, assert_contains, eventually};

#[tokio::test]
async fn a_pool_is_charged_claimed_once_refilled_and_resized() {
    let server = Server::start().await;
    let pool = environment(&server, "sh", json!({"pool_size": 1, "memory": 48})).await;
    let ready =
        |count: u32| move |pool: &Value| pool["status"] == json!({"ready": count, "target": count});
    until(&server, &pool, ready(1)).await;
    let containers = server.read("/v2/containers").await;
    assert_eq!(containers["memory"]["used"], 48 * MIB);

    let package = script(&server, "sh", "echo hello").await;
    let function = deploy(&server, &package, json!({})).await;
    assert_eq!(answer(&server, &function).await, "hello");
    let claimed = server.containers_of(&function).await;
    assert_eq!(claimed[0]["id"], containers["items"][0]["id"]);
    until(&server, &pool, ready(1)).await;

    // Code that does not load costs the pool one container, however often it is called.
    let broken = deploy(&server, &package, json!({"handler": "a/missing/file"})).await;
    let two_files = upload(&server, "environment=sh", tar_gz(&[("a", "1"), ("b", "2")])).await;
    server
        .update(
            &broken,
            json!({"package": two_files.expect(200).json()["id"]}),
        )
        .await;
    let reply = server.invoke(&broken).await.expect(502);
    assert_contains(
        server.call_log(&broken, reply.call_id()).await,
        "a/missing/file",
    );
    until(&server, &pool, ready(1)).await;
    for _ in 0..3 {
        server.invoke(&broken).await.expect(502);
        assert_eq!(server.read(&path(&pool)).await["status"]["ready"], 1);
    }

    server
        .put(&path(&pool), json!({"pool_size": 0}))
        .await
        .expect(200);
    until(&server, &pool, ready(0)).await;
    assert_eq!(
        server.containers_of(&function).await[0]["id"],
        claimed[0]["id"]
    );
    let other = deploy(&server, &package, json!({})).await;
    assert_eq!(answer(&server, &other).await, "hello");
    assert_ne!(
        server.containers_of(&other).await[0]["id"],
        claimed[0]["id"]
    );
    server.finish().await;
}

#[tokio::test]
async fn a_pool_gives_way_to_calls_and_grows_when_found_empty() {
    let server = Server::builder().env("FN_MAX_TOTAL_MEMORY_BYTES", 300 * MIB);
    let server = server.start().await;
    let pool = environment(&server, "sh", json!({"pool_size": 1, "memory": 140})).await;
    until(&server, &pool, |pool| pool["status"]["ready"] == 1).await;
    let large = server
        .deploy(json!({"memory": 200, "idle_timeout": 600}))
        .await;
    server.invoke(&large).await.expect(200);
    let status = server.read(&path(&pool)).await["status"].take();
    assert_eq!(status["ready"], 0);
    assert_contains(status["reason"].as_str().unwrap(), "no room");

    let function = deploy(
        &server,
        &script(&server, "sh", "echo hello").await,
        json!({}),
    )
    .await;
    let call = server.invoke(&function).spawn();
    until(&server, &pool, |pool| pool["status"]["target"] == 2).await;
    call.await.unwrap().expect(200);
    until(&server, &pool, |pool| pool["status"]["target"] == 1).await;
    server.finish().await;
}

#[tokio::test]
async fn a_new_image_replaces_the_containers_and_fails_no_call() {
    let server = Server::start().await;
    let base = image("images/env-binary").await;
    let newer = TempImage::build(&format!("FROM {base}\nENV EDITION=new\n"), &[]).await;
    let pool = environment(&server, "sh", json!({"pool_size": 1})).await;
    let package = script(
        &server,
        "sh",
        "read -r pause; sleep ${pause:-0}; echo ${EDITION:-old}",
    )
    .await;
    let function = deploy(&server, &package, json!({})).await;
    let slow = server.invoke(&function).body("3\n").spawn();
    server.await_states(&function, &["busy"]).await;
    let old = server.containers().await;

    server
        .put(&path(&pool), json!({"image": newer.name}))
        .await
        .expect(200);
    assert_eq!(answer(&server, &function).await, "new");
    assert_eq!(slow.await.unwrap().expect(200).text(), "old\n");
    eventually("the old containers to go", async || {
        !server.containers().await.iter().any(|id| old.contains(id))
    })
    .await;

    let impatient = json!({"termination_grace_period": 1, "pool_size": 0});
    server.put(&path(&pool), impatient).await.expect(200);
    server.await_states(&function, &[]).await;
    let endless = server.invoke(&function).body("25\n").spawn();
    server.await_states(&function, &["busy"]).await;
    server
        .put(&path(&pool), json!({"image": base}))
        .await
        .expect(200);
    endless.await.unwrap().expect(502);
    server.finish().await;
}

#[tokio::test]
async fn an_empty_pool_says_why() {
    let server = Server::builder().env("FN_MAX_TOTAL_MEMORY_BYTES", 300 * MIB);
    let server = server.start().await;
    let dying = format!(
        "FROM {}\nENTRYPOINT [\"sh\", \"-c\", \"echo no runtime here; exit 3\"]\n",
        image("images/env-binary").await
    );
    let dying = TempImage::build(&dying, &[]).await;
    for (name, mut fields, reason) in [
        (
            "absent",
            json!({"image": "fnserver-test/absent", "pull_policy": "never"}),
            "not on this machine",
        ),
        ("large", json!({"memory": 8192}), "no room"),
        (
            "dying",
            json!({"image": dying.name}),
            "code 3: no runtime here",
        ),
    ] {
        fields["pool_size"] = 1.into();
        let pool = environment(&server, name, fields).await;
        let pool = until(&server, &pool, |pool| pool["status"]["reason"].is_string()).await;
        assert_eq!(pool["status"]["ready"], 0);
        assert_contains(pool["status"]["reason"].as_str().unwrap(), reason);
    }
    server.finish().await;
}

#[tokio::test]
async fn environments_are_checked_merged_and_kept() {
    let mut server = Server::start().await;
    let fields = json!({"image": "i", "builder_image": "b", "pull_policy": "never"});
    let created = environment(&server, "one", fields).await;
    environment(&server, "two", json!({"image": "i"})).await;
    let at = path(&created);
    assert_eq!(
        server.put(&at, created.clone()).await.expect(200).json(),
        created
    );
    for (body, status, cause) in [
        (json!({"image": "i"}), 400, "Missing Environment name"),
        (
            json!({"name": "a b", "image": "i"}),
            400,
            "Invalid Environment name",
        ),
        (json!({"name": "n"}), 400, "Missing image"),
        (json!({"name": "one", "image": "i"}), 409, "already exists"),
    ] {
        server
            .post("/v2/environments", body)
            .await
            .expect_error(status, cause);
    }
    for (body, status, cause) in [
        (json!({"name": "other"}), 409, "cannot change"),
        (json!({"pool_size": -1}), 400, "pool_size"),
        (json!({"cpus": 1}), 400, "millicpus"),
        (json!({"pull_policy": "often"}), 400, "pull_policy"),
        (json!({"builder_image": "a b"}), 400, "builder_image"),
        (json!({"build_command": "sh -c 'x"}), 400, "unclosed quote"),
    ] {
        server.put(&at, body).await.expect_error(status, cause);
    }
    let updated = server
        .put(&at, json!({"builder_image": "", "memory": 64}))
        .await;
    let updated = updated.expect(200).json();
    assert_eq!(updated.get("builder_image"), None);
    assert_eq!(
        (&updated["memory"], &updated["pull_policy"]),
        (&json!(64), &json!("never"))
    );

    server.restart().await;
    assert_eq!(server.list("/v2/environments?name=one").await, [updated]);
    server.delete(&at).await.expect(204);
    server
        .get(&at)
        .await
        .expect_error(404, "Environment not found");
    assert_eq!(server.list("/v2/environments").await.len(), 1);
    server.finish().await;
}
