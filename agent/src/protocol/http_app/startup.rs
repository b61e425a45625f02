//! Waits until an app listens and is ready, and says what it did in place of that.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Uri, header};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{HttpApp, Listening, listeners};
use crate::{
    StartError,
    call::RequestBody,
    container::{ExitWatch, Ports},
    protocol::{
        Endpoint, Start, Startup,
        connection::{Address, Connections},
        reachable,
    },
};

const DEFAULT_PORT: u16 = 8080;
/// Asking is a small part of the wait so far, so a quick start is noticed at once.
const PAUSE_DIVISOR: u32 = 50;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A probe of `ready_path` is a line in the app's log.
const SHORTEST_PROBE_PAUSE: Duration = Duration::from_millis(25);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel takes milliseconds to list its sockets.
const LISTING_INTERVAL: Duration = Duration::from_millis(250);
/// If the port is only a guess, an app that has listened on others for this long has chosen those.
const OTHER_PORT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Starting {
    ports: Arc<Ports>,
    port: u16,
    port_text: String,
    port_is_a_guess: bool,
    ready_path: Option<Uri>,
    max_header_bytes: usize,
    /// What has kept the app from being ready.
    obstacle: Mutex<String>,
}

impl Starting {
    pub fn new(app: &HttpApp, start: &Start) -> Result<Self, StartError> {
        let exposed = <[u16; 1]>::try_from(&*start.image.ports)
            .ok()
            .map(|[port]| port);
        let named = app.port.or(exposed);
        let port = named.unwrap_or(DEFAULT_PORT);
        let ready_path = app.ready_path.as_deref().map(str::parse).transpose();
        let ready_path = ready_path
            .map_err(|error| StartError::AppFailed(format!("`ready_path` is invalid: {error}")))?;
        Ok(Self {
            ports: reachable(start.ports)?,
            port,
            port_text: port.to_string(),
            port_is_a_guess: named.is_none(),
            ready_path,
            max_header_bytes: start.config.max_reply_header_bytes,
            obstacle: Mutex::new(format!("nothing listened on port {port}")),
        })
    }

    /// The address at which the port takes connections. Most apps can be reached on loopback.
    async fn await_listener(&self, began: Instant) -> Result<SocketAddr, StartError> {
        let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, self.port));
        let (mut listed, mut listed_at, mut elsewhere_since) = (None, began, None);
        loop {
            // Both every time: a listener on `::` takes IPv4 too, and the container may lack `::1`.
            for address in [loopback].into_iter().chain(listed) {
                if self.ports.connect(address).await.is_ok() {
                    return Ok(address);
                }
            }
            sleep(pause(began)).await;
            if listed_at.elapsed() < LISTING_INTERVAL {
                continue;
            }
            let mut listeners = listeners::parse(&self.ports.tables().await);
            listeners.retain(|&address| !self.ports.is_own(address));
            listed_at = Instant::now();
            if let Some(&found) = listeners.iter().find(|it| it.port() == self.port) {
                listed = match found {
                    _ if !found.ip().is_unspecified() => Some(found),
                    SocketAddr::V4(_) => None,
                    SocketAddr::V6(_) => Some((Ipv6Addr::LOCALHOST, self.port).into()),
                };
            } else if !listeners.is_empty() {
                let obstacle = self.wrong_port(&listeners);
                let since = *elsewhere_since.get_or_insert(listed_at);
                if self.port_is_a_guess && since.elapsed() >= OTHER_PORT_PATIENCE {
                    return Err(StartError::AppFailed(obstacle));
                }
                *self.obstacle.lock() = obstacle;
            }
        }
    }

    fn wrong_port(&self, listeners: &[SocketAddr]) -> String {
        const MOST_NAMED: usize = 5;
        let mut ports: Vec<u16> = listeners.iter().map(SocketAddr::port).collect();
        ports.sort_unstable();
        ports.dedup();
        let ports: Vec<_> = ports.iter().take(MOST_NAMED).map(u16::to_string).collect();
        format!(
            "the app listens on port {}, not on {}. Set `port: {}`, or have it listen on $PORT",
            ports.join(" and "),
            self.port,
            ports[0],
        )
    }

    async fn await_path(&self, connections: &Arc<Connections>, path: &Uri, began: Instant) {
        let probe = |body| {
            let mut request = Request::new(body);
            *request.uri_mut() = path.clone();
            let localhost = HeaderValue::from_static("localhost");
            request.headers_mut().insert(header::HOST, localhost);
            request
        };
        *self.obstacle.lock() = format!("GET {path} got no answer");
        loop {
            let sent = connections.send(probe, RequestBody::Whole(Bytes::new()));
            if let Ok(Ok(reply)) = timeout(PROBE_TIMEOUT, sent).await {
                let status = reply.status();
                if status.is_success() || status.is_redirection() {
                    return;
                }
                *self.obstacle.lock() = format!("GET {path} was answered with {status}");
            }
            sleep(pause(began).max(SHORTEST_PROBE_PAUSE)).await;
        }
    }
}

impl Startup for Starting {
    fn variables(&self) -> Vec<(&str, &str)> {
        vec![("PORT", &self.port_text)]
    }

    /// Gunicorn would take a worker that has been frozen for one that hangs, and kill it as it wakes.
    fn defaults(&self) -> Vec<(&str, &str)> {
        vec![("GUNICORN_CMD_ARGS", "--timeout=0")]
    }

    fn port(&self) -> Option<u16> {
        Some(self.port)
    }

    fn ready(&self, _: ExitWatch) -> BoxFuture<'_, Result<Box<dyn Endpoint>, StartError>> {
        Box::pin(async {
            let began = Instant::now();
            let address = Address::Port(self.ports.clone(), self.await_listener(began).await?);
            let connections = Connections::new(address, self.max_header_bytes);
            if let Some(path) = &self.ready_path {
                self.await_path(&connections, path, began).await;
            }
            Ok(Box::new(Listening(connections)) as _)
        })
    }

    fn explain(&self, error: StartError) -> StartError {
        match error {
            StartError::Timeout(limit) => StartError::AppNotReady(format!(
                "the app was not ready within its `init_timeout` of {limit:?}: {}",
                self.obstacle.lock()
            )),
            StartError::Died(death) => {
                StartError::AppFailed(format!("before the app was ready, {death}"))
            }
            StartError::Exec(failure) => StartError::AppFailed(failure.to_string()),
            other => other,
        }
    }
}

pub fn pause(began: Instant) -> Duration {
    (began.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
