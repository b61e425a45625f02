//! Replacing the server while it serves.

use std::{collections::HashSet, fs, time::Duration};

use nix::sys::signal::Signal;
use tokio::net::UnixDatagram;

use crate::{events::fixtures::*, support::*};

async fn await_running(server: &Server, function: &Function) {
    eventually("the call to run", async || {
        server.states(function).await.contains(&"busy".to_owned())
    })
    .await;
}

#[tokio::test]
async fn a_reload_takes_new_settings_and_loses_no_call_or_record() {
    let mut server = Server::builder().env("FN_FREEZE_IDLE_MSECS", -1).prepare();
    let systemd = server.home().join("notify");
    server.set_env("NOTIFY_SOCKET", systemd.display());
    let systemd = UnixDatagram::bind(systemd).unwrap();
    server.start_again().await;
    let probed = server.deploy(json!({"concurrency": 4})).await;
    let slow = server
        .deploy(json!({"concurrency": 4, "timeout": 200}))
        .await;
    let volume = json!([{"name": "data", "path": "/data"}]);
    let writer = server
        .deploy(json!({"volumes": volume, "timeout": 200}))
        .await;
    let timer = json!({"type": "cron", "source": "* * * * * *"});
    create_trigger(&server, &probed, timer).await.expect(200);
    let held = server.invoke(&writer).test("Log", "held").hold();
    await_running(&server, &writer).await;
    let queued = accepted(submit(&server, &slow).test("Sleep", 6000).body("kept")).await;
    await_running(&server, &slow).await;
    let detached = server.invoke(&slow).header("Fn-Invoke-Type", "detached");
    let detached = accepted(detached.test("Sleep", 6000)).await;
    let probes = Probes::start(&server, &probed);

    server.set_env("FN_MAX_REQUEST_SIZE", 100);
    let reloaded: Value = serde_json::from_str(&server.reload().await.success()).unwrap();

    let mut notice = [0; 64];
    let length = within("systemd to hear", systemd.recv(&mut notice)).await;
    let expected = format!("MAINPID={}", reloaded["pid"]);
    assert_eq!(&notice[..length.unwrap()], expected.as_bytes());
    server
        .invoke(&probed)
        .body("x".repeat(101))
        .await
        .expect(413);
    let next_writer = server.invoke(&writer).spawn();
    let call = await_state(&server, &queued, "succeeded").await;
    assert_eq!([&call["attempts"], &call["interruptions"]], [1, 0]);
    let result = server.get(&format!("/v2/async/{queued}/result")).await;
    assert_eq!(result.expect(200).text(), "kept");
    eventually("the detached call's end", async || {
        let status = server.record(&slow, &detached).await["status"].take();
        assert_ne!(status, "lost");
        status == "success"
    })
    .await;
    assert!(!next_writer.is_finished(), "two containers had the volume");
    let reply = held.release().await.expect(200);
    assert_eq!(server.call_log(&writer, reply.call_id()).await, "held\n");
    next_writer.await.unwrap().expect(200);
    assert!(server.exited().await.success());

    let answered = probes.stop().await;
    let records = server.records(&probed).await;
    let ids: HashSet<_> = records
        .iter()
        .map(|it| it["id"].as_str().unwrap())
        .collect();
    assert!(answered.iter().all(|id| ids.contains(&**id)));
    let ticks = records.iter().filter(|it| it["trigger_id"].is_string());
    assert!(ticks.count() > 0);
    server.finish().await;
}

