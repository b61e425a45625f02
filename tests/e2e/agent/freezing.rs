//! Idle containers get no CPU.

use std::time::Duration;

use tokio::time::sleep;

use super::{container, number, unfrozen};
use crate::support::*;

const IDLE: Duration = Duration::from_secs(1);
/// A running function ticks 100 times in `IDLE`, and a frozen one only around its calls.
const FEW_TICKS: u64 = 30;

async fn ticking(server: &Server) -> Function {
    server.deploy(json!({"config": {"TEST_TICK": "10"}})).await
}

async fn ticks_while_idle(server: &Server, function: &Function) -> u64 {
    let before = server.report(function).await;
    sleep(IDLE).await;
    let after = server.report(function).await;
    assert_eq!(after["instance"], before["instance"]);
    number(&after["ticks"]) - number(&before["ticks"])
}

async fn freezes_and_thaws(freezer: &str) {
    let server = Server::builder()
        .env("FN_FREEZER", freezer)
        .env("FN_FREEZE_IDLE_MSECS", 0);
    let server = server.start().await;
    let function = ticking(&server).await;
    eventually("an idle second with few ticks", async || {
        ticks_while_idle(&server, &function).await < FEW_TICKS
    })
    .await;

    // Each of these races with the freeze that follows the one before.
    let first = server.report(&function).await;
    for call in 1..=40 {
        assert_eq!(
            server.report(&function).await["calls"],
            number(&first["calls"]) + call
        );
        sleep(Duration::from_millis(call % 5)).await;
    }
    let during = server
        .invoke(&function)
        .test("Sleep", 200)
        .test("Report", 1)
        .await;
    assert!(number(&during.json()["ticks"]) > number(&first["ticks"]));

    server.await_states(&function, &["frozen"]).await;
    if freezer == "docker" {
        let name = container(&server, &function).await;
        eventually("the pause", async || {
            inspect(&name).await["State"]["Paused"] == true
        })
        .await;
    }
    // This removes it while it is frozen.
    server.finish().await;
}

#[tokio::test]
async fn the_default_freezer_stops_an_idle_function() {
    freezes_and_thaws("auto").await;
}

#[tokio::test]
async fn signals_stop_an_idle_function() {
    freezes_and_thaws("signal").await;
}

#[tokio::test]
async fn dockers_pause_stops_an_idle_function() {
    freezes_and_thaws("docker").await;
}

#[tokio::test]
async fn with_freezing_off_an_idle_function_runs_on() {
    let server = unfrozen().start().await;
    let function = ticking(&server).await;
    eventually("an idle second with many ticks", async || {
        ticks_while_idle(&server, &function).await > 2 * FEW_TICKS
    })
    .await;
    server.finish().await;
}
