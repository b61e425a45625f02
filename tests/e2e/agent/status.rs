//! `GET /status`

use futures_util::future::join_all;

use super::{await_waiting, node_for};
use crate::support::*;

#[tokio::test]
async fn a_full_node_is_ready_and_reports_its_load_from_one_shared_run() {
    let server = node_for(1).start().await;
    let function = server.deploy(json!({"cpus": 200})).await;
    let held = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;

    let askers = join_all((0..20).map(|_| server.read("/status"))).await;
    assert!(askers.iter().all(|status| status["ready"] == true));
    assert_eq!(
        server
            .containers_labelled("fnserver.role=status")
            .await
            .len(),
        1
    );

    let waiter = server.invoke(&function).spawn();
    await_waiting(&server, 1).await;
    let status = server.read("/status").await;
    assert_eq!(
        status["memory"],
        json!({"used": 128 * MIB, "total": 128 * MIB})
    );
    assert_eq!(status["cpu"]["used"], 200);
    assert_eq!(status["calls"], json!({"waiting": 1, "running": 1}));
    held.release().await.expect(200);
    waiter.await.unwrap().expect(200);
    server.finish().await;
}

#[tokio::test]
async fn the_node_is_not_ready_while_docker_is_out_of_reach() {
    let proxy = DockerProxy::start();
    let server = Server::builder()
        .env("DOCKER_HOST", proxy.host())
        .start()
        .await;
    server.get("/status").await.expect(200);
    proxy.cut();
    let status = eventually_some("the loss to show", async || {
        Some(server.get("/status").await).filter(|reply| reply.status != 200)
    });
    let status = status.await.expect(503).json();
    assert_eq!(status["ready"], false);
    assert_contains(status["error"].as_str().unwrap(), "Docker");

    proxy.restore();
    eventually("readiness", async || {
        server.get("/status").await.status == 200
    })
    .await;
    server.finish().await;
}

#[tokio::test]
async fn a_status_image_decides_readiness() {
    let broken = TempImage::derive("ENV TEST_START_EXIT=9").await;
    let mut server = Server::builder()
        .env("FN_STATUS_IMAGE", test_image().await)
        .start()
        .await;
    assert_eq!(server.read("/status").await["ready"], true);

    server.set_env("FN_STATUS_IMAGE", &broken.name);
    server.restart().await;
    let status = server.get("/status").await.expect(503).json();
    assert_contains(status["error"].as_str().unwrap(), "exited with code 9");
    server.finish().await;
}
