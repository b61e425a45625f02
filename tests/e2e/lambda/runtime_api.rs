//! Runtimes that misbehave, and extensions. The test function is both.

use super::*;

#[tokio::test]
async fn a_bad_event_or_a_runtime_that_breaks_the_protocol_costs_one_call() {
    let server = Server::start().await;
    let function = server
        .deploy(json!({"protocol": "lambda", "timeout": 2}))
        .await;
    let send = |event: Vec<u8>| server.invoke(&function).body(event);
    let start_of_next = async || {
        let reply = send("\u{feff}[1]\r\n".into()).await.expect(200);
        assert_eq!(reply.text(), "[1]\r\n");
        server.record(&function, reply.call_id()).await["start"].take()
    };
    start_of_next().await;
    for (event, status, cause) in [
        ("Ada".into(), 400, "must be JSON in UTF-8: expected value"),
        (b"\xff\xfe{\0}\0".into(), 400, "invalid utf-8"),
        (vec![b'1'; 7 << 20], 413, "allows 6291556 bytes"),
    ] {
        send(event).await.expect_error(status, cause);
        assert_eq!(start_of_next().await, "hot", "{cause}");
    }
    let queued = send("Ada".into()).header("Fn-Invoke-Type", "async").await;
    let path = format!("/v2/async/{}", queued.expect(202).call_id());
    eventually("a dead letter", async || {
        server.read(&path).await["state"] == "dead"
    })
    .await;
    assert_eq!(
        server.read(&path).await["calls"].as_array().unwrap().len(),
        1
    );
    for (event, status, cause) in [
        ("exit", 502, "exited with code 3"),
        ("hang", 504, "Timed out"),
        ("skip", 502, "next event without answering"),
        ("wrong id", 502, "another request's id"),
        ("flood", 502, "allows 6291556 bytes"),
        ("last", 200, ""),
    ] {
        let reply = send(json!(event).to_string().into()).await.expect(status);
        assert_contains(reply.text(), cause);
        assert_eq!(start_of_next().await, "cold", "{event}");
    }

    let silent = json!({"config": {"TEST_NEVER_LISTEN": "1"}, "init_timeout": 1});
    server.update(&function, silent).await;
    let cause = "did not ask AWS_LAMBDA_RUNTIME_API for an event";
    server.invoke(&function).await.expect_error(504, cause);
    let several = server.put(&function.path(), json!({"concurrency": 2}));
    several.await.expect_error(400, "Use workers");
    server.finish().await;
}

#[tokio::test]
async fn a_standby_is_used_and_stays_busy_until_its_runtime_asks_again() {
    let server = Server::builder()
        .env("FN_FREEZE_IDLE_MSECS", 1)
        .start()
        .await;
    let function = server
        .deploy(json!({"protocol": "lambda", "standby": 1}))
        .await;
    server.await_states(&function, &["parked"]).await;
    let reply = server
        .invoke(&function)
        .json(&json!("linger"))
        .await
        .expect(200);
    assert_eq!(
        server.record(&function, reply.call_id()).await["start"],
        "standby"
    );
    let next = server.invoke(&function).await.expect(200);
    assert_eq!(server.call_log(&function, next.call_id()).await, "");
    eventually("what it does after its answer", async || {
        server.output_of(&function).await.contains("lingered")
    })
    .await;
    server.invoke(&function).await.expect(200);
    server.finish().await;
}

#[tokio::test]
async fn extensions_start_first_and_hear_of_calls_and_of_the_end() {
    let server = Server::start().await;
    let own = test_image().await;
    let lines = format!("COPY --from={own} /function /opt/extensions/probe");
    let image = TempImage::derive(&lines).await;
    let fields = json!({
        "image": image.name, "protocol": "lambda", "idle_timeout": 1,
        "config": {"TEST_START_LOG": "the runtime starts"},
    });
    let function = server.deploy(fields).await;
    let reply = server.invoke(&function).await.expect(200);
    let log = server.call_log(&function, reply.call_id()).await;
    assert!(
        log.starts_with("probe registers\nthe runtime starts\n"),
        "{log}"
    );
    let output = eventually_some("the extension's last event", async || {
        Some(server.output_of(&function).await).filter(|it| it.contains("SHUTDOWN"))
    });
    assert_contains(
        log + &output.await,
        &format!("\"requestId\":\"{}\"", reply.call_id()),
    );

    let dockerfile = format!("FROM {own}\nCOPY broken /opt/extensions/\n");
    let image = TempImage::build(&dockerfile, &[("broken", b"no program")]).await;
    server.update(&function, json!({"image": image.name})).await;
    let cause = "the extension broken could not be executed";
    server.invoke(&function).await.expect_error(502, cause);
    server.finish().await;
}
