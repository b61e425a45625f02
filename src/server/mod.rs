//! Starts the parts in order, serves HTTP, and stops them again.

mod activity;
mod bodies;
mod connection;
mod cors;
mod door;
mod listener;
mod logging;
mod parts;
mod repoll;
mod routes;
mod signals;
mod sockets;
mod tls;

use std::{net::SocketAddr, process::ExitCode, time::Duration};

use anyhow::Context;
use axum::Router;
use tokio::time::{Instant, timeout, timeout_at};

use self::{
    bodies::BodyLimits, connection::Protocol, cors::Cors, door::Door, listener::Connections,
    parts::Parts, routes::Routes, signals::Signals,
};
pub use self::{sockets::locate as locate_iofs, tls::install_provider};
use crate::{
    api,
    events::Events,
    gateway::Gateway,
    invoker::Invoker,
    settings::{LogDestination, Settings},
    syslog,
    telemetry::Telemetry,
};

/// For what only remains to be sent at the very end: the errors of calls that were cut short, and
/// log lines.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Work that must succeed before any client is let in. It is given the management routes.
pub trait Prepare: AsyncFnOnce(Router) -> anyhow::Result<()> {}
impl<F: AsyncFnOnce(Router) -> anyhow::Result<()>> Prepare for F {}

/// Serves until SIGTERM or Ctrl-C.
pub fn run(settings: &Settings, prepare: impl Prepare) -> ExitCode {
    run_logged(settings, prepare).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Fails with the errors that the log has not shown on stderr.
fn run_logged(settings: &Settings, prepare: impl Prepare) -> anyhow::Result<ExitCode> {
    tls::install_provider();
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let outcome = runtime.block_on(async {
        logging::init(&settings.logging)?;
        let served = serve(settings, prepare).await;
        if let Err(error) = &served {
            tracing::error!("cannot start: {error:#}");
        }
        syslog::flush(LAST_WORDS).await;
        match served {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(_) if settings.logging.log_dest == LogDestination::Stderr => Ok(ExitCode::FAILURE),
            Err(error) => Err(error),
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn serve(settings: &Settings, prepare: impl Prepare) -> anyhow::Result<()> {
    let Settings { http, access, .. } = settings;
    let signals = Signals::catch().context("cannot catch signals")?;
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }

    // What can be refused without touching anything comes first.
    let door = Door::new(access, http.host, http.public_lb_url.as_ref())?;
    let tls = tls::acceptor(access)?;
    let socket = listener::bind(SocketAddr::new(http.host, http.port))?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", socket.local_addr()?);
    let max_connections = listener::make_room_for(http.max_connections);

    let telemetry = Telemetry::start(settings.telemetry.config())?;
    let Some(parts) = Parts::start(settings, &signals.stop).await? else {
        tracing::info!("stopped while starting");
        return Ok(());
    };
    let invoker = Invoker::new(parts.store.clone());
    let events = Events::start(
        parts.catalog.clone(),
        invoker.clone(),
        parts.store.clone(),
        settings.events.config(),
    );
    let routes = Routes {
        gateway: Gateway::new(parts.catalog.clone(), invoker, events.clone()),
        api: api::router(api::Api {
            catalog: parts.catalog.clone(),
            store: parts.store.clone(),
            agent: parts.agent.clone(),
            events: events.clone(),
            telemetry: telemetry.clone(),
            public_url: http.public_url(),
            tls: tls.is_some(),
        }),
        door,
        cors: Cors::new(settings),
        limits: BodyLimits {
            max_bytes: http.max_body_bytes(),
            stall: http.request_body_read_timeout,
        },
    };
    let preparing = prepare(routes.api.clone());
    let prepared = signals.stop.run_until_cancelled(preparing).await;
    let protocol = Protocol::new(http, tls, routes);
    let connections = match prepared.map(|outcome| outcome.and_then(|()| listener::listen(socket)))
    {
        Some(Ok(listener)) => Connections::accept(listener, protocol, max_connections),
        failed_or_stopped => {
            events.drain();
            parts.agent.shutdown(Duration::ZERO).await;
            events.stop().await;
            parts.store.close().await;
            return failed_or_stopped.transpose().map(drop);
        }
    };
    tracing::info!(%url, version = %env!("CARGO_PKG_VERSION"), "listening");

    signals.stop.cancelled().await;
    let grace = settings.calls.shutdown_timeout;
    stop(&parts, &events, &connections, grace, &signals).await;
    telemetry.stop().await;
    Ok(())
}

async fn stop(
    parts: &Parts,
    events: &Events,
    connections: &Connections,
    grace: Duration,
    signals: &Signals,
) {
    tracing::info!(?grace, "stopping; signal again to end open calls now");
    let deadline = Instant::now() + grace;
    events.drain();
    parts.agent.drain();
    let gently = async {
        let _ = timeout_at(deadline, connections.close()).await;
        // Detached calls have no connection, and get the time that is left.
        let remaining = deadline.saturating_duration_since(Instant::now());
        parts.agent.shutdown(remaining).await;
    };
    if signals.hurry.run_until_cancelled(gently).await.is_none() {
        parts.agent.shutdown(Duration::ZERO).await;
    }
    let _ = timeout(LAST_WORDS, connections.close()).await;
    connections.cut().await;
    events.stop().await;
    parts.store.close().await;
    tracing::info!("stopped");
}
