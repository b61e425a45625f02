//! The bounds on what the async queue takes and keeps.

use super::fixtures::*;
use crate::support::*;

#[tokio::test]
async fn the_queue_refuses_what_is_over_its_bounds() {
    let server = Server::builder()
        .env("FN_ASYNC_CONCURRENCY", 0)
        .env("FN_ASYNC_MAX_CALLS", 3)
        .env("FN_ASYNC_MAX_CALLS_PER_FN", 2)
        .env("FN_ASYNC_MAX_BYTES", 8000)
        .env("FN_ASYNC_MAX_REQUEST_SIZE", 5000)
        .start()
        .await;
    let (one, two) = (
        server.deploy(json!({})).await,
        server.deploy(json!({})).await,
    );
    let sized = |function, bytes| submit(&server, function).body(vec![b'x'; bytes]);

    sized(&one, 5001).await.expect_error(413, "5000 bytes");
    let chunks = futures_util::stream::iter([(); 2].map(|()| std::io::Result::Ok(vec![0; 3000])));
    let chunked = submit(&server, &one).body(reqwest::Body::wrap_stream(chunks));
    chunked.await.expect_error(413, "5000 bytes");
    let long_key = sized(&one, 0).header("Idempotency-Key", "k".repeat(256));
    long_key.await.expect_error(400, "Idempotency-Key");

    let keyed = || sized(&one, 5000).header("Idempotency-Key", "k");
    let first = accepted(keyed()).await;
    sized(&one, 5000)
        .await
        .expect_error(503, "MAX_BYTES is 8000");
    accepted(sized(&one, 0)).await;
    sized(&one, 0).await.expect_error(503, "PER_FN is 2");
    // A key is the function's own.
    let other = accepted(sized(&two, 0).header("Idempotency-Key", "k")).await;
    assert_ne!(other, first);
    let full = sized(&two, 0).await.expect_error(503, "MAX_CALLS is 3");
    assert!(full.header("retry-after").is_some() && full.header("fn-call-id").is_none());
    assert_eq!(accepted(keyed()).await, first);

    let path = format!("/v2/async/{first}");
    let early = server.get(&format!("{path}/result")).await;
    early.expect_error(409, "not ended");
    server.delete(&path).await.expect(204);
    assert_ne!(accepted(keyed()).await, first);

    let page = server.read("/v2/async?state=queued&per_page=2").await;
    let cursor = page["next_cursor"].as_str().unwrap();
    let rest = server.read(&format!("/v2/async?cursor={cursor}")).await;
    assert_eq!(rest["items"].as_array().unwrap().len(), 1);
    let unknown = server.get("/v2/async?state=asleep").await;
    unknown.expect_error(400, "state must be");
    server.finish().await;
}

#[tokio::test]
async fn results_and_dead_letters_are_bounded_in_size_number_and_age() {
    let builder = Server::builder().env("FN_ASYNC_MAX_RESULT_SIZE", 1000);
    let mut server = builder.env("FN_ASYNC_MAX_CALLS", 2).start().await;
    let function = server.deploy(json!({"retries": 0})).await;
    let dead = accepted(submit(&server, &function).test("Status", 502)).await;
    await_state(&server, &dead, "dead").await;
    let mut ids = Vec::new();
    for (bytes, truncated) in [(10, None), (1000, None), (300_000, Some("true"))] {
        let id = accepted(submit(&server, &function).test("Reply-Bytes", bytes)).await;
        await_state(&server, &id, "succeeded").await;
        let result = server.get(&format!("/v2/async/{id}/result")).await;
        assert_eq!(result.body.len(), bytes.min(1000));
        assert_eq!(result.header("fn-result-truncated"), truncated);
        ids.push(id);
    }
    let await_left = async |server: &Server, wanted: &[&String]| {
        eventually(&format!("only {wanted:?} to be left"), async || {
            let left = server.list("/v2/async").await;
            let left = left.iter().map(|call| call["id"].as_str().unwrap());
            left.eq(wanted.iter().map(|id| id.as_str()))
        })
        .await;
    };
    await_left(&server, &[&ids[2], &ids[1], &dead]).await;

    server.set_env("FN_ASYNC_RESULT_RETENTION", "2s");
    server.restart().await;
    accepted(submit(&server, &function)).await;
    await_left(&server, &[&dead]).await;
    server.set_env("FN_ASYNC_DEAD_RETENTION", "1s");
    server.restart().await;
    await_left(&server, &[]).await;
    server.finish().await;
}

#[tokio::test]
async fn a_revision_is_kept_while_a_queued_call_names_it() {
    let server = Server::builder()
        .env("FN_ASYNC_CONCURRENCY", 0)
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let pinned = server.post(&format!("/invoke/{}@1", function.id), json!({}));
    accepted(pinned.header("Fn-Invoke-Type", "async")).await;
    for timeout in 40..65 {
        server.update(&function, json!({"timeout": timeout})).await;
    }
    let revisions = format!("{}/revisions", function.path());
    server.get(&format!("{revisions}/1")).await.expect(200);
    server.get(&format!("{revisions}/2")).await.expect(404);
    server.finish().await;
}
