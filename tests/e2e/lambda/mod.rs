//! Code that was written for AWS Lambda, and AWS's own clients.

mod access;
mod environments;
mod images;
mod invoke_api;
mod runtime_api;

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::support::*;

/// The real boto3, in a process of its own: see `client.py`.
struct Boto {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    /// The arguments of `boto3.client`.
    client: Value,
}

impl Boto {
    async fn at(server: &Server) -> Self {
        let mut command = Command::new(tool("python-boto3").await);
        command.arg(repository().join("tests/e2e/lambda/client.py"));
        command.env_clear().env("HOME", server.home());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        Self {
            answers: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
            client: json!({
                "endpoint_url": server.url(""),
                "aws_access_key_id": "any", "aws_secret_access_key": "any",
            }),
        }
    }

    /// Calls `invoke` with these arguments, or else their `operation`.
    async fn ask(&mut self, mut arguments: Value) -> Value {
        arguments["client"] = self.client.clone();
        let (stdin, line) = (self.process.stdin.as_mut(), format!("{arguments}\n"));
        stdin.unwrap().write_all(line.as_bytes()).await.unwrap();
        let answer = within("boto3's answer", self.answers.next_line()).await;
        serde_json::from_str(&answer.unwrap().unwrap()).unwrap()
    }

    async fn invoke(&mut self, function: &Function, event: Value, mut arguments: Value) -> Value {
        arguments["FunctionName"] = name_of(function).into();
        arguments["Payload"] = event.to_string().into();
        self.ask(arguments).await
    }

    /// The result of a call that must succeed.
    async fn result(&mut self, function: &Function, event: Value) -> Value {
        let reply = self.invoke(function, event, json!({})).await;
        assert_eq!(reply.get("FunctionError"), None, "{reply:#}");
        payload(&reply)
    }

    /// The error of a call that must fail, and that boto3 must not have sent again.
    async fn error(&mut self, function: &Function, event: Value) -> Value {
        let reply = self.invoke(function, event, json!({})).await;
        assert_eq!(reply["FunctionError"], "Unhandled", "{reply:#}");
        assert_eq!(reply["ResponseMetadata"]["RetryAttempts"], 0);
        payload(&reply)
    }
}

fn name_of(function: &Function) -> String {
    format!("{}.{}", function.app_name, function.name)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("no text: {value}"))
}

fn payload(reply: &Value) -> Value {
    let payload = reply["Payload"].as_str();
    serde_json::from_str(payload.unwrap_or_else(|| panic!("{reply:#}"))).unwrap()
}

fn id_of(reply: &Value) -> &str {
    text(&reply["ResponseMetadata"]["RequestId"])
}

#[track_caller]
fn assert_refused(reply: &Value, code: &str, part: &str) {
    assert_eq!(reply["Error"]["Code"], code, "{reply:#}");
    assert_contains(text(&reply["Error"]["Message"]), part);
}

/// Checks a stream at `path` that sends two lines, or fails if its query is `refuse` or `break`.
async fn check_stream(server: &Server, function: &Function, path: &str) {
    let mut reply = server.visit(function, path).stream().await;
    assert_eq!(reply.status(), 201);
    let first = within("a chunk", reply.chunk()).await.unwrap();
    assert_eq!(first.unwrap(), "first\n");
    assert_eq!(within("the rest", reply.text()).await.unwrap(), "last\n");

    let broken = server.visit(function, &format!("{path}?break")).try_send();
    broken.await.unwrap_err();
    let record = &server.records(function).await[0];
    assert_contains(text(&record["error"]), "function failed: ");

    let refused = server.visit(function, &format!("{path}?refuse")).await;
    let record = server.record(function, refused.expect(502).call_id()).await;
    assert_contains(text(&record["error"]), "asked to refuse");
    assert_eq!(record["start"], "hot");
}
