//! How the binary is run.

use std::{
    collections::BTreeMap,
    fmt::Display,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use tokio::process::Command;

use super::{Server, docker_socket, within};

pub(super) const BINARY: &str = env!("CARGO_BIN_EXE_fnserver");

/// A user that is neither root nor the one that functions run as.
const NOBODY: u32 = 65534;

#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    /// `None` removes a variable that the harness would set.
    pub(super) env: BTreeMap<String, Option<String>>,
    pub(super) arguments: Vec<String>,
    pub(super) token: Option<String>,
    pub(super) user: Option<(u32, u32)>,
    pub(super) trusted: Option<String>,
    pub(super) pure_defaults: bool,
    pub(super) launcher: Option<PathBuf>,
}

impl Builder {
    /// Sets a variable. A test that keeps the `listening` line out of stderr must set `FN_PORT`.
    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.env.insert(name.to_owned(), Some(value.to_string()));
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.insert(name.to_owned(), None);
        self
    }

    pub fn arg(mut self, argument: impl Display) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    /// Sets `FN_API_TOKEN`, and presents it in management requests.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.to_owned());
        self.env("FN_API_TOKEN", token)
    }

    /// Trusts this PEM certificate, for a server that speaks TLS.
    pub fn trust(mut self, pem: &str) -> Self {
        self.trusted = Some(pem.to_owned());
        self
    }

    /// Only root can ask for this.
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.user = Some((uid, gid));
        self
    }

    /// Runs as an ordinary member of Docker's group, whoever runs the tests.
    pub fn unprivileged(self) -> Self {
        match nix::unistd::geteuid().is_root() {
            true => self.user(NOBODY, docker_socket().metadata().unwrap().gid()),
            false => self,
        }
    }

    /// Starts this program in the binary's place. It is given the binary's path, and must execute it.
    pub fn through(mut self, launcher: PathBuf) -> Self {
        self.launcher = Some(launcher);
        self
    }

    /// Keeps the prefork pool and standby containers, which are otherwise off to save CPU.
    pub fn pure_defaults(mut self) -> Self {
        self.pure_defaults = true;
        self
    }

    /// Makes the server's directories, and runs nothing until `Server::start_again`.
    pub fn prepare(self) -> Server {
        Server::new(self)
    }

    pub async fn start(self) -> Server {
        let mut server = self.prepare();
        server.start_again().await;
        server
    }

    /// Expects the server to refuse to start, and returns what it said.
    pub async fn fail_to_start(self) -> String {
        let mut server = self.prepare();
        let said = server.fail_to_start().await;
        server.finish().await;
        said
    }
}

/// A command that inherits none of the developer's `FN_*` variables.
pub(super) fn command(program: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"FN_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// The binary as a command, to adjust and pass to `run`.
pub fn fnserver() -> Command {
    command(BINARY).into()
}

/// Runs the binary to its end.
pub async fn cli(arguments: &[&str]) -> Output {
    run(fnserver().args(arguments)).await
}

/// Runs any command to its end.
pub async fn run(command: &mut Command) -> Output {
    let what = format!("{:?}", command.as_std());
    let output = within(&what, command.kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|error| panic!("cannot run {what}: {error}"));
    Output {
        status: output.status,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Asserts failure, and returns stderr.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.status.success(), "{self:#?}");
        self.stderr
    }
}
