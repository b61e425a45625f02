//! Images with AWS's own runtime clients.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use http::Method;

use super::*;

#[tokio::test]
async fn an_image_with_awslambdaric_is_recognised_and_serves_boto3() {
    let server = Server::start().await;
    let image = image("testdata/lambda-python").await;
    fs::create_dir(server.home().join("probe")).unwrap();
    let file = format!("image: {image}\ntimeout: 2\nstandby: 0");
    fs::write(server.home().join("probe/func.yaml"), file).unwrap();
    let deployed = server.cli(&["deploy", "probe", "--json"]).await.success();
    let deployed = serde_json::from_str::<Value>(&deployed).unwrap()[0]["function"].take();
    assert_eq!(deployed["protocol"], "lambda");
    let function = Function {
        id: text(&deployed["id"]).into(),
        name: "probe".into(),
        app_id: text(&deployed["app_id"]).into(),
        app_name: "default".into(),
    };
    let mut boto = Boto::at(&server).await;

    let context = BASE64_STANDARD.encode("{\"custom\":\n{\"town\": \"Köln\"}}");
    let asked = json!({"FunctionName": "probe", "LogType": "Tail", "ClientContext": context});
    let reply = boto.ask(asked).await;
    let mut report = payload(&reply);
    assert!((1..=2000).contains(&report["millis_left"].take().as_i64().unwrap()));
    let expected = json!({
        "event": {}, "id": id_of(&reply), "version": "1", "memory": "128", "millis_left": null,
        "arn": "arn:aws:lambda:us-east-1:000000000000:function:probe",
        "custom": {"town": "Köln"}, "is_in_task_root": true, "pid": report["pid"],
    });
    assert_eq!(
        (&report, &reply["ExecutedVersion"]),
        (&expected, &json!("1"))
    );
    let log = server.call_log(&function, id_of(&reply)).await;
    assert_eq!(reply["LogResult"], log);
    assert_contains(log, &format!("{}\thandling\n", id_of(&reply)));

    let error = boto.error(&function, json!({"do": "fail"})).await;
    assert_eq!(error["errorType"], "ValueError");
    assert_contains(text(&error["stackTrace"][0]), "probe.py");
    let record = &server.records(&function).await[0];
    assert_eq!(
        record["error"],
        "function failed: ValueError: asked to fail"
    );
    let log = server.call_log(&function, text(&record["id"])).await;
    assert_contains(log, "asked to fail\nTraceback");
    let anonymous = server.invoke(&function).json(&json!({"do": "fail"})).await;
    assert_eq!(anonymous.expect(502).message(), "function failed");
    assert_eq!(server.records(&function).await[0]["start"], "hot");

    let late = boto.error(&function, json!({"do": "sleep", "seconds": 60}));
    assert_eq!(late.await["errorType"], "Sandbox.Timedout");

    server
        .update(&function, json!({"command": ["absent.handler"]}))
        .await;
    let error = boto.error(&function, json!({})).await;
    assert_eq!(error["errorType"], "Runtime.ImportModuleError");
    let cause = &server.records(&function).await[0]["error"];
    assert_contains(text(cause), "No module named 'absent'");
    let older = boto
        .invoke(&function, json!({}), json!({"Qualifier": "1"}))
        .await;
    assert_eq!(payload(&older)["version"], "1");
    server.finish().await;
}

#[tokio::test]
async fn each_worker_has_its_own_events_and_log_and_the_last_sleeps() {
    let server = Server::start().await;
    let fields = json!({
        "image": image("testdata/lambda-python").await, "protocol": "lambda",
        "workers": 3, "max_containers": 1, "sleep": true, "idle_timeout": 1,
    });
    let function = server.deploy(fields).await;
    let event = |number| json!({"do": "sleep", "seconds": 2, "number": number});
    let calls = (0..3).map(|number| server.invoke(&function).json(&event(number)).into_future());
    let mut pids = Vec::new();
    for (number, reply) in (0..).zip(join_all(calls).await) {
        let reply = reply.expect(200);
        assert_eq!(reply.json()["event"], event(number));
        let log = server.call_log(&function, reply.call_id()).await;
        assert!(
            log.lines().count() == 1 && log.contains(reply.call_id()),
            "{log}"
        );
        pids.push(reply.json()["pid"].take());
    }
    assert!(pids.iter().any(|pid| *pid != pids[0]), "{pids:?}");

    server.await_states(&function, &["asleep"]).await;
    let reply = server.invoke(&function).await.expect(200);
    assert_eq!(
        server.record(&function, reply.call_id()).await["start"],
        "wake"
    );
    server.finish().await;
}

