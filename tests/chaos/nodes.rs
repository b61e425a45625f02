//! Three nodes that share PostgreSQL, behind HAProxy, while a node dies, a node stalls and the
//! database crashes. No accepted call may be lost, and no tick may fire twice.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{Cluster, Load, marked, node_of},
    fixtures::*,
    support::*,
};

const LEASE: Duration = Duration::from_secs(3);
const MOST_SUBMISSIONS: usize = 3000;

/// Each call's id and body.
type Accepted = Arc<Mutex<Vec<(String, String)>>>;

/// Sends each call again until it is accepted, with the same key, as a careful client does.
async fn keep_submitting(balancer: Api, accepted: Accepted, stop: CancellationToken) {
    let mut body = unique("queued");
    for _ in 0..MOST_SUBMISSIONS {
        let request = marked(&balancer, &body).header("Fn-Invoke-Type", "async");
        let request = request.header("Idempotency-Key", &body).test("Sleep", 400);
        if let Ok(reply) = request.try_send().await
            && reply.status == 202
        {
            let sent = std::mem::replace(&mut body, unique("queued"));
            accepted.lock().push((reply.call_id().to_owned(), sent));
            if stop.is_cancelled() {
                return;
            }
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// The node that has the newest of the running async calls.
async fn busy_node(cluster: &Cluster, database: &PostgresServer) -> usize {
    let running = "SELECT address FROM fnserver.async_calls, fnserver.runs, fnserver.nodes
                   WHERE state = 1 AND run = runs.id AND node = nodes.id ORDER BY at DESC";
    eventually_some("a running call", async || {
        let addresses = database.sql(running).await;
        (cluster.nodes.iter()).position(|node| addresses.first() == Some(&node.address()))
    })
    .await
}

async fn await_alive(node: &Api, count: usize) {
    eventually(&format!("{count} nodes"), async || {
        let nodes = node.list("/v2/nodes").await;
        nodes.iter().filter(|it| it["alive"] == true).count() == count
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by `make chaos`"]
async fn three_nodes_lose_no_call_and_double_no_tick() {
    let mut database = PostgresServer::start().await;
    let node = Server::builder().env("FN_DB_URL", database.url());
    let mut cluster = Cluster::start(node.env("FN_NODE_LEASE", format!("{LEASE:?}"))).await;
    let api = cluster.management.clone();
    // So each tick logs the time that it was due.
    let fields =
        json!({"memory": 32, "standby": 0, "config": {"TEST_LOG_HEADER": "fn-scheduled-time"}});
    let ticking = api.deploy(fields).await;
    let timer = json!({"type": "cron", "source": "* * * * * *"});
    let timer = create_trigger(&api, &ticking, timer)
        .await
        .expect(200)
        .json();
    let (accepted, stop) = (Accepted::default(), CancellationToken::new());
    let submitting = keep_submitting(cluster.balancer.clone(), accepted.clone(), stop.clone());
    let (submitting, load) = (tokio::spawn(submitting), Load::start(&cluster.balancer));
    let all_goes_on = async |witness: &Api| {
        let count = async || {
            let ticks = witness.records(&ticking).await.len();
            (accepted.lock().len(), ticks)
        };
        let (calls, ticks) = count().await;
        load.served_by(|_| true).await;
        eventually("more calls and ticks", async || {
            let now = count().await;
            now.0 >= calls + 8 && now.1 >= ticks + 3
        })
        .await;
    };
    all_goes_on(&api).await;

    let killed = busy_node(&cluster, &database).await;
    cluster.nodes[killed].kill().await;
    await_alive(&cluster.nodes[(killed + 1) % 3], 2).await;
    all_goes_on(&cluster.nodes[(killed + 1) % 3]).await;
    cluster.nodes[killed].start_again().await;
    all_goes_on(&api).await;

    let paused = busy_node(&cluster, &database).await;
    let witness = &cluster.nodes[(paused + 1) % 3];
    cluster.nodes[paused].signal(Signal::SIGSTOP);
    await_alive(witness, 2).await;
    sleep(2 * LEASE).await;
    cluster.nodes[paused].signal(Signal::SIGCONT);
    await_alive(witness, 3).await;
    all_goes_on(&api).await;

    let failures = load.failures().len();
    database.crash();
    load.served_by(|_| true).await;
    sleep(2 * LEASE).await;
    database.start_with(&[]).await;
    for node in &cluster.nodes {
        eventually("the node to be back", async || {
            node.get("/v2/calls").await.status == 200
        })
        .await;
    }
    all_goes_on(&api).await;
    assert_eq!(load.failures().len(), failures, "an outage failed a call");

    stop.cancel();
    submitting.await.unwrap();
    api.delete(&trigger_path(&timer)).await.expect(204);
    let (replies, accepted, mut repeated) = (load.replies(), accepted.lock().clone(), 0);
    drop(load);
    for (id, body) in &accepted {
        repeated += await_state(&api, id, "succeeded").await["interruptions"]
            .as_u64()
            .unwrap();
        assert_eq!(
            api.get(&format!("/v2/async/{id}/result")).await.text(),
            *body
        );
    }
    // A tick that finds its node full is queued too.
    let mut queued = api.list("/v2/async").await;
    queued.retain(|call| call["fn_id"] != ticking.id);
    assert_eq!(queued.len(), accepted.len(), "a key let a call in twice");
    assert!(repeated > 0, "no fault hit a call");
    for node in &cluster.nodes {
        node.records(&ticking).await;
    }
    let answered = Vec::from_iter(replies.iter().filter(|(_, reply)| reply.status == 200));
    for (mark, reply) in &answered {
        let elsewhere = &cluster.nodes[(node_of(reply) + 1) % 3];
        let log = elsewhere
            .read(&format!("/v2/calls/{}/log", reply.call_id()))
            .await;
        assert_eq!(log["log"], format!("{mark}\n"));
    }
    let mut ticks = Vec::new();
    for record in api.records(&ticking).await {
        let log = api.call_log(&ticking, record["id"].as_str().unwrap()).await;
        ticks.extend(log.lines().map(str::to_owned));
    }
    assert!(
        ticks.len() >= 12 && BTreeSet::from_iter(&ticks).len() == ticks.len(),
        "{ticks:?}"
    );
    println!(
        "{} calls were answered and {failures} failed; {} were queued and {repeated} taken over; {} ticks",
        answered.len(),
        accepted.len(),
        ticks.len(),
    );
    for node in cluster.nodes {
        node.finish().await;
    }
}
