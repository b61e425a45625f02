//! Headless Chromium, spoken to over its DevTools pipe.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::support::*;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    // The sandbox needs privileges that an unpacked Chromium lacks, and it opens only our pages.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--password-store=basic",
    // Nothing but loopback can be reached, and nothing is tried in the background.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=MediaRouter,OptimizationHints,AutofillServerCommunication",
];

pub struct DevTools {
    process: Child,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    sent: u64,
    home: TempDir,
    /// Every event so far. They are read while a command waits for its answer.
    pub events: Vec<Value>,
}

impl DevTools {
    pub async fn launch() -> Self {
        let home = TempDir::new().unwrap();
        // Chromium reads commands from descriptor 3, and answers on 4.
        let script = r#"exec "$@" 3<&0 4>&1 </dev/null >"$HOME/output" 2>&1"#;
        let mut process = Command::new("sh")
            .args(["-c", script, "sh"])
            .arg(tool("chromium").await)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", home.path().display()))
            .arg("about:blank")
            .envs([("HOME", home.path()), ("TMPDIR", home.path())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            commands: process.stdin.take().unwrap(),
            messages: BufReader::new(process.stdout.take().unwrap()),
            process,
            sent: 0,
            home,
            events: Vec::new(),
        }
    }

    /// Sends a command to a tab's session, or with none to the browser, and returns its result.
    pub async fn send(&mut self, session: Option<&str>, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut command = json!({"id": self.sent, "method": method, "params": params});
        if let Some(session) = session {
            command["sessionId"] = session.into();
        }
        // A browser that has died is reported by the read, with its output.
        let _ = (self.commands.write_all(format!("{command}\0").as_bytes())).await;
        loop {
            let mut message = within(method, self.receive()).await;
            if message["id"] == self.sent {
                assert!(message["error"].is_null(), "{command} failed: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    async fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.messages.read_until(0, &mut message).await.unwrap();
        if message.pop().is_none() {
            let output = std::fs::read_to_string(self.home.path().join("output"));
            panic!("Chromium exited: {}", output.unwrap_or_default());
        }
        serde_json::from_slice(&message).unwrap()
    }

    pub async fn close(mut self) {
        // The end of the pipe tells it to quit.
        drop(self.commands);
        within("Chromium's exit", self.process.wait())
            .await
            .unwrap();
    }
}
