//! `Fn-Invoke-Type: detached`

use crate::support::*;

fn detached(server: &Server, function: &Function) -> Request {
    server.invoke(function).header("Fn-Invoke-Type", "detached")
}

#[tokio::test]
async fn a_detached_call_is_accepted_then_runs_to_its_end_or_is_lost_in_a_crash() {
    let mut server = Server::start().await;
    let function = server.deploy(json!({"timeout": 300})).await;
    for (status, outcome) in [(200, "success"), (502, "error")] {
        let request = detached(&server, &function)
            .test("Log", "ran")
            .test("Status", status);
        let reply = request
            .test("Sleep", 100)
            .body(vec![0; 500_000])
            .await
            .expect(202);
        assert_eq!(reply.text(), "");
        let record = eventually_some("the call's end", async || {
            let record = server.record(&function, reply.call_id()).await;
            (record["status"] != "running").then_some(record)
        })
        .await;
        assert_eq!([&record["type"], &record["status"]], ["detached", outcome]);
        assert_eq!(server.call_log(&function, reply.call_id()).await, "ran\n");
    }

    let long = detached(&server, &function)
        .test("Sleep", 200_000)
        .await
        .expect(202);
    assert_eq!(
        server.record(&function, long.call_id()).await["status"],
        "running"
    );
    server.kill().await;
    server.start_again().await;
    assert_eq!(
        server.record(&function, long.call_id()).await["status"],
        "lost"
    );
    server.finish().await;
}

#[tokio::test]
async fn a_detached_call_that_cannot_be_placed_gets_the_error() {
    let server = Server::start().await;
    let function = server
        .deploy(json!({"config": {"TEST_START_EXIT": "4"}}))
        .await;
    let reply = detached(&server, &function)
        .await
        .expect_error(502, "exited with code 4");
    assert_eq!(
        server.record(&function, reply.call_id()).await["status"],
        "error"
    );
    server.finish().await;
}
