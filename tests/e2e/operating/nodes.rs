//! Nodes that share nothing, behind HAProxy: one is filled, one drained and one killed, under load.

use http::Method;
use nix::sys::signal::Signal;

use super::{
    cluster::{CLIENTS, Cluster, Load, marked, node_of},
    samples,
};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_call_moves_to_another_node_and_no_call_runs_twice() {
    let mut cluster = Cluster::start(Server::builder()).await;
    let home = node_of(&marked(&cluster.balancer, "first").await.expect(200));
    only_calls_pass(&cluster).await;
    a_functions_own_503_is_passed_on(&cluster).await;

    let load = Load::start(&cluster.balancer);
    load.served_by(|node| node == home).await;
    fill(&cluster, &load, home).await;
    drain(&mut cluster, &load, home).await;
    assert!(load.failures().is_empty(), "{:#?}", load.failures());
    kill(&mut cluster, &load, home).await;

    let (replies, failures) = (load.replies(), load.failures());
    drop(load);
    // Only those that were inside the killed node.
    assert!(failures.len() <= CLIENTS, "{failures:#?}");
    assert!(failures.iter().all(|reply| reply.status == 502));
    let logged = cluster.logged().await;
    assert!(logged.values().all(|&count| count == 1), "{logged:?}");
    assert!(logged.contains_key("own 503") && !logged.contains_key("killed"));
    for (mark, reply) in replies.iter().filter(|(_, reply)| reply.status == 200) {
        assert!(logged.contains_key(mark) && reply.text() == *mark, "{mark}");
    }
    futures_util::future::join_all(cluster.nodes.into_iter().map(Server::finish)).await;
}

async fn only_calls_pass(cluster: &Cluster) {
    for path in ["/v2/apps", "/metrics"] {
        let reply = cluster.balancer.get(path).await;
        reply.expect_error(404, "Ask a node");
    }
}

async fn a_functions_own_503_is_passed_on(cluster: &Cluster) {
    let unavailable = |api: &Api| {
        let request = api.get("/t/shop/echo").test("Reply", "closed");
        request.test("Header", "Fn-Http-Status: 503")
    };
    let request = unavailable(&cluster.balancer).test("Log", "own 503");
    let reply = request.await.expect(503);
    assert_eq!(reply.text(), "closed");
    assert_eq!(reply.header("fn-escaped-status"), None);
    unavailable(&cluster.nodes[node_of(&reply)])
        .await
        .expect(503);
}

async fn fill(cluster: &Cluster, load: &Load, home: usize) {
    let first = occupy(&cluster.nodes[home]).await;
    load.served_by(|node| node != home).await;
    assert!(samples(&cluster.nodes[home]).await["fn_server_busy"] >= 10.0);

    let with_body = |bytes| {
        let request = marked(&cluster.balancer, &unique("large"));
        request.test("Buffer", 1).body(vec![b'x'; bytes])
    };
    let moved = with_body(100_000).await.expect(200);
    assert_eq!(moved.body.len(), 100_000);
    // Too large for HAProxy to keep, so the refusal is the client's to handle.
    with_body(150_000).await.expect_error(503, "no room");

    let next = node_of(&moved);
    let second = occupy(&cluster.nodes[next]).await;
    load.served_by(|node| node != home && node != next).await;
    for held in [first, second] {
        held.release().await.expect(200);
    }
    load.served_by(|node| node == home).await;
}

/// Holds a call that takes all of the node. It is refused while any other call is running there.
async fn occupy(node: &Server) -> HeldCall {
    let has_hog = async |state: &str| {
        let containers = node.read("/v2/containers").await;
        let mut items = containers["items"].as_array().unwrap().iter();
        items.any(|item| item["name"] == "shop/hog" && item["state"] == state)
    };
    let ended = async || {
        let apps = node.list("/v2/apps").await;
        let app = apps[0]["id"].as_str().unwrap();
        let functions = node.list(&format!("/v2/fns?app_id={app}&name=hog")).await;
        let id = functions[0]["id"].as_str().unwrap();
        let calls = node.list(&format!("/v2/fns/{id}/calls")).await;
        calls.len()
    };
    eventually_some("the node to be full", async || {
        let before = ended().await;
        let held = node.anonymous(Method::POST, "/invoke/shop/hog").hold();
        eventually("the call to run or be refused", async || {
            has_hog("busy").await || ended().await > before
        })
        .await;
        has_hog("busy").await.then_some(held)
    })
    .await
}

async fn drain(cluster: &mut Cluster, load: &Load, home: usize) {
    let node = &mut cluster.nodes[home];
    let held = node.anonymous(Method::POST, "/invoke/shop/echo").hold();
    await_long_call(node, load).await;
    node.signal(Signal::SIGTERM);
    eventually("a refusal", async || {
        let reply = marked(node, &unique("direct")).await;
        reply.status == 503 && reply.message().contains("shutting down")
    })
    .await;
    load.served_by(|node| node != home).await;
    held.release().await.expect(200);
    assert!(node.exited().await.success());
    load.served_by(|node| node != home).await;
    node.start_again().await;
    load.served_by(|node| node == home).await;
}

async fn kill(cluster: &mut Cluster, load: &Load, home: usize) {
    let node = &mut cluster.nodes[home];
    let doomed = marked(&cluster.balancer, "killed")
        .test("Sleep", 80_000)
        .spawn();
    await_long_call(node, load).await;
    node.kill().await;
    doomed.await.unwrap().expect(502);
    load.served_by(|node| node != home).await;
    node.start_again().await;
    load.served_by(|node| node == home).await;
}

/// Waits until a call stays in one container while the load goes on around it.
async fn await_long_call(node: &Server, load: &Load) {
    let busy = async || {
        let containers = node.read("/v2/containers").await;
        let items = containers["items"].as_array().unwrap().iter();
        let busy = items.filter(|item| item["state"] == "busy");
        let turn = |item: &Value| (item["id"].clone(), item["served"].clone());
        busy.map(turn).collect::<Vec<_>>()
    };
    eventually("a long call", async || {
        let before = busy().await;
        load.served_by(|_| true).await;
        busy().await.iter().any(|turn| before.contains(turn))
    })
    .await;
}
