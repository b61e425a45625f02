//! Changes, tokens and records through either node, and while the database is away.

use futures_util::future::join_all;

use super::Pair;
use crate::{events::fixtures::*, operating::samples, support::*};

#[tokio::test]
async fn every_change_and_record_reaches_the_other_node_and_none_erases_another() {
    let mut pair = Pair::start(Server::builder().token("sesame")).await;
    let function = pair.deploy(json!({"private": true})).await;
    let nodes = [&pair.one, &pair.other];
    let each = |count| (0..count).map(|number: usize| (number, nodes[number % 2]));
    let set = each(12).map(|(number, node)| {
        node.update(&function, json!({"config": {format!("K{number}"): "v"}}))
    });
    join_all(set).await;
    let twins =
        each(6).map(|(_, node)| node.post("/v2/apps", json!({"name": "twin"})).into_future());
    let mut statuses = Vec::from_iter(join_all(twins).await.iter().map(|it| it.status));
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409]);
    for node in nodes {
        let now = node.read(&function.path()).await;
        assert_eq!(
            (now["config"].as_object().unwrap().len(), &now["revision"]),
            (12, &json!(13))
        );
    }

    let many =
        (0..12).map(|number| json!({"name": format!("t{}", number / 2), "scopes": ["read"]}));
    let made = join_all(many.map(|it| pair.one.post("/v2/tokens", it).into_future())).await;
    assert_eq!(made.iter().filter(|it| it.status == 409).count(), 6);

    // A call does not ask the database, so these wait for the other node to hear.
    let secret = pair
        .one
        .create_token(json!({"name": "ci", "scopes": ["invoke"]}))
        .await;
    let (caller, path) = (
        pair.other.with_token(&secret),
        format!("/invoke/{}", function.id),
    );
    let call = || caller.post(&path, json!(1)).test("Log", "a needle");
    let reply = eventually_some("the token", async || {
        Some(call().await).filter(|it| it.status == 200)
    })
    .await;
    let found = eventually_some("the record", async || {
        pair.one.list("/v2/calls?text=NEEDLE").await.pop()
    })
    .await;
    assert_eq!(
        (found["id"].as_str(), &found["revision"]),
        (Some(reply.call_id()), &json!(13))
    );
    assert_eq!(
        pair.one.call_log(&function, reply.call_id()).await,
        "a needle\n"
    );
    assert_eq!(pair.one.read("/v2/history").await["total"]["calls"], 1);

    let long = call().test("Sleep", 25_000).spawn();
    let running = eventually_some("the call", async || {
        pair.other.list("/v2/calls?status=running").await.pop()
    })
    .await;
    let cancel = format!("/v2/calls/{}/cancel", running["id"].as_str().unwrap());
    assert_eq!(
        pair.one.post(&cancel, json!({})).await.expect(200).json()["status"],
        "cancelled"
    );
    long.await.unwrap().expect(409);
    let token = format!(
        "/v2/tokens/{}",
        pair.other.list("/v2/tokens").await[0]["id"]
            .as_str()
            .unwrap()
    );
    pair.one.delete(&token).await.expect(204);
    eventually("the revocation", async || call().await.status == 401).await;
    assert_eq!(
        pair.other.list("/v2/audit").await[0]["action"],
        "token.revoke"
    );

    pair.one.reload().await.success();
    pair.one.update(&function, json!({"memory": 64})).await;
    assert_eq!(pair.other.read(&function.path()).await["memory"], 64);
    let listed = pair.other.list("/v2/nodes").await;
    assert!(listed.len() == 2 && listed.iter().all(|node| node["alive"] == true));
    assert!(!pair.one.output().contains("fn:fn"));
    pair.finish().await;
}

#[tokio::test]
async fn while_the_database_is_away_calls_are_served_and_changes_are_refused() {
    let mut pair = Pair::start(Server::builder()).await;
    let function = pair.deploy(json!({})).await;
    pair.database.crash();
    let has_noticed = async || samples(&pair.other).await["fn_database_up"] == 0.0;
    eventually("the node to notice", has_noticed).await;

    let (node, away) = (&pair.other, "the shared database is away");
    let reply = node
        .invoke(&function)
        .test("Log", "meanwhile")
        .await
        .expect(200);
    assert_eq!(
        node.call_log(&function, reply.call_id()).await,
        "meanwhile\n"
    );
    node.put(&function.path(), json!({"memory": 64}))
        .await
        .expect_error(503, away);
    submit(node, &function).await.expect_error(503, away);
    node.get("/v2/calls").await.expect_error(503, away);
    assert_eq!(node.read(&function.path()).await["memory"], 128);
    assert_contains(
        node.read("/status").await["database_error"].to_string(),
        away,
    );

    assert_contains(pair.one.reload().await.failure(), away);

    pair.database.start_with(&[]).await;
    let log = format!("/v2/calls/{}/log", reply.call_id());
    eventually("the record", async || {
        pair.one.get(&log).await.status == 200
    })
    .await;
    assert_eq!(pair.one.records(&function).await.len(), 1);
    assert_eq!(
        node.output()
            .matches("changes and async calls are refused")
            .count(),
        1
    );
    pair.finish().await;
}
