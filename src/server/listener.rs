//! Accepts connections, up to a limit, and closes them when the server stops.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::Protocol, repoll::repoll};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// After an error such as running out of files, which an immediate retry would only repeat.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Finds out early whether the address is free. Clients are refused until [`listen`], so an open
/// port always means a server that is ready.
pub fn bind(address: SocketAddr) -> anyhow::Result<TcpSocket> {
    let bind = || -> io::Result<_> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit it.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        Ok(socket)
    };
    bind().with_context(|| cannot_listen(address))
}

pub fn listen(socket: TcpSocket) -> anyhow::Result<TcpListener> {
    let address = socket.local_addr()?;
    socket
        .listen(BACKLOG)
        .with_context(|| cannot_listen(address))
}

fn cannot_listen(address: SocketAddr) -> String {
    format!("cannot listen on {address} (see FN_HOST and FN_PORT)")
}

/// Raises the limit on open files as far as allowed, and returns how many of the `wanted`
/// connections fit. Half the files are kept for containers and the database.
pub fn make_room_for(wanted: usize) -> usize {
    let files = match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((_, hard)) if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() => hard,
        Ok((soft, _)) => soft,
        Err(_) => return wanted,
    };
    let connections = usize::try_from(files / 2).map_or(wanted, |room| room.min(wanted));
    if connections < wanted {
        tracing::info!(
            files,
            connections,
            "the limit on open files caps connections"
        );
    }
    connections
}

pub struct Connections {
    stopping: CancellationToken,
    cut: CancellationToken,
    /// The one task that owns them all.
    owner: TaskTracker,
}

impl Connections {
    pub fn accept(listener: TcpListener, protocol: Protocol, limit: usize) -> Self {
        let (stopping, cut) = (CancellationToken::new(), CancellationToken::new());
        let owner = TaskTracker::new();
        owner.spawn({
            let (stopping, cut) = (stopping.clone(), cut.clone());
            async move {
                let (mut open, closing) = (JoinSet::new(), CancellationToken::new());
                let delay = protocol.shutdown_delay;
                let accepting = accept(listener, Arc::new(protocol), limit, &mut open, &closing);
                let time_is_up = async {
                    stopping.cancelled().await;
                    cut.run_until_cancelled(sleep(delay)).await;
                };
                tokio::select! {
                    () = accepting => {}
                    () = time_is_up => closing.cancel(),
                }
                while let Some(Some(_)) = cut.run_until_cancelled(open.join_next()).await {}
                open.shutdown().await;
            }
        });
        owner.close();
        Self {
            stopping,
            cut,
            owner,
        }
    }

    /// Stops accepting after the shutdown delay, and waits for each connection to finish the request
    /// that it is serving.
    pub async fn close(&self) {
        self.stopping.cancel();
        self.owner.wait().await;
    }

    /// Drops the connections that remain.
    pub async fn cut(&self) {
        self.cut.cancel();
        self.close().await;
    }
}

async fn accept(
    listener: TcpListener,
    protocol: Arc<Protocol>,
    limit: usize,
    open: &mut JoinSet<()>,
    closing: &CancellationToken,
) {
    loop {
        let accepted = tokio::select! {
            Some(_) = open.join_next() => continue,
            accepted = listener.accept(), if open.len() < limit.max(1) => accepted,
        };
        match accepted {
            Ok((stream, from)) => {
                // A token of its own, since waiting on a shared one takes a shared lock.
                let (protocol, closing) = (Arc::clone(&protocol), closing.child_token());
                open.spawn(async move { repoll(protocol.serve(stream, from, closing)).await });
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
