//! An async call's life: accepted, run, retried, dead and replayed.

use super::fixtures::*;
use crate::support::*;

#[tokio::test]
async fn an_async_call_runs_and_keeps_its_result_record_and_key() {
    let server = Server::start().await;
    let key = "an-invoke-key-that-is-long-enough";
    let app = server.create_app(json!({"invoke_key": key})).await;
    let function = server.deploy_in(&app, json!({})).await;
    submit(&server, &function).await.expect(401);

    let send = |idempotency_key| {
        let request = submit(&server, &function).header("Fn-Invoke-Key", key);
        let request = request.header("Idempotency-Key", idempotency_key);
        let request = request.header("Fn-Attempt", 9).test("Log", "hello");
        let request = request.test("Header", "Answer: 42");
        request.test("Report", 1).body("12345")
    };
    let reply = send("order-1").await.expect(202);
    let id = reply.call_id();
    assert_eq!(reply.json(), json!({"call_id": id}));
    let path = reply.header("location").unwrap();
    let call = await_state(&server, id, "succeeded").await;
    assert_eq!(
        (&call["attempts"], &call["calls"]),
        (&json!(1), &json!([id]))
    );

    let result = server.get(&format!("{path}/result")).await.expect(200);
    assert_eq!(result.header("answer"), Some("42"));
    assert_eq!(result.header("content-security-policy"), Some("sandbox"));
    let report = result.json();
    assert_eq!(report["body_bytes"], 5);
    assert_eq!(report["headers"]["fn-async-id"], json!([id]));
    assert_eq!(report["headers"]["fn-attempt"], json!(["1"]));
    assert!(!result.text().contains(key));
    let record = server.record(&function, id).await;
    assert_eq!([&record["type"], &record["status"]], ["async", "success"]);
    assert_eq!(server.call_log(&function, id).await, "hello\n");

    assert_eq!(accepted(send("order-1")).await, id);
    let at_once = [(); 8].map(|()| accepted(send("order-2")));
    let ids = futures_util::future::join_all(at_once).await;
    assert!(ids.iter().all(|other| *other == ids[0] && other != id));
    await_state(&server, &ids[0], "succeeded").await;
    assert_eq!(server.records(&function).await.len(), 2);

    let replay = server.post(&format!("{path}/replay"), json!({}));
    replay.await.expect_error(409, "Only a dead letter");
    server.delete(path).await.expect(204);
    server.get(path).await.expect(404);
    server.finish().await;
}

#[tokio::test]
async fn a_failing_call_is_retried_then_dead_and_can_be_replayed() {
    let server = Server::builder()
        .env("FN_RETRY_DELAY", "20ms")
        .start()
        .await;
    let function = server.deploy(json!({"retries": 2})).await;
    let failing = submit(&server, &function).test("Status", 502);
    let id = accepted(failing.test("Log", "again")).await;
    let call = await_state(&server, &id, "dead").await;
    assert_eq!(call["attempts"], 3);
    assert_eq!(call["error"], "function failed");
    assert_eq!(call["calls"][0], id);
    assert_eq!(server.records(&function).await.len(), 3);
    for attempt in call["calls"].as_array().unwrap() {
        let log = server.call_log(&function, attempt.as_str().unwrap()).await;
        assert_eq!(log, "again\n");
    }
    let result = server.get(&format!("/v2/async/{id}/result")).await;
    result.expect_error(409, "function failed");

    // A replay calls the latest revision, unless the request named one.
    let broken = json!({"retries": 0, "config": {"TEST_START_EXIT": "3"}});
    server.update(&function, broken).await;
    let latest = accepted(submit(&server, &function).body("mended")).await;
    let pinned = server.post(&format!("/invoke/{}@2", function.id), json!({}));
    let pinned = accepted(pinned.header("Fn-Invoke-Type", "async")).await;
    await_state(&server, &pinned, "dead").await;
    await_state(&server, &latest, "dead").await;
    let dead = format!("/v2/async?state=dead&fn_id={}", function.id);
    let listed = server.list(&dead).await;
    let listed: Vec<_> = listed.iter().map(|call| &call["id"]).collect();
    assert_eq!(listed, [&pinned, &latest, &id].map(String::as_str));

    let mended = json!({"config": {"TEST_START_EXIT": ""}});
    server.update(&function, mended).await;
    for (id, state, revision) in [(&latest, "succeeded", 3), (&pinned, "dead", 2)] {
        let replay = server.post(&format!("/v2/async/{id}/replay"), json!({}));
        assert_eq!(replay.await.expect(200).json()["state"], "queued");
        let call = await_state(&server, id, state).await;
        assert_eq!(call["revision"], revision);
        assert_eq!(call["calls"].as_array().unwrap().len(), 2);
    }
    let result = server.get(&format!("/v2/async/{latest}/result")).await;
    assert_eq!(result.expect(200).text(), "mended");
    server.finish().await;
}

