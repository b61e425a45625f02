//! One of every kind of object that the server keeps.

use http::Method;

use crate::support::*;

const INVOKE_KEY: &str = "a-key-that-is-long-enough-for-an-app";

/// Fills the server, and returns every path that reads any of it. It restarts the server with
/// `FN_ASYNC_CONCURRENCY=0`, so that one call stays queued.
pub async fn create(server: &mut Server, syslog_url: &str) -> Vec<String> {
    let quiet = json!({
        "name": "quiet", "shape": "GENERIC_X86", "syslog_url": syslog_url, "notify": "on-trouble",
    });
    server.create_app(quiet).await;
    let shop = json!({
        "name": "shop", "invoke_key": INVOKE_KEY, "annotations": {"team": {"name": "café"}},
        "config": {"FROM_APP": "app config"}, "secrets": {"APP_SECRET": "app secret"},
    });
    let shop = server.create_app(shop).await;
    let echo = json!({
        "name": "echo", "memory": 64, "cpus": 500, "timeout": 80, "idle_timeout": 40,
        "init_timeout": 80, "tmpfs_size": 8, "max_containers": 2, "concurrency": 2, "retries": 0,
        "config": {"VERSION": "1"}, "secrets": {"SECRET": "secret"}, "annotations": {"a": [1]},
    });
    let echo = server.deploy_in(&shop, echo).await;
    let change = json!({"config": {"VERSION": "2"}, "as_canary": {"steps": [10, 50]}});
    server.update(&echo, change).await;
    let promote = server.post(&format!("{}/promote", echo.path()), json!({}));
    promote.await.expect(200);
    let handler = json!({"name": "handler", "protocol": "lambda"});
    server.deploy_in(&shop, handler).await;
    let stock = json!({
        "name": "stock", "image": "ghcr.io/fission/python-env", "protocol": "fission", "version": 2,
        "pool_size": 0,
    });
    server.post("/v2/environments", stock).await.expect(200);
    create_triggers(server, &echo).await;
    create_packages(server, &shop).await;
    create_calls(server, &echo).await;
    create_web_app(server).await;
    server.set_env("FN_ASYNC_CONCURRENCY", 0);
    server.restart().await;
    enqueue(call(server, "echo").body("queued")).await;
    paths(server).await
}

pub fn call(server: &Api, function: &str) -> Request {
    let request = server.anonymous(Method::POST, &format!("/invoke/shop/{function}"));
    request.header("Fn-Invoke-Key", INVOKE_KEY)
}

async fn create_triggers(server: &Api, function: &Function) {
    let split = json!([{"revision": 1, "weight": 1}, {"weight": 3}]);
    for mut trigger in [
        json!({"name": "pinned", "type": "http", "source": "/orders/{id}", "methods": ["PUT"], "revision": 1}),
        json!({"name": "split", "type": "http", "source": "/files/*", "split": split}),
        json!({"name": "timer", "type": "cron", "source": "0 3 29 2 *", "time_zone": "Europe/Paris", "body": "tick", "retries": 3}),
        json!({"name": "messages", "type": "nats", "source": "orders.new", "response_subject": "orders.done", "error_subject": "orders.failed", "retries": 2}),
    ] {
        trigger["app_id"] = function.app_id.clone().into();
        trigger["fn_id"] = function.id.clone().into();
        server.post("/v2/triggers", trigger).await.expect(200);
    }
}

/// The functions `given` and `built` each answer with their name. A third package fails to build.
async fn create_packages(server: &Api, app: &Value) {
    let environment = json!({
        "name": "shell", "image": image("images/env-binary").await, "pool_size": 0, "memory": 64,
        "build_command": "sh -c '. $SRC_PKG/func'", "pull_policy": "never",
    });
    let created = server.post("/v2/environments", environment).await;
    created.expect(200);
    let build =
        r"echo building; mkdir $DEPLOY_PKG; printf '#!/bin/sh\necho built' >$DEPLOY_PKG/run";
    for (function, kind, text) in [
        (Some("given"), "deployment", "#!/bin/sh\necho given"),
        (Some("built"), "source", build),
        (None, "source", "echo broken; exit 1"),
    ] {
        let path = format!("/v2/packages/upload?environment=shell&kind={kind}");
        let upload = server.request(Method::POST, &path).body(text);
        let id = upload.await.expect(200).json()["id"].take();
        let path = format!("/v2/packages/{}", id.as_str().unwrap());
        let status = function.map_or("failed", |_| "ready");
        eventually(status, async || {
            server.read(&path).await["status"] == status
        })
        .await;
        if let Some(name) = function {
            let function = json!({"name": name, "environment": "shell", "package": id});
            server.deploy_in(app, function).await;
        }
    }
}

