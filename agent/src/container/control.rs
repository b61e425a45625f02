//! The server's end of `/.fnserver`: the read-only directory through which a container is parked,
//! released and heard. `docs/environments.md` describes the other end.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use nix::{errno::Errno, fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines, Take},
    net::unix::pipe,
};

use super::files;

pub const MOUNT: &str = "/.fnserver";
pub const INIT: &str = "/.fnserver/init";
pub const PACKAGE: &str = "/.fnserver/package";
pub const SECRETS: &str = "/.fnserver/secrets";

/// Anything in the container can write events, so only so many are read.
const MAX_EVENT_BYTES: u64 = 4096;

pub struct Control {
    directory: PathBuf,
    events: Lines<BufReader<Take<pipe::Receiver>>>,
    release: Option<pipe::Sender>,
    /// While this is open the warden lets the container live, so a dead server leaves none running.
    warden: File,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Parked,
    ExecFailed(Errno),
}

impl Control {
    /// Fills the directory, and returns the output FIFO too. Every FIFO is open before the container
    /// exists, so neither side ever waits for the other to open one.
    pub fn create(directory: &Path, init: &Path) -> io::Result<(Self, File)> {
        files::link_or_copy(init, &directory.join("init"))?;
        let fifo = |name: &str, mode: u32, also_write: bool| {
            let path = directory.join(name);
            mkfifo(&path, Mode::empty())?;
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
            non_blocking().read(true).write(also_write).open(path)
        };
        let events = pipe::Receiver::from_file(fifo("events", 0o622, true)?)?;
        let control = Self {
            directory: directory.to_owned(),
            events: BufReader::with_capacity(64, events.take(MAX_EVENT_BYTES)).lines(),
            release: Some(pipe::Sender::from_file(fifo("release", 0o644, true)?)?),
            warden: fifo("warden", 0o644, true)?,
        };
        Ok((control, fifo("output", 0o622, false)?))
    }

    /// Cancel-safe.
    pub async fn next_event(&mut self) -> Event {
        while let Ok(Some(line)) = self.events.next_line().await {
            if line == "parked" {
                return Event::Parked;
            }
            if let Some(errno) = line
                .strip_prefix("failed ")
                .and_then(|code| code.parse().ok())
            {
                return Event::ExecFailed(Errno::from_raw(errno));
            }
        }
        std::future::pending().await
    }

    /// The way to give the warden orders, once the container has parked. A write to it fails if the
    /// function has killed the warden.
    pub fn warden(&mut self) -> io::Result<File> {
        self.warden = non_blocking()
            .write(true)
            .open(self.directory.join("warden"))?;
        self.warden.try_clone()
    }

    pub async fn add_package(&self, code: PathBuf) -> io::Result<()> {
        let target = self.directory.join("package");
        tokio::task::spawn_blocking(move || files::link_tree(&code, &target)).await?
    }

    pub fn add_secrets(&self, secrets: &BTreeMap<String, String>) -> io::Result<()> {
        let directory = self.directory.join("secrets");
        files::create_directory(&directory, 0o755)?;
        for (name, value) in secrets {
            if name.contains('/') {
                return Err(io::Error::other(format!(
                    "a secret cannot be named '{name}'"
                )));
            }
            fs::write(directory.join(name), value)?;
            fs::set_permissions(directory.join(name), Permissions::from_mode(0o444))?;
        }
        Ok(())
    }

    /// Lets the parked process go on, with these variables.
    pub async fn release(&mut self, variables: &BTreeMap<&str, &str>) -> io::Result<()> {
        let mut message = String::new();
        for (name, value) in variables.iter().filter(|(_, value)| !value.contains('\0')) {
            message.extend([name, "=", value, "\0"]);
        }
        message.push('\0');
        let mut fifo = self
            .release
            .take()
            .ok_or_else(|| io::Error::other("released twice"))?;
        fifo.write_all(message.as_bytes()).await
    }
}

fn non_blocking() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(OFlag::O_NONBLOCK.bits());
    options
}
