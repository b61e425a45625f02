//! How the process's file descriptors are shared out, so that no user of them starves another.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The database and its readers, the listener, the runtime, and requests to the engine.
const SERVERS_OWN: usize = 32;

/// Its first use raises the limit on open files as far as that is allowed.
pub static SHARES: LazyLock<Shares> = LazyLock::new(|| Shares::of(raise_limit()));

#[derive(Debug)]
pub struct Shares {
    pub total: usize,
    /// Clients' sockets.
    pub connections: usize,
    /// Functions' connections to their `FN_GATEWAY_URL`.
    pub gateway: usize,
    /// Watch triggers' connections to the engine.
    pub watches: usize,
    /// Requests that are being passed on to other nodes.
    pub nodes: usize,
    /// Connections to syslog endpoints.
    pub syslog: usize,
    /// Packages that are being uploaded or fetched.
    pub packages: usize,
    /// All that the agent opens for containers and their calls.
    pub containers: usize,
}

impl Shares {
    fn of(total: usize) -> Self {
        let (sockets, syslog, packages) = (total / 2, total / 64, total / 32);
        let (gateway, watches, nodes) = (total / 16, total / 128, total / 64);
        Self {
            total,
            connections: sockets - gateway,
            gateway: gateway - watches - nodes,
            watches,
            nodes,
            syslog,
            packages,
            containers: (total - sockets - syslog - packages).saturating_sub(SERVERS_OWN),
        }
    }
}

fn raise_limit() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("Linux has this limit");
    let raised = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok();
    usize::try_from(if raised { hard } else { soft }).unwrap_or(usize::MAX)
}
