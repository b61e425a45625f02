//! Serves one client's connection: its timeouts, its TLS, and the choice of HTTP's version.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use agent::{CallingContainer, budget::BUDGET};
use anyhow::anyhow;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    activity::{Activity, Timeouts, Watched},
    http1::Http1,
    http2::{self, Http2},
    meter::Meter,
    routes::Routes,
    tls::{ALPN_ACME, ALPN_HTTP2},
};
use crate::{
    gateway::{Peer, TrustedProxies},
    settings::Http,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What rustls may buffer of a handshake, and what it holds afterwards.
const HANDSHAKE_BYTES: usize = 64 << 10;
const TLS_BYTES: usize = 24 << 10;
/// How long a refused upload may go on, and how long it may pause, before the socket is closed.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// What all connections share.
pub struct HttpServer {
    http1: Http1,
    http2: Http2,
    tls: Option<TlsAcceptor>,
    timeouts: Timeouts,
    proxies: TrustedProxies,
    /// How long they are still served once the server is told to stop.
    pub shutdown_delay: Duration,
}

/// A connection that has just been accepted.
pub struct Client {
    pub stream: TcpStream,
    pub from: SocketAddr,
    /// It came to the plain port beside an HTTPS one.
    pub is_redirected: bool,
}

impl HttpServer {
    pub fn new(settings: &Http, tls: Option<TlsAcceptor>, routes: Arc<Routes>) -> Self {
        let timeouts = Timeouts {
            head: settings.request_header_read_timeout,
            write: settings.response_write_timeout,
            idle: settings.http_idle_timeout,
        };
        Self {
            http1: Http1::new(settings, routes.clone()),
            http2: Http2::new(settings, routes),
            tls,
            timeouts,
            proxies: settings.trusted_proxies.clone().unwrap_or_default(),
            shutdown_delay: settings.shutdown_delay,
        }
    }

    /// From now on, each reply over HTTP/1.1 is its connection's last.
    pub fn refuse_keep_alive(&self) {
        self.http1.refuses_keep_alive.store(true, Relaxed);
    }

    pub fn refuses_keep_alive(&self) -> bool {
        self.http1.refuses_keep_alive.load(Relaxed)
    }

    /// With the same bounds, for the container's `FN_GATEWAY_URL`.
    pub fn for_container(&self, container: Arc<CallingContainer>) -> Self {
        let mut http1 = self.http1.clone();
        http1.container = Some(container);
        Self {
            http1,
            http2: self.http2.clone(),
            // HTTP/2 would reach the server's own routes, and is spoken only over TLS.
            tls: None,
            proxies: TrustedProxies::default(),
            ..*self
        }
    }

    /// Once `closing` is cancelled, the requests under way are the connection's last.
    pub async fn serve(&self, mut client: Client, meter: Meter, closing: CancellationToken) {
        // A listener on `::` sees IPv4 clients as `::ffff:a.b.c.d`.
        let address = SocketAddr::new(client.from.ip().to_canonical(), client.from.port());
        let peer = Peer {
            address,
            tls: self.tls.is_some() && !client.is_redirected,
            trusted: self.proxies.contains(address.ip()),
        };
        let activity = Activity::new(meter);
        let watched = Watched {
            stream: &mut client.stream,
            activity: &activity,
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.serve_tls_or_plain(watched, peer, &activity, &closing) => outcome,
            () = self.give_up(&activity, &closing) => Err(io::ErrorKind::TimedOut.into()),
        };
        activity.meter.note_closed();
        let may_be_sending = match &outcome {
            // An HTTP/2 client acknowledges what it reads.
            Ok(()) => activity.is_multiplexed(),
            Err(error) => error.kind() == io::ErrorKind::InvalidData,
        };
        if let Err(error) = outcome {
            tracing::debug!(from = %address, error = format!("{:#}", anyhow!(error)), "connection ended");
        }
        if may_be_sending || activity.body_abandoned() || activity.meter.was_refused() {
            let _ = timeout(LINGER, linger(client.stream)).await;
        }
    }

    /// Ends when the client has taken too long. An idle HTTP/2 client is told first, so that a
    /// request which it has just sent is not lost.
    async fn give_up(&self, activity: &Activity, closing: &CancellationToken) {
        loop {
            activity.overdue(self.timeouts).await;
            if !activity.is_multiplexed() || !activity.is_quiet() || closing.is_cancelled() {
                return;
            }
            closing.cancel();
            sleep(http2::GOODBYE).await;
        }
    }

    async fn serve_tls_or_plain(
        &self,
        stream: Watched<'_>,
        peer: Peer,
        activity: &Arc<Activity>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        let Some(tls) = self.tls.as_ref().filter(|_| peer.tls) else {
            return self.http1.serve(stream, peer, activity, closing).await;
        };
        // Boxed, so that plain connections do not carry room for TLS.
        Box::pin(async {
            let mut charge = BUDGET.charge(HANDSHAKE_BYTES).map_err(io::Error::other)?;
            let handshake = agent::within(HANDSHAKE_TIMEOUT, tls.accept(stream));
            let Some(stream) = closing.run_until_cancelled(handshake).await else {
                return Ok(());
            };
            charge.shrink_to(TLS_BYTES);
            let mut stream = stream??;
            match stream.get_ref().1.alpn_protocol() {
                Some(ALPN_HTTP2) => {
                    Box::pin(self.http2.serve(stream, peer, activity, closing)).await
                }
                // The handshake was all that the certificate authority wanted.
                Some(ALPN_ACME) => stream.shutdown().await,
                _ => self.http1.serve(stream, peer, activity, closing).await,
            }
        })
        .await
    }
}

/// Closing a socket with unread data resets it, and the client then loses the end of what it was
/// sent. So read on until the client has noticed.
pub async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    while let Ok(Ok(())) = timeout(LINGER_SILENCE, stream.readable()).await {
        // The buffer must not live across an await, or every connection's task would contain it.
        let read = stream.try_read(&mut [0; 32 << 10]);
        match read {
            Ok(1..) => tokio::task::consume_budget().await,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return,
        }
    }
}