#[tokio::test]
async fn accepted_calls_outlive_a_kill_and_a_stop_with_their_retries_unspent() {
    let builder = Server::builder().env("FN_SHUTDOWN_TIMEOUT", 0);
    let mut server = builder.env("FN_ASYNC_CONCURRENCY", 0).start().await;
    let function = server.deploy(json!({"retries": 0, "timeout": 300})).await;
    let mut quick = Vec::new();
    for number in 0..50 {
        quick.push(accepted(submit(&server, &function).body(number.to_string())).await);
    }
    let slow = accepted(submit(&server, &function).test("Sleep", 200_000)).await;
    assert_eq!(server.record(&function, &slow).await["status"], "queued");

    server.kill().await;
    server.set_env("FN_ASYNC_CONCURRENCY", 1);
    server.start_again().await;
    await_state(&server, &slow, "running").await;
    for (number, id) in quick.iter().enumerate() {
        let result = server.get(&format!("/v2/async/{id}/result")).await;
        assert_eq!(result.expect(200).text(), number.to_string());
    }
    let delete = server.delete(&format!("/v2/async/{slow}")).await;
    delete.expect_error(409, "running");

    server.kill().await;
    server.start_again().await;
    server.await_states(&function, &["busy"]).await;
    assert_eq!(server.record(&function, &slow).await["status"], "lost");

    server.set_env("FN_ASYNC_CONCURRENCY", 0);
    server.restart().await;
    let call = await_state(&server, &slow, "queued").await;
    assert_eq!([&call["attempts"], &call["interruptions"]], [0, 1]);
    let cut_short = call["calls"][1].as_str().unwrap();
    assert_eq!(server.record(&function, cut_short).await["status"], "error");
    server.finish().await;
}

#[tokio::test]
async fn a_backlog_holds_up_neither_synchronous_calls_nor_other_functions() {
    let server = Server::start().await;
    let busy = server.deploy(json!({"max_containers": 1})).await;
    let mut last = String::new();
    // Far more work than the test waits for.
    for _ in 0..400 {
        last = accepted(submit(&server, &busy).test("Sleep", 500)).await;
    }
    server.invoke(&busy).await.expect(200);
    let other = server.deploy(json!({})).await;
    let id = accepted(submit(&server, &other)).await;
    await_state(&server, &id, "succeeded").await;
    await_state(&server, &last, "queued").await;
    let claimed = server.list("/v2/async?state=running").await;
    assert!(claimed.len() <= 4, "{claimed:?}");

    // A deleted function takes its calls with it.
    server.delete(&busy.path()).await.expect(204);
    eventually("only the other function's call to be left", async || {
        server.list("/v2/async").await.len() == 1
    })
    .await;
    server.finish().await;
}

#[tokio::test]
async fn a_refusal_by_a_full_node_is_not_an_attempt() {
    let builder = Server::builder().env("FN_ENABLE_NB_RESOURCE_TRACKER", true);
    let server = builder.start().await;
    let function = server
        .deploy(json!({"max_containers": 1, "retries": 0}))
        .await;
    let held = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;
    let id = accepted(submit(&server, &function)).await;
    eventually("the call to be turned away", async || {
        let call = server.read(&format!("/v2/async/{id}")).await;
        call["error"].as_str().is_some_and(|e| e.contains("busy"))
    })
    .await;
    held.release().await.expect(200);
    let call = await_state(&server, &id, "succeeded").await;
    assert_eq!(
        (&call["attempts"], &call["calls"]),
        (&json!(1), &json!([id]))
    );
    assert_eq!(server.records(&function).await.len(), 2);
    server.finish().await;
}
