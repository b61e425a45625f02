//! The requests to stop: SIGTERM and Ctrl-C.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub struct Signals {
    /// Cancelled by the first signal: finish the open calls, and stop.
    pub stop: CancellationToken,
    /// Cancelled by the second: do not wait for them.
    pub hurry: CancellationToken,
}

impl Signals {
    /// From here on neither signal kills the process, so cleaning up is never cut short.
    pub fn catch() -> io::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (stop, hurry) = (CancellationToken::new(), CancellationToken::new());
        let stages = [stop.clone(), hurry.clone()];
        tokio::spawn(async move {
            for stage in stages {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                stage.cancel();
            }
        });
        Ok(Self { stop, hurry })
    }
}
