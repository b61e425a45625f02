//! Packages and images reach the node that needs them.

use super::Pair;
use crate::{
    engine::registry::Registry,
    environments::{builds::*, deploy, environment, path, script, until},
    support::*,
};

#[tokio::test]
async fn a_package_is_built_by_one_node_or_by_the_next_and_runs_on_both() {
    let mut pair = Pair::start(Server::builder()).await;
    building(&pair.one, "shell").await;
    let package = source(&pair.one, "shell", HELD).await;
    let function = deploy(&pair.other, &package, json!({})).await;
    let has_job = async |node: &Server| !node.containers_labelled(JOBS).await.is_empty();
    eventually("a build", async || {
        has_job(&pair.one).await || has_job(&pair.other).await
    })
    .await;
    if has_job(&pair.other).await {
        std::mem::swap(&mut pair.one, &mut pair.other);
    }
    held_build(&pair.one).await;
    assert!(!has_job(&pair.other).await);

    pair.one.kill().await;
    release(&held_build(&pair.other).await).await;
    let built = pair.other.invoke(&function).await.expect(200).text();
    pair.one.start_again().await;
    assert_eq!(pair.one.invoke(&function).await.expect(200).text(), built);
    pair.finish().await;
}

/// Leaves Docker as another machine's would be.
async fn forget(id: &str) {
    eventually("the image to go", async || {
        let _ = try_docker(&["rmi", "--force", id]).await;
        try_docker(&["image", "inspect", id]).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn a_pinned_image_comes_from_the_database_or_by_its_digest_from_its_registry() {
    let registry = Registry::start(&tool("docker-registry").await).await;
    let mut pair = Pair::start(Server::builder().env("FN_DOCKER_AUTH", registry.auth())).await;
    let own = TempImage::derive("ENV VARIANT=own").await;
    let base = test_image().await;
    let pushed = registry.publish("moving:1", &base, "first").await;
    let mut pinned = Vec::new();
    for image in [&own.name, &pushed] {
        let function = pair.deploy(json!({"image": image})).await;
        let variables = pair.one.report(&function).await["env"].clone();
        let id = async || {
            pair.other.read(&function.path()).await["image_id"]
                .as_str()
                .map(str::to_owned)
        };
        pinned.push((eventually_some("the pin", id).await, variables, function));
    }
    assert_eq!(
        pair.database
            .sql("SELECT count(*) FROM fnserver.blobs")
            .await,
        ["1"]
    );
    pair.one.stop().await;
    registry.publish("moving:1", &base, "second").await;

    for (id, variables, function) in &pinned {
        forget(id).await;
        // A change that names no image leaves the pin, whatever this node has under the name.
        let updated = pair
            .other
            .update(function, json!({"idle_timeout": 5}))
            .await;
        assert_eq!(updated["image_id"], *id);
        assert_eq!(
            pair.other.report(function).await["env"]["VARIANT"],
            variables["VARIANT"]
        );
    }
    // So does a deploy of a name that only another node has built.
    let again = pair.other.deploy(json!({"image": own.name})).await;
    assert_eq!(
        pair.other.read(&again.path()).await["image_id"],
        pinned[0].0
    );
    pair.finish().await;
    for (id, ..) in &pinned {
        forget(id).await;
    }
}

#[tokio::test]
async fn an_environment_is_pinned_at_its_first_pull_and_redeployed_on_every_node() {
    let registry = Registry::start(&tool("docker-registry").await).await;
    let pair = Pair::start(Server::builder().env("FN_DOCKER_AUTH", registry.auth())).await;
    let base = image("images/env-binary").await;
    let name = registry.publish("runtime:1", &base, "first").await;
    let fields = json!({"image": name, "pull_policy": "always"});
    let runtime = environment(&pair.one, "pulled", fields).await;
    let package = script(&pair.one, "pulled", "printf $VARIANT").await;
    let function = deploy(&pair.other, &package, json!({"idle_timeout": 600})).await;
    let answer = async |node: &Server| {
        node.read(&function.path()).await;
        node.invoke(&function).await.expect(200).text()
    };
    let pin = async || until(&pair.other, &runtime, |it| it["image_id"].is_string()).await;

    assert_eq!(answer(&pair.one).await, "first");
    let first = pin().await;
    registry.publish("runtime:1", &base, "second").await;
    assert_eq!(answer(&pair.other).await, "first");
    // The pin has cost the node that pulled no container.
    let reply = pair.one.invoke(&function).await.expect(200);
    let record = pair.one.record(&function, reply.call_id()).await;
    assert_eq!(record["start"], "hot");

    pair.one.put(&path(&runtime), json!({})).await.expect(200);
    assert_eq!(answer(&pair.other).await, "second");
    let second = pin().await;
    assert_eq!(answer(&pair.one).await, "second");
    pair.finish().await;
    for pinned in [first, second] {
        forget(pinned["image_id"].as_str().unwrap()).await;
    }
}
