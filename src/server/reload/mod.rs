//! Replacing the server while it serves. See `docs/upgrading.md`.
//!
//! The old server starts the new one, and gives it the listening sockets and then the store. It goes
//! on with the calls that it has, and the new one writes their records.

mod control;
mod link;
mod predecessor;
mod successor;

use std::{future::pending, os::fd::OwnedFd, time::Duration};

use anyhow::Context;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::{
    control::Control,
    link::{Handover, Link, Reloaded},
    successor::Successor,
};
pub use self::{
    control::ask,
    link::{OldNode, Request},
    predecessor::{Predecessor, has_predecessor, inherited_listeners, report_failure},
};
use super::{listener::Connections, parts::Parts, signals::Signals};
use crate::{
    events::Events,
    invoker::Invoker,
    model::{Package, Time},
    settings::Settings,
};

/// The old server's process id, and the descriptors of its link and of its listeners.
const INHERITED: &str = "FNSERVER_INHERITED";
const CANNOT_START: &str = "the new server cannot start, so the old one goes on";
/// A server that had no calls is gone in less.
const PREDECESSOR_WAIT: Duration = Duration::from_secs(10);

/// A server that is serving.
pub struct Serving<'a> {
    pub settings: &'a Settings,
    pub parts: &'a Parts,
    pub events: &'a Events,
    pub invoker: &'a Invoker,
    pub connections: &'a Connections,
    pub signals: &'a Signals,
    pub listeners: Vec<OwnedFd>,
    /// Ends the work on the data directory that would get in another server's way.
    pub upkeep: &'a CancellationToken,
    pub predecessor_gone: &'a CancellationToken,
}

impl Serving<'_> {
    /// Returns at a signal to stop, or once another server has taken over and this one's calls have
    /// ended. An error means that this one gave up the store, and none could take it.
    pub async fn until_stopped_or_replaced(self) -> anyhow::Result<()> {
        let stop = &self.signals.stop;
        let next = stop.run_until_cancelled(self.await_successor()).await;
        let Some((mut asker, successor)) = next else {
            return Ok(());
        };
        self.connections.hand_over().await;
        if stop.is_cancelled() {
            return Ok(());
        }
        self.events.hand_over();
        let timers_stopped_at = Time::now();
        self.upkeep.cancel();
        self.parts.packages.stop();
        self.parts.agent.hand_over();
        let writes = self.parts.store.hand_over().await;
        let running = self.invoker.running().ids_and_triggers();
        let ticks = running.iter().filter_map(|&(id, by)| Some((id, by?)));
        let handover = Handover {
            timers_stopped_at,
            ticks: ticks.collect(),
            node: OldNode {
                memory_bytes: self.parts.agent.snapshot().total.memory_bytes,
                directory: self.parts.agent.directory().into(),
            },
        };

        // Even a server that is stopping needs a successor, to store its last calls' records.
        let starting = self.start(successor, &handover);
        let starting = self.signals.within_timeout("handing over", starting);
        let Some((successor, version)) = starting.await.transpose()? else {
            return Ok(());
        };
        let mut outcome = version.map(|version| Reloaded {
            pid: successor.pid(),
            version,
            finishing: running.len(),
        });
        tracing::info!(pid = successor.pid(), calls = running.len(), "handed over");
        if stop.is_cancelled() {
            successor.stop();
            outcome = Err("the server was stopped during the reload".into());
        }
        drop(self.listeners);
        let orphaned = stop.clone();
        tokio::spawn(async move {
            let _ = successor.store(writes).await;
            tracing::error!("the new server has gone, so the last calls cannot be recorded");
            orphaned.cancel();
        });
        let _ = asker.send(&outcome).await;
        let longest = self.settings.calls.max_timeout + self.settings.calls.shutdown_timeout;
        let last_calls = timeout(longest, async {
            tokio::join!(self.parts.agent.wind_down(), self.connections.closed());
            // The last clients may have left detached calls.
            self.parts.agent.wind_down().await;
        });
        stop.run_until_cancelled(last_calls).await;
        Ok(())
    }

    /// Gives the server that now serves, and its version, or why it is not the one that was asked for.
    async fn start(
        &self,
        mut successor: Successor,
        handover: &Handover,
    ) -> anyhow::Result<(Successor, Result<String, String>)> {
        let cause = match successor.begin(handover).await {
            Ok(version) => return Ok((successor, Ok(version))),
            Err(cause) => cause.context(CANNOT_START),
        };
        drop(successor);
        // The store cannot be opened twice, but this binary and these settings are known to work.
        tracing::error!(cause = format!("{cause:#}"), "starting this release again");
        let mut again = Successor::prepare(Request::to_run_again(), &self.listeners).await?;
        again.begin(handover).await?;
        Ok((again, Err(format!("{cause:#}"))))
    }

    /// Nothing changes for this server until one is ready.
    async fn await_successor(&self) -> (Link, Successor) {
        let control = match Control::open(self.settings.storage.directory()) {
            Ok(control) => control,
            Err(error) => {
                tracing::warn!(%error, "cannot reload: the data directory takes no socket");
                return pending().await;
            }
        };
        loop {
            let (mut asker, request) = control.next_request().await;
            tracing::info!(binary = %request.binary.display(), "reloading");
            match self.prepare(request).await {
                Ok(successor) => return (asker, successor),
                Err(cause) => {
                    let cause = format!("{cause:#}");
                    tracing::error!(cause, "not reloaded");
                    let _ = asker.send(&Err::<Reloaded, _>(cause)).await;
                }
            }
        }
    }

    async fn prepare(&self, request: Request) -> anyhow::Result<Successor> {
        anyhow::ensure!(
            std::process::id() != 1,
            "the server is its container's first process, which cannot be replaced"
        );
        anyhow::ensure!(
            (timeout(PREDECESSOR_WAIT, self.predecessor_gone.cancelled()).await).is_ok(),
            "the server before this one is still finishing its calls"
        );
        // Calls that wait for it here would never hear of its end.
        let unbuilt = self.parts.catalog.packages(Package::awaits_build, None, 1);
        anyhow::ensure!(unbuilt.is_empty(), "a package is being built; try again");
        self.parts.store.check().await?;
        if let Some(shared) = self.parts.store.shared() {
            // No server could start in this one's place.
            shared.stamp().await?;
        }
        let prepared = Successor::prepare(request, &self.listeners).await;
        prepared.context(CANNOT_START)
    }
}
