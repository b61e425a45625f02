//! An app with a volume runs on the volume's node, whichever node is asked.

use http::Method;
use tokio::io::AsyncReadExt;

use super::Pair;
use crate::{events::fixtures::*, serving::wire::Wire, support::*};

#[tokio::test]
async fn calls_and_copies_go_to_the_volumes_node_and_say_so_while_it_is_down() {
    let mut pair = Pair::start(Server::builder()).await;
    let data = json!({"volumes": [{"name": "data", "path": "/data"}], "standby": 1});
    let site = pair.one.deploy_web(data).await;
    let volumes = format!("/v2/apps/{}/volumes", site.app_id);
    assert_eq!(
        pair.other.list(&volumes).await[0]["node"],
        pair.one.installation()
    );

    let write = pair
        .other
        .anonymous(Method::PUT, &site.at("/"))
        .test("Write", "/data/note");
    assert_eq!(write.body("kept").await.expect(200).text(), "ok");
    let read = |node: &Api| node.invoke(&site).test("Read", "/data/note");
    assert_eq!(read(&pair.one).await.expect(200).text(), "kept");
    let forged = read(&pair.other).header("Fn-Passed-On", "192.0.2.1:1 false true 00");
    assert_eq!(forged.await.expect(200).text(), "kept");
    let by_aws = |date: &str, operation: &str| {
        let name = format!("{}.{}", site.app_name, site.name);
        let path = format!("/{date}/functions/{name}/{operation}");
        pair.other.post(&path, json!({}))
    };
    let invoke = || by_aws("2015-03-31", "invocations");
    let reply = invoke().test("Read", "/data/note").await;
    assert_eq!(reply.expect(200).text(), "kept");
    let large = Vec::from_iter((0..3_000_000_u32).map(|number| number as u8));
    assert!(
        pair.other
            .invoke(&site)
            .body(large.clone())
            .await
            .expect(200)
            .body
            == large
    );

    let upgrade = ["Connection: Upgrade", "Upgrade: websocket"];
    let mut socket = Wire::begin(&pair.other, &format!("GET {}", site.at("/ws")), &upgrade).await;
    assert_contains(socket.reply().await, "HTTP/1.1 101");
    socket.send("ping").await;
    let mut echo = [0; 4];
    within("an echo", socket.0.read_exact(&mut echo))
        .await
        .unwrap();
    assert_eq!(&echo, b"ping");
    drop(socket);
    let archive = pair.other.get(&format!("{volumes}/data/archive")).await;
    assert_contains(
        String::from_utf8_lossy(&archive.expect(200).body),
        "volume/note",
    );

    // They have run, so AWS's clients must not get a status after which they try again.
    let stream = by_aws("2021-11-15", "response-streaming-invocations");
    let cut = [invoke(), stream].map(|call| call.test("Sleep", 60_000).spawn());
    let running = format!("/v2/calls?status=running&fn_id={}", site.id);
    eventually("both calls", async || {
        pair.one.list(&running).await.len() == 2
    })
    .await;
    pair.one.kill().await;
    for call in cut {
        let reply = call.await.unwrap().expect(200);
        assert_contains(String::from_utf8_lossy(&reply.body), "Runtime.Unknown");
    }
    let refusal = invoke().await.expect(503);
    assert_eq!(refusal.header("x-amzn-errortype"), Some("ServiceException"));
    let refusal = read(&pair.other).await;
    assert!(!refusal.text().contains("127.0.0.1"));
    refusal.expect_error(503, "runs where its volumes are");
    let queued = accepted(submit(&pair.other, &site).test("Read", "/data/note")).await;
    pair.one.start_again().await;
    await_state(&pair.other, &queued, "succeeded").await;
    assert_eq!(
        pair.other
            .get(&format!("/v2/async/{queued}/result"))
            .await
            .text(),
        "kept"
    );
    assert_eq!(pair.other.volumes().await, [""; 0]);
    assert_eq!(pair.other.containers_of(&site).await, [Value::Null; 0]);

    pair.one.stop().await;
    pair.other.delete(&site.path()).await.expect(204);
    pair.other
        .delete(&format!("{volumes}/data"))
        .await
        .expect(503);
    (pair
        .other
        .delete(&format!("{volumes}/data?abandon=true&"))
        .await)
        .expect(204);
    assert_eq!(pair.one.volumes().await.len(), 1);
    pair.finish().await;
}