#[tokio::test]
async fn fastapi_under_mangum_answers_a_trigger() {
    let server = Server::start().await;
    let image = image("testdata/lambda-python").await;
    let fields = json!({"image": image, "protocol": "lambda", "command": ["store.handler"]});
    let function = server.deploy_web(fields).await;

    let request = server.anonymous(Method::PUT, &function.at("/items/K%C3%B6ln?tag=a%26b"));
    let request = request
        .header("Cookie", "x=1; y=2")
        .header("Host", "[::1]:8080");
    let reply = request.json(&json!({"é": 1})).await.expect(201);
    let expected = json!({
        "name": "Köln", "tag": "a&b", "cookies": {"x": "1", "y": "2"}, "body": {"é": 1},
        "client": "127.0.0.1",
    });
    assert_eq!(reply.json(), expected);
    assert_eq!(reply.header_values("set-cookie").len(), 2);
    server.visit(&function, "/absent").await.expect(404);

    let echo = |length| {
        let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(length).collect();
        let request = server.anonymous(Method::POST, &function.at("/echo"));
        (request.body(bytes.clone()), bytes)
    };
    let (request, bytes) = echo(4 << 20);
    assert!(request.await.expect(200).body == bytes);
    // It is the event that counts, in which these bytes take a third more.
    echo(5 << 20)
        .0
        .await
        .expect_error(413, "allows 6291556 bytes");
    assert_eq!(server.containers_of(&function).await.len(), 1);

    let http = json!({"method": "GET", "path": "/openapi.json", "sourceIp": "192.0.2.1"});
    let event = json!({"version": "2.0", "requestContext": {"http": http}});
    let result = Boto::at(&server).await.result(&function, event).await;
    assert_eq!(result["statusCode"], 200);
    assert_contains(text(&result["body"]), "/items/{name}");
    server.finish().await;
}

#[tokio::test]
async fn a_function_on_lambda_runtime_streams_to_a_trigger_and_to_boto3() {
    let server = Server::start().await;
    let fields = json!({"image": image("testdata/lambda-rust").await, "protocol": "lambda"});
    let function = server.deploy_web(fields).await;
    let mut boto = Boto::at(&server).await;
    let reply = server.visit(&function, "/").await.expect(201);
    assert_eq!(reply.header_values("set-cookie"), ["a=1", "b=2"]);
    assert_eq!(reply.header("content-type"), Some("text/plain"));
    check_stream(&server, &function, "/").await;

    let streamed = json!({"operation": "invoke_with_response_stream", "LogType": "Tail"});
    let reply = boto.invoke(&function, json!({}), streamed.clone()).await;
    let [.., before, last] = &reply["Chunks"].as_array().unwrap()[..] else {
        panic!("{reply:#}");
    };
    assert!(text(before).ends_with("first\n") && last == "last\n");
    assert_eq!(
        (reply.get("ErrorCode"), &reply["LogResult"]),
        (None, &json!(""))
    );
    let reply = boto
        .invoke(&function, json!("break"), streamed.clone())
        .await;
    assert_eq!(reply["ErrorCode"], "Runtime.StreamError");
    assert!(!reply["Chunks"].to_string().contains("Error"), "{reply:#}");
    let reply = boto.invoke(&function, json!("refuse"), streamed).await;
    assert_contains(text(&reply["ErrorDetails"]), "asked to refuse");

    let whole = boto.invoke(&function, json!({}), json!({})).await;
    assert!(
        text(&whole["Payload"]).ends_with("\0first\nlast\n"),
        "{whole:#}"
    );
    let error = boto.error(&function, json!("break")).await;
    assert_eq!(error["errorType"], "Runtime.StreamError");
    server.finish().await;
}
