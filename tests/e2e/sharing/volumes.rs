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
    let by_aws = format!(
        "/2015-03-31/functions/{}.{}/invocations",
        site.app_name, site.name
    );
    let by_aws = pair
        .other
        .post(&by_aws, json!({}))
        .test("Read", "/data/note");
    assert_eq!(by_aws.await.expect(200).text(), "kept");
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

    pair.one.stop().await;
    read(&pair.other)
        .await
        .expect_error(503, "runs where its volumes are");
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
        .delete(&format!("{volumes}/data?abandon=true"))
        .await)
        .expect(204);
    assert_eq!(pair.one.volumes().await.len(), 1);
    pair.finish().await;
}
