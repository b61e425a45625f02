//! Starts the parts in order, serves HTTP, and stops them again.

mod activity;
mod auth;
mod bodies;
mod connection;
mod cors;
pub mod engine;
mod gateways;
mod hosts;
mod http1;
mod http2;
mod listener;
mod logging;
mod meter;
mod parts;
mod redirect;
pub mod reload;
mod restore;
mod routes;
mod services;
mod signals;
mod sockets;
mod tls;
mod tunnel;
mod warnings;

use std::{panic::AssertUnwindSafe, process::ExitCode, sync::Arc, time::Duration};

use agent::budget::BUDGET;
use anyhow::Context;
use axum::{Extension, Router};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};

use self::{
    auth::BrowserGuard,
    connection::HttpServer,
    listener::{Connections, Ports},
    parts::Parts,
    reload::{Predecessor, Serving},
    services::Services,
    signals::{LAST_STEP, Signals},
    tls::Https,
};
pub use self::{
    restore::volume_to_restore, sockets::locate as locate_iofs, tls::install_provider,
    warnings::warnings,
};
use crate::{
    events::{Events, Overlap},
    invoker::Invoker,
    settings::{LogDestination, Settings},
    store::Postgres,
    syslog,
    telemetry::Telemetry,
};

/// For the server before a reload to record the calls that a stop has cut, and remove its containers.
const OLD_SERVERS_OVERTIME: Duration = Duration::from_secs(20);

/// Work that must succeed before any client is let in. It is given the management routes. After a
/// reload, clients are waiting already, so it is done while they are served.
pub trait Prepare: AsyncFnOnce(Router) -> anyhow::Result<()> {}
impl<F: AsyncFnOnce(Router) -> anyhow::Result<()>> Prepare for F {}