#[tokio::test]
async fn a_server_that_cannot_start_leaves_the_old_one_serving() {
    let mut server = Server::start().await;
    let function = server.deploy(json!({"timeout": 200})).await;
    let process = server.report(&function).await["instance"].take();

    server.set_env("DOCKER_HOST", "unix:///nowhere/docker.sock");
    let early = server.reload().await.failure();
    assert_contains(&early, "the old one goes on");
    assert_contains(&early, "/nowhere/docker.sock");
    assert_eq!(server.report(&function).await["instance"], process);

    server.set_env(
        "DOCKER_HOST",
        format!("unix://{}", docker_socket().display()),
    );
    fs::create_dir(server.home().join("bad")).unwrap();
    let bad = "image: i\nmemory: lots";
    fs::write(server.home().join("bad/func.yaml"), bad).unwrap();
    server.set_env("FN_APPLY", "bad");
    assert_contains(server.reload().await.failure(), "lots");
    assert_eq!(server.report(&function).await["instance"], process);

    // This is found only after the handover.
    let iofs = server.iofs();
    server.set_env("FN_APPLY", "");
    server.set_env("FN_IOFS_PATH", server.home().join("bad").display());
    let held = server.invoke(&function).hold();
    await_running(&server, &function).await;
    let probes = Probes::start(&server, &function);
    assert_contains(server.reload().await.failure(), "takes a restart");
    server.set_env("FN_IOFS_PATH", iofs.display());
    let reply = held.release().await.expect(200);
    let record = server.record(&function, reply.call_id()).await;
    assert_eq!(record["status"], "success");
    assert!(!probes.stop().await.is_empty());
    server.finish().await;
}

#[tokio::test]
async fn a_stop_after_a_reload_ends_both_servers_and_records_the_old_ones_call() {
    let mut server = Server::builder()
        .env("FN_SHUTDOWN_TIMEOUT", 1)
        .start()
        .await;
    let function = server.deploy(json!({"timeout": 200})).await;
    let detached = server
        .invoke(&function)
        .header("Fn-Invoke-Type", "detached");
    let detached = accepted(detached.test("Sleep", 100_000)).await;
    server.reload().await.success();

    server.restart().await;

    assert_eq!(server.record(&function, &detached).await["status"], "error");
    server.finish().await;
}

#[tokio::test]
async fn the_new_server_cleans_up_after_an_old_one_that_dies() {
    let mut server = Server::start().await;
    let function = server
        .deploy(json!({"concurrency": 2, "timeout": 200}))
        .await;
    let queued = accepted(submit(&server, &function).test("Sleep", 100_000)).await;
    await_running(&server, &function).await;
    let detached = server
        .invoke(&function)
        .header("Fn-Invoke-Type", "detached");
    let detached = accepted(detached.test("Sleep", 100_000)).await;
    let old = server.containers_labelled("fnserver.role=function").await;
    server.reload().await.success();
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(
        server.record(&function, &detached).await["status"],
        "running"
    );

    server.signal(Signal::SIGKILL);

    eventually("its calls to be given up", async || {
        let call = server.read(&format!("/v2/async/{queued}")).await;
        call["interruptions"] == 1 && server.record(&function, &detached).await["status"] == "lost"
    })
    .await;
    assert!(!server.containers().await.contains(&old[0]));
    await_running(&server, &function).await;
    server.cli(&["cancel", &queued]).await.success();
    server.finish().await;
}

#[tokio::test]
async fn a_tick_that_waits_for_the_node_passes_to_the_new_server() {
    let docker = DockerProxy::start();
    let builder = Server::builder().env("DOCKER_HOST", docker.host());
    let mut server = builder.env("FN_MAX_STANDBY", 0).start().await;
    let function = server.deploy(json!({})).await;
    docker.cut();
    let timer = json!({"type": "cron", "source": "@every 1s"});
    let trigger = create_trigger(&server, &function, timer).await;
    let trigger = trigger.expect(200).json();
    await_status(&server, &trigger, "waits for the node").await;
    let tick = server.read(&trigger_path(&trigger)).await["status"]["last_call_id"].take();

    let engine = format!("unix://{}", docker_socket().display());
    server.set_env("DOCKER_HOST", engine);
    server.reload().await.success();

    // The old server queues it only after it has handed over.
    let tick = tick.as_str().unwrap();
    eventually("the tick to be queued", async || {
        server.get(&format!("/v2/async/{tick}")).await.status == 200
    })
    .await;
    await_state(&server, tick, "succeeded").await;
    docker.restore();
    server.finish().await;
}
