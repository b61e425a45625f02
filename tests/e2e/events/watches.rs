//! Watch triggers on real Docker, which other tests use at the same time.

use super::fixtures::*;
use crate::support::*;

/// A name for a test's own container, network and volume, which are removed on drop.
struct Foreign(String);

impl Drop for Foreign {
    fn drop(&mut self) {
        docker_blocking(&["rm", "--force", &self.0]);
        docker_blocking(&["network", "rm", &self.0]);
        docker_blocking(&["volume", "rm", &self.0]);
    }
}

async fn watch(server: &Api, function: &Function, kind: &str, filter: Value) -> Value {
    let fields = json!({"type": "watch", "source": kind, "filter": filter});
    let trigger = create_trigger(server, function, fields).await;
    let trigger = trigger.expect(200).json();
    await_status(server, &trigger, "").await;
    trigger
}

/// The paths of a trigger's calls, oldest first, once there are at least `count`.
async fn await_calls(server: &Api, trigger: &Value, count: usize) -> Vec<String> {
    eventually_some(&format!("{count} calls"), async || {
        let calls = server.list("/v2/async").await;
        let own = calls.iter().filter(|it| it["trigger_id"] == trigger["id"]);
        let mut ids: Vec<_> = own.map(|call| call["id"].as_str().unwrap()).collect();
        ids.sort();
        let paths = ids.iter().map(|id| format!("/v2/async/{id}"));
        (ids.len() >= count).then(|| paths.collect())
    })
    .await
}

/// The events that the function has echoed.
async fn echoes(server: &Api, trigger: &Value, count: usize) -> Vec<Value> {
    let mut events = Vec::new();
    for path in await_calls(server, trigger, count).await {
        await_state(server, path.trim_start_matches("/v2/async/"), "succeeded").await;
        events.push(server.read(&format!("{path}/result")).await);
    }
    events
}

#[tokio::test]
async fn a_watch_fires_on_foreign_events_and_resumes_without_loss() {
    let foreign = Foreign(unique("watched"));
    let name = foreign.0.as_str();
    docker(&["network", "create", "--internal", name]).await;
    // The function's containers have the label and the network that are watched.
    let image = TempImage::derive(&format!("LABEL {name}=1")).await;
    let proxy = DockerProxy::start();
    let builder = Server::builder().env("DOCKER_HOST", proxy.host());
    let server = builder.env("FN_DOCKER_NETWORKS", name).start().await;
    let function = server.deploy(json!({"image": image.name})).await;
    let label = format!("label={name}");
    let filter = json!([label, "event=create", "event=start", "event=destroy"]);
    let containers = watch(&server, &function, "container", filter).await;
    let networks = json!([format!("network={name}"), "event=connect"]);
    let networks = watch(&server, &function, "network", networks).await;
    let images = watch(&server, &function, "image", json!([label])).await;

    // A build's steps, its tag and the hold on its image are the server's own too.
    let dockerfile = format!("FROM {}\nENV A=1\n", image.name);
    std::fs::create_dir(server.home().join("built")).unwrap();
    std::fs::write(server.home().join("built/Dockerfile"), dockerfile).unwrap();
    std::fs::write(server.home().join("built/func.yaml"), "standby: 0").unwrap();
    let mut deploy = server.command();
    deploy.env("DOCKER_HOST", "unix:///no/docker.sock");
    deploy.args(["deploy", "--no-verify", "--json", "built"]);
    let built: Value = serde_json::from_str(&run(&mut deploy).await.success()).unwrap();
    let _built = TempImage {
        name: built[0]["function"]["image"].as_str().unwrap().to_owned(),
    };

    let port = "--env=PORT=80";
    docker(&[
        "create",
        "--name",
        name,
        "--network",
        name,
        port,
        &image.name,
    ])
    .await;
    let created = echoes(&server, &containers, 1).await;
    assert_eq!(created[0]["Actor"]["Attributes"]["name"], name);

    proxy.cut();
    await_status(&server, &containers, "Docker").await;
    await_status(&server, &networks, "Docker").await;
    docker(&["start", name]).await;
    proxy.restore();
    await_calls(&server, &containers, 2).await;

    // Events come in order, so once these last ones have come, none of the server's is on its way.
    docker(&["rm", "--force", name]).await;
    let tagged = TempImage {
        name: format!("fnserver-test/{name}:1"),
    };
    docker(&["tag", &image.name, &tagged.name]).await;
    let seen = echoes(&server, &containers, 3).await;
    let actions: Vec<_> = seen.iter().map(|event| &event["Action"]).collect();
    assert_eq!(actions, ["create", "start", "destroy"]);
    let joined = echoes(&server, &networks, 1).await;
    let joined = joined
        .iter()
        .map(|it| &it["Actor"]["Attributes"]["container"]);
    assert_eq!(joined.collect::<Vec<_>>(), [&created[0]["Actor"]["ID"]]);
    let tags = echoes(&server, &images, 1).await;
    let tags = tags.iter().map(|it| &it["Actor"]["Attributes"]["name"]);
    assert_eq!(tags.collect::<Vec<_>>(), [&tagged.name]);
    server.finish().await;
}

#[tokio::test]
async fn an_event_waits_for_a_full_queue() {
    let builder = Server::builder().env("FN_ASYNC_CONCURRENCY", 0);
    let server = builder.env("FN_ASYNC_MAX_CALLS_PER_FN", 1).start().await;
    let function = server.deploy(json!({})).await;
    let volumes = [(); 3].map(|()| Foreign(unique("watched")));
    let filter = volumes.iter().map(|it| format!("volume={}", it.0));
    let trigger = watch(&server, &function, "volume", filter.collect()).await;
    for Foreign(name) in &volumes {
        docker(&["volume", "create", name]).await;
    }
    await_status(&server, &trigger, "waits for the queue").await;

    // A key goes with its call, so here only the watch's place keeps an event from coming twice.
    for Foreign(name) in &volumes {
        let path = await_calls(&server, &trigger, 1).await.remove(0);
        let headers = &server.read(&format!("{path}/request")).await["headers"];
        assert_eq!(headers["fn-trigger-name"][0], trigger["name"], "{headers}");
        assert_eq!(headers["fn-trigger-action"][0], "create");
        assert_eq!(headers["fn-trigger-object"][0], *name);
        server.delete(&path).await.expect(204);
    }
    await_status(&server, &trigger, "").await;
    server.finish().await;
}
