//! Ports for the programs that tests start.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

/// A loopback port that was free a moment ago. It is below those that the kernel hands out, and this
/// process names none twice, so nothing takes it before its program has started.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let place = std::process::id().wrapping_mul(997) % 12_000 + NEXT.fetch_add(1, Relaxed);
        let port = (20_000 + place % 12_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
