//! The Invoke API, for functions of any protocol.

use http::Method;

use super::*;

#[tokio::test]
async fn boto3_reaches_every_protocol_and_is_refused_in_awss_words() {
    let server = Server::start().await;
    let mut boto = Boto::at(&server).await;
    let function = server.deploy(json!({})).await;
    let app = server.deploy(json!({"protocol": "http"})).await;
    for function in [&function, &app] {
        assert_eq!(boto.result(function, json!(["é"])).await, json!(["é"]));
    }
    let arn = format!(
        "arn:aws:lambda:eu-west-1:123456789012:function:{}:1",
        name_of(&function)
    );
    assert_eq!(
        boto.ask(json!({"FunctionName": arn})).await["Payload"],
        "{}"
    );

    let dry = boto.invoke(&function, json!(1), json!({"InvocationType": "DryRun"}));
    assert_eq!(dry.await["StatusCode"], 204);
    let event = json!({"InvocationType": "Event", "Qualifier": "1"});
    let queued = boto.invoke(&function, json!("later"), event).await;
    assert_eq!(
        (&queued["StatusCode"], &queued["Payload"]),
        (&json!(202), &json!(""))
    );
    let result = format!("/v2/async/{}/result", id_of(&queued));
    eventually("its result", async || {
        server.get(&result).await.text() == "\"later\""
    })
    .await;

    let name = name_of(&function);
    for (asked, code, part) in [
        (
            json!({"FunctionName": "absent"}),
            "ResourceNotFoundException",
            "APP.FN",
        ),
        (
            json!({"FunctionName": name, "Qualifier": "9"}),
            "ResourceNotFoundException",
            ":9",
        ),
        (
            json!({"FunctionName": name, "Qualifier": "live"}),
            "ResourceNotFoundException",
            "Alias",
        ),
        (
            json!({"FunctionName": name, "Payload": "{"}),
            "InvalidRequestContentException",
            "JSON",
        ),
        (
            json!({"FunctionName": name, "ClientContext": "?"}),
            "InvalidRequestContentException",
            "Context",
        ),
        (
            json!({"FunctionName": name, "InvocationType": "Now"}),
            "InvalidParameterValueException",
            "DryRun",
        ),
        (
            json!({"FunctionName": name, "Payload": "1".repeat(7 << 20)}),
            "RequestTooLargeException",
            "6291556",
        ),
        (
            json!({"operation": "list_functions"}),
            "UnknownOperationException",
            "only Invoke",
        ),
    ] {
        assert_refused(&boto.ask(asked).await, code, part);
    }
    assert_eq!(server.records(&function).await.len(), 3);
    server.finish().await;
}

#[tokio::test]
async fn a_call_that_ran_is_answered_with_200_and_an_event_is_queued_once() {
    let server = Server::builder()
        .env("FN_MAX_QUEUED_CALLS_PER_FN", 1)
        .start()
        .await;
    let function = server
        .deploy(json!({"timeout": 2, "max_containers": 1}))
        .await;
    let app = server.deploy(json!({"protocol": "http"})).await;
    let unmade = server
        .deploy(json!({"config": {"TEST_START_EXIT": "1"}}))
        .await;
    let invoke = |function| {
        let path = format!("/2015-03-31/functions/{}/invocations", name_of(function));
        server.anonymous(Method::POST, &path)
    };
    for (request, kind) in [
        (invoke(&function).test("Status", 502), "Function.Error"),
        (
            invoke(&function).test("Header", "Fn-Http-Status: 503"),
            "Function.ErrorStatus",
        ),
        (
            invoke(&function).test("Reply-Bytes", 7 << 20),
            "Function.ResponseSizeTooLarge",
        ),
        (invoke(&function).test("Exit", 1), "Runtime.ExitError"),
        (invoke(&app).test("Status", 429), "Function.ErrorStatus"),
        (invoke(&app).test("Truncate", 1), "Runtime.Unknown"),
        (invoke(&unmade), "Runtime.ExitError"),
    ] {
        let reply = request.await.expect(200);
        assert_eq!(
            reply.header("x-amz-function-error"),
            Some("Unhandled"),
            "{kind}"
        );
        assert_eq!(reply.json()["errorType"], kind);
    }

    let held = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;
    let waiting = [invoke(&function).spawn(), invoke(&function).spawn()];
    let (refused, _, other) = futures_util::future::select_all(waiting).await;
    let refused = refused.unwrap().expect(429);
    assert_eq!(
        refused.header("x-amzn-errortype"),
        Some("TooManyRequestsException")
    );
    held.release().await;
    futures_util::future::join_all(other).await;

    let event = || {
        let request = invoke(&function).header("X-Amz-Invocation-Type", "Event");
        request.header("Amz-Sdk-Invocation-Id", "the same")
    };
    assert_eq!(
        event().await.expect(202).call_id(),
        event().await.expect(202).call_id()
    );
    server.finish().await;
}