async fn create_calls(server: &Api, function: &Function) {
    let echo = || call(server, &function.name);
    echo().test("Log", "a line").await.expect(200);
    // These two overlap, and so share a block of their logs.
    let held = echo().hold();
    eventually("the call to begin", async || {
        server.read("/v2/containers").await["calls"]["running"] == 1
    })
    .await;
    echo().test("Log-Flood", 16_448).await.expect(200);
    held.release().await.expect(200);
    echo().test("Status", 502).await.expect(502);
    echo().test("Status", 504).await.expect(504);
    let triggered = server.anonymous(Method::PUT, "/t/shop/orders/7");
    let triggered = triggered.header("Fn-Invoke-Key", INVOKE_KEY);
    triggered.await.expect(200);
    let detached = echo().header("Fn-Invoke-Type", "detached");
    detached.await.expect(202);
    for (request, state) in [
        (
            echo().body("result").header("Idempotency-Key", "once"),
            "succeeded",
        ),
        (echo().body("dead").test("Status", 502), "dead"),
    ] {
        await_state(server, &enqueue(request).await, state).await;
    }
}

/// It leaves a volume, output outside calls, and the record of a wake.
async fn create_web_app(server: &Api) {
    let app = server.create_app(json!({"name": "blog"})).await;
    let site = json!({
        "name": "site", "protocol": "http", "port": 8000, "ready_path": "/", "command": ["serve"],
        "volumes": [{"name": "posts", "path": "/data"}], "idle_timeout": 1, "memory": 32,
        "stream_timeout": 60, "stop_timeout": 5, "config": {"TEST_START_LOG": "starting"},
    });
    let site = server.deploy_web_in(&app, site).await;
    let write = server.visit(&site, "/posts/1").test("Write", "/data/post");
    write.body("a post").await.expect(200);
    server.await_states(&site, &["asleep"]).await;
    server
        .visit(&site, "/")
        .test("Status", 500)
        .await
        .expect(500);
}

pub async fn enqueue(request: Request) -> String {
    let reply = request.header("Fn-Invoke-Type", "async").await;
    reply.expect(202).call_id().to_owned()
}

pub async fn await_state(server: &Api, id: &str, state: &str) {
    let path = format!("/v2/async/{id}");
    eventually(state, async || server.read(&path).await["state"] == state).await;
}

/// Lists hold whole objects, so few objects need a path of their own.
async fn paths(server: &Api) -> Vec<String> {
    let id = |object: &Value| object["id"].as_str().unwrap().to_owned();
    let lists = ["apps", "environments", "packages", "calls"];
    let mut paths: Vec<_> = lists.map(|list| format!("/v2/{list}")).into();
    for app in server.list("/v2/apps").await.iter().map(id) {
        let functions = format!("/v2/fns?app_id={app}");
        for function in server.list(&functions).await.iter().map(id) {
            paths.push(format!("/v2/fns/{function}/revisions"));
            paths.push(format!("/v2/fns/{function}/output"));
        }
        paths.push(format!("/v2/apps/{app}/volumes"));
        paths.extend([functions, format!("/v2/triggers?app_id={app}")]);
    }
    for package in server.list("/v2/packages").await.iter().map(id) {
        paths.push(format!("/v2/packages/{package}"));
    }
    for call in server.list("/v2/calls").await.iter().map(id) {
        paths.push(format!("/v2/calls/{call}/log"));
    }
    for state in ["queued", "succeeded", "dead"] {
        let list = format!("/v2/async?state={state}");
        let call = id(&server.list(&list).await[0]);
        paths.extend([list, format!("/v2/async/{call}/result")]);
    }
    paths
}