/// Serves until SIGTERM or Ctrl-C.
pub fn run(settings: &Settings, prepare: impl Prepare) -> ExitCode {
    tls::install_provider();
    let runtime = tokio::runtime::Runtime::new().expect("threads can be started");
    let code = runtime.block_on(async {
        // A panic's message, like any other line, has yet to be written.
        let code = AssertUnwindSafe(serve_logged(settings, prepare)).catch_unwind();
        let code = code.await.unwrap_or(ExitCode::FAILURE);
        syslog::flush(LAST_STEP).await;
        code
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    code
}

async fn serve_logged(settings: &Settings, prepare: impl Prepare) -> ExitCode {
    let logging = logging::init(&settings.logging);
    let logs_to_stderr = logging.is_ok() && settings.logging.log_dest == LogDestination::Stderr;
    let Err(error) = async {
        logging?;
        serve(settings, prepare).await
    }
    .await
    else {
        return ExitCode::SUCCESS;
    };
    tracing::error!("cannot start: {error:#}");
    reload::report_failure(&error);
    if !logs_to_stderr {
        logging::print_to_stderr(&format!("error: {error:#}\n"));
    }
    ExitCode::FAILURE
}

async fn serve(settings: &Settings, prepare: impl Prepare) -> anyhow::Result<()> {
    let Settings { http, access, .. } = settings;
    let grace = settings.calls.shutdown_timeout;
    let signals = Signals::catch(grace).context("cannot catch signals")?;
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }

    // What can be refused without touching anything comes first.
    let browsers = BrowserGuard::new(access, http.host, http.public_lb_url.as_ref())?;
    let mut tls = Https::new(settings)?;
    let inherited = reload::inherited_listeners();
    let ports = Ports::bind(http.host, http.port, settings.tls.redirect_port, inherited)?;
    let address = ports.main.local_addr()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{address}");
    let max_connections = listener::make_room_for(http.max_connections);

    let telemetry = Telemetry::start(settings.telemetry.config())?;
    let check = async {
        if let Some(url) = settings.storage.postgres() {
            Postgres::examine(url)
                .await
                .with_context(|| url.to_string())?;
        }
        engine::check(settings).await
    };
    let predecessor = Predecessor::await_handover(check).await?;
    let overlap = (predecessor.as_ref()).map_or_else(Overlap::none, |it| it.overlap.clone());
    let old_node = predecessor.as_ref().map(|it| it.node.clone());
    let starting = Parts::start(
        settings,
        old_node,
        address.port(),
        tls.is_some(),
        &signals.stop,
    );
    let starting = signals.within_timeout("starting", starting);
    let Some(parts) = starting.await.transpose()?.flatten() else {
        tracing::info!("stopped while starting");
        return Ok(());
    };
    let invoker = Invoker::new(parts.store.clone());
    let events = Events::start(
        parts.catalog.clone(),
        invoker.clone(),
        parts.store.clone(),
        parts.watch.clone(),
        settings.events.config(),
        overlap.clone(),
    );
    BUDGET.set_limit(http.client_memory_bytes(events.queue.max_request_bytes()));
    tokio::spawn(BUDGET.return_freed_memory(|| mimalloc::collect(true)));
    let https_port = tls.is_some().then_some(address.port());
    let services = Services {
        parts: &parts,
        invoker: &invoker,
        events: &events,
        telemetry: &telemetry,
    };
    let routes = Arc::new(services.routes(settings, browsers, https_port));
    let (agent, plain) = (
        parts.agent.clone(),
        HttpServer::new(http, None, routes.clone()),
    );
    tokio::spawn(gateways::serve(agent, plain, http.max_connections));
    let grant = Extension(parts.access.grant_all("FN_APPLY"));
    let api = routes.api.clone().layer(grant);
    let mut preparation = Some(async {
        // Nodes that start together with the same folder would each try to create its apps.
        let turn = parts.store.lease("apply".into());
        if settings.apply.is_some() {
            turn.wait().await;
        }
        prepare(api).await
    });
    let preparing = async {
        if let Some(preparation) = preparation.take_if(|_| predecessor.is_none()) {
            preparation.await?;
        }
        tls.as_mut()
            .map_or(Ok(()), |tls| tls.open_stored(&parts.catalog))
    };
    let prepared = signals.stop.run_until_cancelled(preparing).await;
    let server = HttpServer::new(http, tls.as_ref().map(Https::acceptor), routes);
    let listen = |()| {
        let ports = ports.listen()?;
        Ok((ports.duplicate()?, ports))
    };
    let (listeners, connections) = match prepared.map(|outcome| outcome.and_then(listen)) {
        Some(Ok((copies, ports))) => (copies, Connections::accept(ports, server, max_connections)),
        failed_or_stopped => {
            signals.stop.cancel();
            events.drain();
            parts.agent.shutdown(Duration::ZERO).await;
            finish_writing(&parts, &events, &signals, async {}).await;
            return failed_or_stopped.transpose().map(drop);
        }
    };
    tracing::info!(%url, version = %env!("CARGO_PKG_VERSION"), "listening");
    let upkeep = signals.stop.child_token();
    if let Some(tls) = tls {
        // Only now, since a certificate authority proves a name by connecting to it.
        let renewing = tls.keep_current(parts.catalog.clone(), parts.store.clone());
        tokio::spawn(upkeep.clone().run_until_cancelled_owned(renewing));
    }
    if let Some(predecessor) = predecessor {
        let (store, agent) = (parts.store.clone(), parts.agent.clone());
        let (events, signals) = (events.clone(), signals.clone());
        tokio::spawn(predecessor.see_out(store, events, agent, signals, upkeep.clone()));
    }

    let serving = Serving {
        settings,
        parts: &parts,
        events: &events,
        invoker: &invoker,
        connections: &connections,
        signals: &signals,
        listeners,
        upkeep: &upkeep,
        predecessor_gone: &overlap.ended,
    };
    let preparing = upkeep.run_until_cancelled(async {
        if let Some(preparation) = preparation
            && let Err(error) = preparation.await
        {
            tracing::error!("{error:#}");
        }
    });
    let (outcome, _) = tokio::join!(serving.until_stopped_or_replaced(), preparing);
    signals.stop.cancel();
    end_calls(&parts, &events, &connections, &overlap, grace, &signals).await;
    let last_replies = async {
        let _ = timeout(LAST_STEP, connections.close()).await;
        connections.cut().await;
    };
    let sending = async {
        tokio::join!(last_replies, telemetry.stop());
    };
    finish_writing(&parts, &events, &signals, sending).await;
    tracing::info!("stopped");
    outcome
}

/// The agent outlasts `grace` only while the engine is at work removing containers.
async fn end_calls(
    parts: &Parts,
    events: &Events,
    connections: &Connections,
    overlap: &Overlap,
    grace: Duration,
    signals: &Signals,
) {
    tracing::info!(?grace, "stopping; signal again to end open calls now");
    let deadline = Instant::now() + grace;
    parts.store.end_lock_waits_at(deadline.into_std());
    events.drain();
    parts.agent.drain();
    let gently = async {
        let _ = timeout_at(deadline, connections.close()).await;
        // The old server's calls need this one's store.
        let _ = timeout_at(deadline, overlap.ended.cancelled()).await;
        // Detached calls have no connection, and get the time that is left.
        let remaining = deadline.saturating_duration_since(Instant::now());
        parts.agent.shutdown(remaining).await;
    };
    if signals.hurry.run_until_cancelled(gently).await.is_none() {
        parts.store.end_lock_waits_at(Instant::now().into_std());
        parts.agent.shutdown(Duration::ZERO).await;
    }
    if !overlap.ended.is_cancelled() {
        let _ = timeout(OLD_SERVERS_OVERTIME, overlap.ended.cancelled()).await;
        // Only now can the directory that they shared be removed.
        parts.agent.shutdown(Duration::ZERO).await;
    }
}

/// Settles what the last calls left open while `sending` runs, and then closes the store. Either
/// may be cut short, since nothing is acknowledged before it has been committed.
async fn finish_writing(
    parts: &Parts,
    events: &Events,
    signals: &Signals,
    sending: impl Future<Output = ()>,
) {
    let settling = async { tokio::join!(events.stop(), sending) };
    signals
        .within_timeout("settling the last calls", settling)
        .await;
    signals
        .within_timeout("closing the database", parts.store.close())
        .await;
}
