//! Fission's environments, by the stand-in in `testdata/fission`.

use std::fs;

use http::Method;

use crate::support::*;

const REPORT: &str = "def main(request):\n    return {'path': request.path, \
                      'headers': {k.lower(): v for k, v in request.headers.items()}}\n";

async fn with_environment(options: &[&str]) -> Server {
    let (server, image) = (Server::start().await, image("testdata/fission").await);
    let create = [
        "environment",
        "create",
        "py",
        "--protocol=fission",
        "--image",
        &image,
    ];
    server.cli(&[&create, options].concat()).await.success();
    server
}

async fn deploy(server: &Server, bytes: Vec<u8>, mut fields: Value) -> Function {
    let upload = server.request(Method::POST, "/v2/packages/upload?environment=py");
    fields["package"] = upload.body(bytes).await.expect(200).json()["id"].take();
    fields["environment"] = "py".into();
    server.deploy(fields).await
}

async fn await_pool(server: &Server, size: u64) {
    eventually("a full pool", async || {
        server.list("/v2/environments").await[0]["status"]["ready"].as_u64() >= Some(size)
    })
    .await;
}

#[tokio::test]
async fn a_pooled_server_is_specialized_and_gets_the_routers_requests() {
    let server = with_environment(&["--pool-size=1"]).await;
    let reads = "def main(request):\n    return [open(f'/{top}/default/db/a-key').read() \
                 for top in ('configs', 'secrets')]\n";
    let zip = zip_of(&[("shop/report.py", REPORT), ("reads.py", reads)]);
    let function = deploy(&server, zip, json!({"handler": "shop.report.main"})).await;
    assert_eq!(server.read(&function.path()).await["protocol"], "fission");
    server.create_trigger(&function, "/items/{id}").await;
    server.create_trigger(&function, "/api/*").await;
    await_pool(&server, 1).await;

    let request = server
        .visit(&function, "/items/7?a=b")
        .header("X-Fission-Params-Admin", 1);
    let reply = request.await.expect(200);
    assert_eq!(
        server.record(&function, reply.call_id()).await["start"],
        "standby"
    );
    let mut headers = reply.json()["headers"].take();
    headers
        .as_object_mut()
        .unwrap()
        .retain(|name, _| name.starts_with("x-fission-"));
    let expected = json!({
        "x-fission-function-name": function.name, "x-fission-function-namespace": function.app_name,
        "x-fission-function-uid": function.id, "x-fission-function-resourceversion": "1",
        "x-fission-full-url": "/items/7?a=b", "x-fission-params-id": "7",
        "x-fission-request-id": reply.call_id(),
    });
    assert_eq!(
        (headers, reply.json()["path"].take()),
        (expected, json!("/?a=b"))
    );
    let reply = server
        .visit(&function, "/api/a%20b/%3F?c")
        .await
        .expect(200);
    assert_eq!(reply.json()["path"], "/a%20b/%3F?c");
    assert_eq!(
        server.invoke(&function).await.expect(200).json()["path"],
        "/"
    );
    for path in [
        "/api/v2/specialize",
        "/api//Speci%61lize/",
        "/api/v2%2Fspecialize;a",
    ] {
        let request = server.anonymous(Method::POST, &function.at(path));
        request.await.expect_error(400, "the environment's own");
    }

    let files = json!({
        "handler": "reads.main", "secrets": {"PASSWORD": "hunter2"},
        "config": {"/configs/default/db/a-key": "blue", "/secrets/default/db/a-key": "PASSWORD"},
    });
    server.update(&function, files).await;
    assert_eq!(
        server.invoke(&function).await.expect(200).json(),
        json!(["blue", "hunter2"])
    );
    server
        .update(&function, json!({"config": {"/configs/../../a": "b"}}))
        .await;
    server
        .invoke(&function)
        .await
        .expect_error(502, "must be /configs/NAMESPACE");
    for (change, cause) in [
        (json!({"config": {"COLOUR": "blue"}}), "gets no variables"),
        (json!({"protocol": "http"}), "have the protocol fission"),
        (json!({"workers": 2}), "workers must be 1"),
    ] {
        server
            .put(&function.path(), change)
            .await
            .expect_error(400, cause);
    }
    let left = server
        .update(&function, json!({"image": test_image().await}))
        .await;
    assert_eq!(left["protocol"], "http-stream");
    server.finish().await;
}

#[tokio::test]
async fn a_failed_specialization_names_its_cause_and_spares_the_pool() {
    let server = with_environment(&["--pool-size=3", "--version=1"]).await;
    let broken = deploy(&server, "import absent".into(), json!({})).await;
    let working = deploy(&server, REPORT.into(), json!({})).await;
    await_pool(&server, 3).await;
    let names = async || {
        let all = server.list("/v2/containers").await;
        all.iter()
            .map(|it| it["name"].to_string())
            .collect::<Vec<_>>()
    };
    let before = names().await;
    let calls = (0..30).map(|_| server.invoke(&broken).into_future());
    for reply in futures_util::future::join_all(calls).await {
        reply.expect_error(502, "POST /specialize got 500");
    }
    let record = &server.records(&broken).await[0];
    assert_contains(
        record["error"].as_str().unwrap(),
        "No module named 'absent'",
    );
    let after = names().await;
    assert!(
        before.iter().any(|it| after.contains(it)),
        "{before:?} {after:?}"
    );
    let reply = server.invoke(&working).await.expect(200);
    assert_eq!(
        server.record(&working, reply.call_id()).await["start"],
        "standby"
    );

    let several = deploy(&server, zip_of(&[("a", ""), ("b", "")]), json!({})).await;
    server
        .invoke(&several)
        .await
        .expect_error(502, "a package of one file");
    let environment = &server.list("/v2/environments").await[0];
    let path = format!("/v2/environments/{}", environment["id"].as_str().unwrap());
    server
        .put(&path, json!({"version": 2}))
        .await
        .expect_error(409, "cannot change");
    server.put(&path, environment.clone()).await.expect(200);
    server.finish().await;
}

#[tokio::test]
async fn deploy_builds_with_fissions_builder() {
    let image = image("testdata/fission").await;
    let server = with_environment(&["--pool-size=0", "--builder-image", &image]).await;
    let folder = server.home().join("hello");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("func.yaml"), "environment: py").unwrap();
    fs::write(
        folder.join("main.py"),
        "import made\nmain = lambda _: made.WORD",
    )
    .unwrap();
    server.cli(&["deploy", "hello"]).await.success();
    let reply = server.cli(&["invoke", "default/hello", "-d", ""]).await;
    assert_contains(reply.success(), "built in input");
    server.finish().await;
}
