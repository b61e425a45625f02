//! One queue, and each tick and message on one node.

use std::collections::BTreeSet;

use super::Pair;
use crate::{events::fixtures::*, operating::samples, support::*};

#[tokio::test]
async fn a_dead_nodes_call_is_taken_over_and_a_restart_disturbs_no_other_nodes() {
    let mut pair = Pair::start(Server::builder()).await;
    let function = pair.deploy(json!({"timeout": 120})).await;
    pair.other.stop().await;
    let long = |node: &Api| {
        submit(node, &function)
            .header("Idempotency-Key", "once")
            .test("Sleep", 100_000)
    };
    let id = accepted(long(&pair.one)).await;
    await_state(&pair.one, &id, "running").await;
    pair.other.start_again().await;
    assert_eq!(accepted(long(&pair.other)).await, id);
    assert_eq!(
        await_state(&pair.other, &id, "running").await["interruptions"],
        0
    );

    pair.one.kill().await;
    pair.other.await_states(&function, &["busy"]).await;
    assert_eq!(
        await_state(&pair.other, &id, "running").await["interruptions"],
        1
    );
    assert_eq!(pair.other.record(&function, &id).await["status"], "lost");
    pair.one.start_again().await;
    (pair
        .one
        .post(&format!("/v2/calls/{id}/cancel"), json!({}))
        .await)
        .expect(200);
    pair.finish().await;
}

#[tokio::test]
async fn each_tick_and_each_message_makes_one_call() {
    let mut broker = Broker::prepare();
    broker.start().await;
    broker.create_stream("in").await;
    let pair = Pair::start(Server::builder().env("FN_NATS_URL", broker.url())).await;
    let (ticking, consuming) = (pair.deploy(json!({})).await, pair.deploy(json!({})).await);
    let timer = json!({"type": "cron", "source": "* * * * * *"});
    create_trigger(&pair.one, &ticking, timer).await.expect(200);
    let consumer = create_trigger(
        &pair.one,
        &consuming,
        json!({"type": "nats", "source": "in.a"}),
    );
    let consumer = consumer.await.expect(200).json();
    await_status(&pair.other, &consumer, "").await;
    for _ in 0..40 {
        broker.publish("in.a", &[], "").await;
    }
    broker.await_settled("in").await;
    for node in [&pair.other, &pair.one] {
        node.records(&consuming).await;
    }
    assert_eq!(pair.one.records(&consuming).await.len(), 40);

    let enough = async || Some(pair.other.records(&ticking).await).filter(|it| it.len() >= 5);
    let ticks = eventually_some("five ticks", enough).await;
    let seconds = ticks
        .iter()
        .map(|it| &it["created_at"].as_str().unwrap()[..19]);
    assert_eq!(
        BTreeSet::from_iter(seconds).len(),
        ticks.len(),
        "{ticks:#?}"
    );
    pair.one.delete(&trigger_path(&consumer)).await.expect(204);
    eventually("its consumer to go", async || {
        broker.consumers("in").await.is_empty()
    })
    .await;
    assert!(!(pair.one.output() + &pair.other.output()).contains("old consumer"));
    pair.finish().await;
}

#[tokio::test]
async fn a_tick_that_its_node_refuses_runs_on_the_node_that_has_room() {
    let small = Server::builder()
        .env("FN_MAX_TOTAL_MEMORY_BYTES", 200 << 20)
        .env("FN_ENABLE_NB_RESOURCE_TRACKER", true);
    let mut pair = Pair::start(small).await;
    pair.other.stop().await;
    pair.other.set_env("FN_DISABLE_TIMERS", true);
    pair.other.start_again().await;
    let (filler, ticking) = (pair.deploy(json!({})).await, pair.deploy(json!({})).await);
    let held = pair.one.invoke(&filler).hold();
    pair.one.await_states(&filler, &["busy"]).await;

    let timer = json!({"type": "cron", "source": "* * * * * *"});
    create_trigger(&pair.one, &ticking, timer).await.expect(200);
    eventually("a tick to succeed", async || {
        let records = pair.other.records(&ticking).await;
        records.iter().any(|it| it["status"] == "success")
    })
    .await;
    assert_eq!(pair.one.containers_of(&ticking).await, [Value::Null; 0]);
    held.release().await.expect(200);
    pair.finish().await;
}

#[tokio::test]
async fn a_node_counts_the_dead_letters_of_the_others() {
    let mut pair = Pair::start(Server::builder()).await;
    let function = pair.deploy(json!({"retries": 0})).await;
    pair.other.stop().await;
    pair.other.set_env("FN_ASYNC_CONCURRENCY", 0);
    pair.other.start_again().await;
    let await_count = async |count: f64| {
        eventually("the gauge", async || {
            samples(&pair.other).await.get("fn_dead_letters_kept") == Some(&count)
        })
        .await;
    };
    await_count(0.0).await;
    accepted(submit(&pair.one, &function).test("Exit", 1)).await;
    await_count(1.0).await;
    pair.finish().await;
}
