//! Which call a function's output belongs to.

use futures_util::future::join_all;

use super::unfrozen;
use crate::support::*;

#[tokio::test]
async fn every_line_written_before_a_reply_is_in_that_calls_log_and_no_other() {
    let server = Server::start().await;
    let function = server.deploy(json!({"max_containers": 2})).await;
    let client = async |client: usize| {
        for call in 0..40 {
            let (out, err) = (
                format!("out {client} {call}"),
                format!("err {client} {call}"),
            );
            // Now and then, more than the pipe holds.
            let flood = if call % 10 == 0 { 128_000 } else { 0 };
            let request = server
                .invoke(&function)
                .test("Log", &out)
                .test("Log-Err", &err);
            let reply = request.test("Log-Flood", flood).await.expect(200);
            let log = server.call_log(&function, reply.call_id()).await;
            let filler = format!("{}\n", "x".repeat(63)).repeat(flood / 64);
            assert!(
                log == format!("{out}\n{err}\n{filler}"),
                "{out}: {log:.200}"
            );
        }
    };
    join_all((0..4).map(client)).await;
    server.finish().await;
}

#[tokio::test]
async fn start_up_output_goes_to_the_first_call_and_output_between_calls_to_none() {
    let server = unfrozen().env("FN_LOG_LEVEL", "debug").start().await;
    let function = server
        .deploy(json!({"config": {"TEST_START_LOG": "starting"}}))
        .await;
    let request = server.invoke(&function).test("Log", "first");
    let first = request
        .test("Log-After", "afterthought")
        .test("Delay", 1000)
        .await;
    eventually("the late line", async || {
        server.output().contains("afterthought")
    })
    .await;
    let second = server.invoke(&function).test("Log", "second").await;

    assert_eq!(
        server.call_log(&function, first.call_id()).await,
        "starting\nfirst\n"
    );
    assert_eq!(
        server.call_log(&function, second.call_id()).await,
        "second\n"
    );
    server.finish().await;
}

#[tokio::test]
async fn a_flood_is_cut_with_a_marker_and_does_not_block_the_function() {
    let server = Server::builder()
        .env("FN_MAX_LOG_SIZE_BYTES", 1000)
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let flood = server
        .invoke(&function)
        .test("Log-Flood", 20 * MIB)
        .await
        .expect(200);
    let log = server.call_log(&function, flood.call_id()).await;
    let marker = "-----max log size 1000 bytes exceeded, truncating log-----";
    assert_eq!(log[1000..].trim(), marker);

    let next = server.invoke(&function).test("Log", "next").await;
    assert_eq!(server.call_log(&function, next.call_id()).await, "next\n");
    server.finish().await;
}
