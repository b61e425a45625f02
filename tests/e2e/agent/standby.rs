//! Parked containers.

use super::{container, number, unfrozen};
use crate::support::*;

#[tokio::test]
async fn a_standby_runs_no_code_is_charged_little_and_is_replaced_when_used() {
    let mut server = unfrozen().start().await;
    let function = server.deploy(json!({"standby": 1})).await;
    server.await_states(&function, &["parked"]).await;
    let parked = container(&server, &function).await;
    let processes = docker(&["top", &parked, "-o", "pid,comm"]).await;
    assert!(!processes.contains("function"), "{processes}");
    let used = number(&server.read("/v2/containers").await["memory"]["used"]);
    assert!((1..=8 * MIB).contains(&used), "{used}");

    let reply = server.invoke(&function).await.expect(200);
    assert_eq!(
        server.record(&function, reply.call_id()).await["start"],
        "standby"
    );
    server.await_states(&function, &["idle", "parked"]).await;
    let now = server.read("/v2/containers").await;
    assert_eq!(now["memory"]["used"], 128 * MIB + used);

    server.restart().await;
    server.await_states(&function, &["parked"]).await;
    server.update(&function, json!({"standby": 2})).await;
    server.await_states(&function, &["parked", "parked"]).await;
    server.update(&function, json!({"standby": 0})).await;
    server.await_states(&function, &[]).await;
    server.finish().await;
}

#[tokio::test]
async fn the_cap_on_standbys_drops_the_least_recently_used() {
    let server = unfrozen().env("FN_MAX_STANDBY", 2).start().await;
    let used = server.deploy(json!({"standby": 1})).await;
    let unused = server.deploy(json!({"standby": 1})).await;
    server.await_states(&unused, &["parked"]).await;
    server.invoke(&used).await.expect(200);

    let newest = server.deploy(json!({"standby": 1})).await;
    server.await_states(&newest, &["parked"]).await;
    server.await_states(&unused, &[]).await;
    server.await_states(&used, &["idle", "parked"]).await;
    server.finish().await;
}

#[tokio::test]
async fn a_standby_that_dies_is_replaced() {
    let server = unfrozen().start().await;
    let function = server.deploy(json!({"standby": 1})).await;
    server.await_states(&function, &["parked"]).await;
    let doomed = container(&server, &function).await;
    docker(&["kill", &doomed]).await;

    eventually("another standby", async || {
        let items = server.containers_of(&function).await;
        items.len() == 1 && items[0]["state"] == "parked" && items[0]["id"] != doomed
    })
    .await;
    server.invoke(&function).await.expect(200);
    server.finish().await;
}
