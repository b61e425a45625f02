//! The three environments under `images/`, and their builders.
//!
//! `testdata/packages/` holds the same probe for each. It reports what it was given, unless the
//! header `Test-Do` asks it to `echo`, `fail`, `chatter` first, or `meet` two other calls first.
//! `stream` sends a line, and then the word that a call to `tell` brings, or fails if that is
//! `break`. `flood` sends chunks of 64 KiB for ever, and `count` answers with a dot for each.

mod binary;
mod node;
mod python;
mod web;
mod workers;

use std::fs;

use futures_util::future::join_all;
use http::Method;

use crate::support::{
    Function, Server, Value, assert_contains, eventually, eventually_some, image, json, repository,
    within, zip_of,
};

/// A server with one environment.
struct Runtime {
    server: Server,
    language: &'static str,
}

impl Runtime {
    async fn start(language: &'static str) -> Self {
        let image = image(&format!("images/env-{language}")).await;
        let server = Server::start().await;
        let environment = json!({"name": language, "image": image, "pool_size": 0});
        let created = server.post("/v2/environments", environment).await;
        created.expect(200);
        Self { server, language }
    }

    /// Returns the package once it is ready or has failed.
    async fn upload(&self, kind: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let language = self.language;
        let path = format!("/v2/packages/upload?environment={language}&kind={kind}");
        let request = self.server.request(Method::POST, &path).body(bytes.into());
        let created = request.await.expect(200).json();
        let path = format!("/v2/packages/{}", created["id"].as_str().unwrap());
        eventually_some("the end of the build", async || {
            let package = self.server.read(&path).await;
            matches!(package["status"].as_str(), Some("ready" | "failed")).then_some(package)
        })
        .await
    }

    async fn deploy_package(&self, package: &Value, mut fields: Value) -> Function {
        assert_eq!(package["status"], "ready", "{package:#}");
        fields["environment"] = self.language.into();
        fields["package"] = package["id"].clone();
        self.server.deploy(fields).await
    }

    async fn deploy(&self, bytes: impl Into<Vec<u8>>, fields: Value) -> Function {
        let package = self.upload("deployment", bytes).await;
        self.deploy_package(&package, fields).await
    }

    /// Calls the function, and shows its log if it fails.
    async fn answer(&self, function: &Function, body: &'static str) -> String {
        let reply = self.server.invoke(function).body(body).await;
        let log = self.server.call_log(function, reply.call_id()).await;
        assert_eq!(reply.status, 200, "{}\n{log}", reply.text());
        reply.text()
    }

    /// The log of a call that must fail.
    async fn failure(&self, function: &Function) -> String {
        let reply = self.server.invoke(function).await.expect(502);
        self.server.call_log(function, reply.call_id()).await
    }

    async fn check_failed_build(&self, source: Vec<u8>, explanation: &str) {
        let package = self.upload("source", source).await;
        assert_eq!(package["status"], "failed", "{package:#}");
        assert_contains(package["build_log"].as_str().unwrap(), explanation);
    }

    /// What all three must do alike. `last_words` are the probe's last output in a call, and
    /// `error` is what the record says when it is asked to fail.
    async fn check_probe(&self, file: &str, last_words: &str, error: &str) {
        let server = &self.server;
        let folder = repository().join("testdata/packages").join(self.language);
        let fields = json!({
            "config": {"GREETING": "héllo = world", "TZ": "Asia/Tokyo"},
            "secrets": {"TOKEN": "hunter2"}, "concurrency": 3, "max_containers": 1,
        });
        let code = fs::read(folder.join(file)).unwrap();
        let function = self.deploy(code, fields).await;

        let reply = server.invoke(&function).await.expect(200);
        let mut report = json!({
            "app": function.app_name, "call": reply.call_id(), "greeting": "héllo = world",
            "secret": "hunter2", "secret_file": "hunter2", "hour": 9,
            "method": "POST", "url": "", "host": "localhost", "param": "",
        });
        assert_eq!(reply.json(), report);
        assert_eq!(reply.header("x-probe"), Some("yes"));
        let log = server.call_log(&function, reply.call_id()).await;
        assert_eq!(log, last_words);
        let record = server.record(&function, reply.call_id()).await;
        assert_eq!(record["http_status"], 201);

        let route = server.create_trigger(&function, "/items/{item_id}").await;
        let path = route.replace("{item_id}", "K%C3%B6ln?full=1");
        let reply = server.anonymous(Method::PUT, &path).await.expect(201);
        report["call"] = reply.call_id().into();
        report["method"] = "PUT".into();
        report["url"] = server.url(&path).into();
        report["host"] = server.address().into();
        report["param"] = "Köln".into();
        assert_eq!(reply.json(), report);
        assert_eq!(reply.header("x-probe"), Some("yes"));
        assert_eq!(reply.header("content-type"), Some("application/json"));

        let ask = |action: &str| server.invoke(&function).test("Do", action);
        let large = |first: u8| -> Vec<u8> { (first..=u8::MAX).cycle().take(3 << 20).collect() };
        let echoes = (0..3).map(|first| ask("echo").body(large(first)).into_future());
        for (first, echoed) in (0..).zip(join_all(echoes).await) {
            let body = echoed.expect(200).body;
            assert!(body == large(first), "{} bytes", body.len());
        }
        ask("ignore the body").body(large(0)).await.expect(200);

        let reply = ask("chatter").await.expect(200);
        let log = server.call_log(&function, reply.call_id()).await;
        assert!(log.len() > 200_000 && log.ends_with(last_words));

        let reply = ask("fail").await.expect_error(502, "function failed");
        let log = server.call_log(&function, reply.call_id()).await;
        assert_contains(log, "asked to fail\n");
        let record = server.record(&function, reply.call_id()).await;
        assert_contains(record["error"].as_str().unwrap(), error);
        assert!(!reply.text().contains(error) && reply.header("fn-error").is_none());

        for reply in join_all((0..3).map(|_| ask("meet").into_future())).await {
            reply.expect(200);
        }
        let containers = server.containers_of(&function).await;
        assert_eq!(containers.len(), 1, "{containers:?}");
        self.check_streams(&function).await;
    }

    async fn check_streams(&self, probe: &Function) {
        let ask = |action: &str| self.server.invoke(probe).test("Do", action);
        let stream_until = async |word: &'static str| {
            let mut reply = ask("stream").stream().await;
            assert_eq!(next_chunk(&mut reply).await, "first\n");
            ask("tell").body(word).await.expect(200);
            let id = reply.headers()["fn-call-id"].to_str().unwrap().to_owned();
            (id, within("the rest", reply.text()).await)
        };
        assert_eq!(stream_until("last").await.1.unwrap(), "last\n");

        let unread = ask("flood").stream().await;
        let mut counts = Vec::new();
        eventually("the flood to wait for its reader", async || {
            counts.push(ask("count").await.body.len());
            assert!(counts.last() < Some(&1000), "{counts:?}");
            matches!(counts[..], [.., a, b, c] if a > 0 && a == b && b == c)
        })
        .await;

        let (id, rest) = stream_until("break").await;
        assert!(rest.is_err(), "{rest:?}");
        eventually("the failure's record", async || {
            let records = self.server.records(probe).await;
            (records.iter()).any(|record| record["id"] == id && record["status"] == "error")
        })
        .await;
        assert_contains(self.server.call_log(probe, &id).await, "asked to break");
        drop(unread);
    }
}

async fn next_chunk(reply: &mut reqwest::Response) -> String {
    let chunk = within("a chunk", reply.chunk()).await.unwrap().unwrap();
    String::from_utf8(chunk.into()).unwrap()
}
