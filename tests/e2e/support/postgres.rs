//! A PostgreSQL server of a test's own, on loopback. The store's own tests include this too.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

pub struct PostgresServer {
    pub port: u16,
    home: TempDir,
    process: Option<Child>,
}

pub fn postgres_script() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/postgres"))
}

impl PostgresServer {
    pub async fn start() -> Self {
        let mut server = Self {
            port: super::ports::free_port(),
            home: TempDir::new().unwrap(),
            process: None,
        };
        server.start_with(&[]).await;
        server
    }

    /// Starts one that has crashed, with settings such as `ssl=on`.
    pub async fn start_with(&mut self, settings: &[&str]) {
        let (log, port) = (self.home.path().join("log"), format!("port={}", self.port));
        let mut command = postgres_script();
        command.arg("serve").arg(self.directory());
        // Only the process ever dies here, and not the machine.
        let always = [
            &port,
            "listen_addresses=127.0.0.1",
            "fsync=off",
            "shared_buffers=32MB",
        ];
        command.args(always.iter().chain(settings).flat_map(|it| ["-c", it]));
        let mut process = command
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let deadline = Instant::now() + Duration::from_secs(300);
        while tokio_postgres::connect(&self.url(), NoTls).await.is_err() {
            let has_failed = process.try_wait().unwrap().is_some() || Instant::now() > deadline;
            assert!(!has_failed, "{}", fs::read_to_string(&log).unwrap());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.process = Some(process);
    }

    pub fn directory(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn url(&self) -> String {
        self.url_with("sslmode=disable")
    }

    pub fn url_with(&self, options: &str) -> String {
        format!(
            "postgres://fn:fn@127.0.0.1:{}/postgres?{options}",
            self.port
        )
    }

    /// Ends it with no checkpoint, and with no answer to what it was asked.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill(Pid::from_raw(process.id() as i32), Signal::SIGQUIT).unwrap();
            process.wait().unwrap();
        }
    }

    /// The first column of each row, as text.
    pub async fn sql(&self, script: &str) -> Vec<String> {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        let messages = client.simple_query(script).await.unwrap();
        messages.into_iter().filter_map(first).collect()
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}
