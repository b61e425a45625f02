//! Handlers from a zip or a folder, in the Python and Node environments.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

async fn with_environment(name: &str) -> Server {
    let server = Server::start().await;
    let image = image(&format!("images/env-{name}")).await;
    let environment = json!({"name": name, "image": image, "pool_size": 1});
    server
        .post("/v2/environments", environment)
        .await
        .expect(200);
    server
}

/// Deploys a folder or a zip in the server's home, and returns its function.
async fn deploy(server: &Server, path: &str) -> Function {
    let deployed = server.cli(&["deploy", path, "--json"]).await.success();
    let function = &serde_json::from_str::<Value>(&deployed).unwrap()[0]["function"];
    Function {
        id: text(&function["id"]).into(),
        name: text(&function["name"]).into(),
        app_id: text(&function["app_id"]).into(),
        app_name: "default".into(),
    }
}

async fn check_template(server: &Server, template: &str) {
    server
        .cli(&["init", "--runtime", template, "hello"])
        .await
        .success();
    let function = deploy(server, "hello").await;
    let reply = server.cli(&["invoke", "default/hello", "-d", r#"{"name": "Ada"}"#]);
    assert_contains(reply.await.success(), "Hello, Ada!");
    let reply = server.visit(&function, "/hello?name=Bob").await.expect(200);
    assert_eq!(reply.json(), json!({"message": "Hello, Bob!"}));
    assert_eq!(
        server.call_log(&function, reply.call_id()).await,
        "Greeting Bob\n"
    );
}

#[tokio::test]
async fn a_python_zip_runs_from_the_pool_with_boto3_and_preloaded_workers() {
    let server = with_environment("python").await;
    check_template(&server, "lambda-python").await;
    let code = fs::read(repository().join("testdata/lambda-python/probe.py")).unwrap();
    let zip = zip_of(&[("probe.py", &*code), ("six.py", b"def other(a, b): ...")]);
    fs::write(server.home().join("My Probe.zip"), zip).unwrap();
    let function = deploy(&server, "My Probe.zip").await;
    let mut boto = Boto::at(&server).await;

    let error = boto.error(&function, json!({"do": "fail"})).await;
    assert_eq!(error["errorMessage"], "asked to fail");
    let config = json!({"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "any"});
    for settings in [
        json!({"config": config}),
        json!({"workers": 2, "preload": true}),
    ] {
        server.update(&function, settings).await;
        eventually("a full pool", async || {
            server.list("/v2/environments").await[0]["status"]["ready"] != 0
        })
        .await;
        let reply = boto
            .invoke(&function, json!({}), json!({"LogType": "Tail"}))
            .await;
        assert_eq!(payload(&reply)["is_in_task_root"], true);
        let log = text(&reply["LogResult"]);
        assert!(
            log.starts_with("[WARNING]") && log.lines().count() == 1,
            "{log}"
        );
        assert_eq!(
            server.record(&function, id_of(&reply)).await["start"],
            "standby"
        );
    }

    let relayed = boto
        .result(&function, json!({"do": "relay", "to": "hello"}))
        .await;
    assert_eq!(relayed["message"], "Hello, world!");
    assert_eq!(
        server.list("/v2/calls").await[0]["caller_fn_id"],
        function.id
    );
    let elsewhere = name_of(&server.deploy(json!({})).await);
    let error = boto
        .error(&function, json!({"do": "relay", "to": elsewhere}))
        .await;
    assert_eq!(error["errorType"], "ResourceNotFoundException");

    server
        .update(&function, json!({"handler": "probe.absent"}))
        .await;
    let error = boto.error(&function, json!({})).await;
    assert_eq!(error["errorType"], "Runtime.HandlerNotFound");
    server.finish().await;
}

#[tokio::test]
async fn a_node_folder_runs_handlers_of_every_style() {
    let server = with_environment("node").await;
    check_template(&server, "lambda-node").await;
    fs::create_dir(server.home().join("probe")).unwrap();
    let code = repository().join("testdata/packages/lambda-node/index.js");
    fs::copy(code, server.home().join("probe/index.js")).unwrap();
    let function = deploy(&server, "probe").await;
    let mut boto = Boto::at(&server).await;

    let context = BASE64_STANDARD.encode(r#"{"custom": "Köln"}"#);
    let reply = boto
        .invoke(&function, json!("é"), json!({"ClientContext": context}))
        .await;
    let expected = json!({"event": "é", "id": id_of(&reply), "custom": "Köln", "hasTime": true});
    assert_eq!(payload(&reply), expected);
    for (action, kind) in [("fail", "RangeError"), ("throw later", "SyntaxError")] {
        assert_eq!(
            boto.error(&function, json!({"do": action})).await["errorType"],
            kind
        );
    }
    boto.result(&function, json!({})).await;

    server
        .update(&function, json!({"handler": "index.withCallback"}))
        .await;
    let reply = boto
        .invoke(&function, json!({}), json!({"LogType": "Tail"}))
        .await;
    assert_eq!(
        (payload(&reply), text(&reply["LogResult"])),
        (json!("called back"), "left over\n")
    );
    assert_eq!(
        boto.result(&function, json!({"do": "nothing"})).await,
        Value::Null
    );
    assert_eq!(
        boto.result(&function, json!({"do": "succeed"})).await,
        "succeeded"
    );
    assert_eq!(
        boto.error(&function, json!({"do": "fail"})).await["errorMessage"],
        "failed"
    );

    server
        .update(&function, json!({"handler": "index.nested.both"}))
        .await;
    assert_eq!(boto.result(&function, json!({})).await, "called back");

    server
        .update(&function, json!({"handler": "index.streaming"}))
        .await;
    server.create_trigger(&function, "/stream").await;
    check_stream(&server, &function, "/stream").await;

    server
        .update(&function, json!({"handler": "index.absent"}))
        .await;
    let error = boto.error(&function, json!({})).await;
    assert_eq!(error["errorType"], "Runtime.HandlerNotFound");
    server.finish().await;
}
