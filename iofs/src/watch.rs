//! Waits for a function's socket to appear.
//!
//! All watches share one inotify instance: a user gets 128, and closing one takes milliseconds.
//! No task stands behind it. Whichever waiter wakes first reads the events and rouses the others,
//! and each then looks in its own directory, so a lost event costs nothing.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use parking_lot::Mutex;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::{Notify, OnceCell},
};

use crate::{Error, Result, SOCKET_NAME, Socket};

#[derive(Debug)]
pub(crate) struct Watcher {
    inotify: Inotify,
    /// Registered on first use, so that a root can be opened outside a runtime.
    readiness: OnceCell<AsyncFd<OwnedFd>>,
    /// The kernel gives all watches of one directory the same descriptor.
    users: Mutex<HashMap<WatchDescriptor, usize>>,
    look_again: Notify,
}

impl Watcher {
    pub(crate) fn new() -> Result<Watcher> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .map_err(|errno| Error::Watch(errno.into()))?;
        Ok(Watcher {
            inotify,
            readiness: OnceCell::new(),
            users: Mutex::default(),
            look_again: Notify::new(),
        })
    }

    /// Reads events until one may concern a socket, and then rouses every waiter.
    async fn read_until_news(&self) -> io::Result<()> {
        let register = || async {
            let duplicate = self.inotify.as_fd().try_clone_to_owned()?;
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
            let registered =
                unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) };
            registered.map_err(io::Error::from)
        };
        let readiness = self.readiness.get_or_try_init(register).await?;
        loop {
            let read = |_: &OwnedFd| Ok(self.inotify.read_events()?);
            let events = readiness.async_io(Interest::READABLE, read).await?;
            if events.iter().any(may_concern_a_socket) {
                self.look_again.notify_waiters();
                return Ok(());
            }
        }
    }
}

fn may_concern_a_socket(event: &InotifyEvent) -> bool {
    event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW)
        || event.name.as_deref() == Some(SOCKET_NAME.as_ref())
}

#[derive(Debug)]
pub struct SocketWatch {
    watcher: Arc<Watcher>,
    descriptor: WatchDescriptor,
    socket: Socket,
}

impl SocketWatch {
    pub(crate) fn new(watcher: Arc<Watcher>, directory: &Path, socket: Socket) -> Result<Self> {
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO;
        let mut users = watcher.users.lock();
        let descriptor = watcher
            .inotify
            .add_watch(directory, events | AddWatchFlags::IN_DONT_FOLLOW)
            .map_err(|errno| Error::Watch(errno.into()))?;
        *users.entry(descriptor).or_default() += 1;
        drop(users);
        Ok(SocketWatch {
            watcher,
            descriptor,
            socket,
        })
    }

    /// Resolves once the socket exists, or at once with [`Error::BadSocket`] if something else
    /// takes its name. Cancel-safe.
    ///
    /// It makes no connection, since one that carries no request ends the Ruby FDK.
    pub async fn ready(self) -> Result<(), Error> {
        loop {
            // Made before looking, so that it catches what happens right after.
            let roused = self.watcher.look_again.notified();
            match self.socket.resolve() {
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Error::BadSocket(error)),
            }
            tokio::select! {
                () = roused => {}
                read = self.watcher.read_until_news() => read.map_err(Error::Watch)?,
            }
        }
    }
}

impl Drop for SocketWatch {
    fn drop(&mut self) {
        let mut users = self.watcher.users.lock();
        let count = users.entry(self.descriptor).or_insert(1);
        *count -= 1;
        if *count == 0 {
            users.remove(&self.descriptor);
            // This fails only if the watch has already gone with its directory.
            let _ = self.watcher.inotify.rm_watch(self.descriptor);
        }
    }
}
