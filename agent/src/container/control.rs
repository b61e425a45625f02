//! The server's end of `/.fnserver`: the read-only directory through which a container is parked,
//! released and heard. `docs/environments.md` describes the other end.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use iofs::ContainerDir;
use nix::{errno::Errno, fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines, Take},
    net::unix::pipe,
};

use super::{Ports, Warden, files, ports::AwaitedWarden, process::LEAST_TIME_TO_PARK};
use crate::{StartError, within};

pub const MOUNT: &str = "/.fnserver";
pub const INIT: &str = "/.fnserver/init";
pub const WARDEN: &str = "/.fnserver/warden";
pub const PACKAGE: &str = "/.fnserver/package";
pub const SECRETS: &str = "/.fnserver/secrets";

/// The newest version of the park protocol that this server speaks. It speaks every older one too.
pub const VERSION: u32 = 1;

/// Anything in the container can write events, so only so many are read.
const MAX_EVENT_BYTES: u64 = 4096;

pub struct Control {
    directory: PathBuf,
    /// While this is open the warden lets the container live, so a dead server leaves none running.
    warden: Warden,
    awaited: Option<AwaitedWarden>,
    /// From parking until the release. Whatever needs them for longer keeps a clone.
    pub ports: Option<Arc<Ports>>,
}

/// What passes between the server and one process: a container's program, or a worker.
pub struct Channel {
    events: Lines<BufReader<Take<pipe::Receiver>>>,
    release: Option<pipe::Sender>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The init is about to execute a program that parks by itself.
    Started,
    /// The process leads a session, and has this id in its container.
    Pid(u32),
    /// A runtime can have workers, which are started in this way.
    Workers(Spawning),
    Parked {
        version: u32,
    },
    ExecFailed(Errno),
    /// A worker has ended, with this code.
    Ended(u8),
    /// Nothing is left of a worker.
    Cleared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spawning {
    /// The warden executes the container's program for each.
    Exec,
    /// The runtime forks for each.
    Fork,
}

impl Control {
    /// Fills the directory, all but the FIFOs of its [`Channel`] and its output.
    pub fn create(directory: &Path, init: &Path) -> io::Result<Self> {
        files::link_or_copy(init, &directory.join("init"))?;
        files::write_for_all(&directory.join("version"), &format!("{VERSION}\n"))?;
        Ok(Self {
            directory: directory.to_owned(),
            warden: Warden::new(create_fifo(&directory.join("warden"), 0o644, true)?),
            awaited: Some(AwaitedWarden::create(directory)?),
            ports: None,
        })
    }

    /// Once the container has parked, checks that it has a warden. From then on an order fails if
    /// the function has killed the warden.
    pub fn find_warden(&mut self) -> io::Result<Warden> {
        let orders = non_blocking()
            .write(true)
            .open(self.directory.join("warden"));
        let awaited = self.awaited.take();
        self.warden = Warden::new(orders?);
        let ports = awaited.and_then(|it| it.accept(self.warden.clone()).ok());
        self.ports = ports.map(Arc::new);
        Ok(self.warden.clone())
    }

    pub fn warden(&self) -> &Warden {
        &self.warden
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
            files::write_for_all(&directory.join(name), value)?;
        }
        Ok(())
    }
}

impl Channel {
    /// Every FIFO is open before the process exists, so neither side ever waits for the other to
    /// open one.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let fifo = |name, mode| create_fifo(&directory.join(name), mode, true);
        let events = pipe::Receiver::from_file(fifo("events", 0o622)?)?;
        Ok(Self {
            events: BufReader::with_capacity(64, events.take(MAX_EVENT_BYTES)).lines(),
            release: Some(pipe::Sender::from_file(fifo("release", 0o644)?)?),
        })
    }

    /// Cancel-safe.
    pub async fn next_event(&mut self) -> Event {
        while let Ok(Some(line)) = self.events.next_line().await {
            if let Some(event) = Event::parse(&line) {
                return event;
            }
        }
        std::future::pending().await
    }

    /// Lets the parked process go on, with these variables, unless it has gone on already.
    pub async fn release(&mut self, variables: &BTreeMap<&str, &str>) -> Result<(), StartError> {
        let mut message = String::new();
        for (name, value) in variables.iter().filter(|(_, value)| !value.contains('\0')) {
            message.extend([name, "=", value, "\0"]);
        }
        message.push('\0');
        let Some(mut fifo) = self.release.take() else {
            return Ok(());
        };
        // Only a process that said it was parked, and is not, leaves so much unread for so long.
        let written = within(LEAST_TIME_TO_PARK, fifo.write_all(message.as_bytes())).await;
        (written.map_err(|_| StartError::Timeout(LEAST_TIME_TO_PARK))?)
            .map_err(StartError::directory)
    }
}

impl Event {
    /// Lines that mean nothing to this version are passed over.
    fn parse(line: &str) -> Option<Self> {
        Some(match line.split_once(' ').unwrap_or((line, "")) {
            ("started", "") => Self::Started,
            ("parked", "") => Self::Parked { version: 1 },
            ("parked", version) => Self::Parked {
                version: version.parse().ok()?,
            },
            ("failed", errno) => Self::ExecFailed(Errno::from_raw(errno.parse().ok()?)),
            // As a process group, 1 would mean every process, and the kernel reads a sign.
            ("pid", pid) => Self::Pid(pid.parse().ok().filter(|it| (2..1 << 31).contains(it))?),
            ("workers", "exec") => Self::Workers(Spawning::Exec),
            ("workers", "fork") => Self::Workers(Spawning::Fork),
            ("ended", code) => Self::Ended(code.parse().ok()?),
            ("cleared", "") => Self::Cleared,
            _ => return None,
        })
    }
}

/// Whether the files that a container was given are still there.
pub fn is_intact(directory: &ContainerDir) -> bool {
    directory.control_dir().join("init").exists() && directory.socket_dir().exists()
}

/// Makes a FIFO, and opens it without waiting for the other side.
pub fn create_fifo(path: &Path, mode: u32, also_write: bool) -> io::Result<File> {
    mkfifo(path, Mode::empty())?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    non_blocking().read(true).write(also_write).open(path)
}

fn non_blocking() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(OFlag::O_NONBLOCK.bits());
    options
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn only_the_documented_lines_are_events() {
        assert_eq!(Event::parse("parked"), Some(Event::Parked { version: 1 }));
        assert_eq!(Event::parse("parked 7"), Some(Event::Parked { version: 7 }));
        assert_eq!(
            Event::parse("failed 002"),
            Some(Event::ExecFailed(Errno::ENOENT))
        );
        assert_eq!(Event::parse("pid 12"), Some(Event::Pid(12)));
        for line in ["pid 1", "pid 0", "pid 4294967295", "ended 256", "workers"] {
            assert_eq!(Event::parse(line), None, "{line}");
        }
        let words = [
            "parked",
            "failed",
            "started",
            "pid",
            "ended",
            "cleared",
            "workers",
            "fork",
            " ",
            "-",
            "1",
            "99999999999",
            "é",
            "\0",
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..10_000 {
            let line: String = (0..random.random_range(0..5))
                .map(|_| words[random.random_range(0..words.len())])
                .collect();
            if Event::parse(&line).is_some() {
                assert!(
                    line.is_ascii() && words[..7].iter().any(|word| line.starts_with(word)),
                    "{line:?}"
                );
            }
        }
    }
}
