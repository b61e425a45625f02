//! Serves one client's connection.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    activity::{Activity, Patience, Watched},
    routes::Routes,
};
use crate::{
    gateway::{Peer, TrustedProxies},
    settings::Http,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a refused upload may go on, and how long it may pause, before the socket is closed.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
/// Hyper's own default.
const BUFFER_BYTES: usize = 408 << 10;

/// What all connections share.
pub struct Protocol {
    http: http1::Builder,
    tls: Option<TlsAcceptor>,
    patience: Patience,
    proxies: TrustedProxies,
    routes: Routes,
    /// How long they are still served once the server is told to stop.
    pub shutdown_delay: Duration,
}

impl Protocol {
    pub fn new(settings: &Http, tls: Option<TlsAcceptor>, routes: Routes) -> Self {
        let mut http = http1::Builder::new();
        http.title_case_headers(true)
            .header_read_timeout(None)
            .max_header_size(settings.max_header_bytes())
            .max_buf_size(settings.max_header_bytes().max(BUFFER_BYTES));
        let patience = Patience {
            head: settings.request_header_read_timeout,
            write: settings.response_write_timeout,
            idle: settings.http_idle_timeout,
        };
        Self {
            http,
            tls,
            patience,
            proxies: settings.trusted_proxies.clone().unwrap_or_default(),
            routes,
            shutdown_delay: settings.shutdown_delay,
        }
    }

    /// Once `closing` is cancelled, the request under way is the connection's last.
    pub async fn serve(&self, mut stream: TcpStream, from: SocketAddr, closing: CancellationToken) {
        let activity = Activity::new();
        let watched = Watched {
            stream: &mut stream,
            activity: &activity,
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.converse(watched, from, &activity, &closing) => outcome,
            () = activity.overdue(self.patience) => Err(io::ErrorKind::TimedOut.into()),
        };
        if let Err(error) = &outcome {
            tracing::debug!(%from, %error, "connection ended");
        }
        let was_malformed = outcome.is_err_and(|error| error.kind() == io::ErrorKind::InvalidData);
        if was_malformed || activity.body_abandoned() {
            let _ = timeout(LINGER, linger(stream)).await;
        }
    }

    async fn converse(
        &self,
        stream: Watched<'_>,
        from: SocketAddr,
        activity: &Arc<Activity>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        let Some(tls) = &self.tls else {
            return self.exchange(stream, from, activity, closing).await;
        };
        // Boxed, so that plain connections do not carry room for TLS.
        Box::pin(async {
            let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
            match closing.run_until_cancelled(handshake).await {
                Some(stream) => self.exchange(stream??, from, activity, closing).await,
                None => Ok(()),
            }
        })
        .await
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        from: SocketAddr,
        activity: &Arc<Activity>,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        // A listener on `::` sees IPv4 clients as `::ffff:a.b.c.d`.
        let address = SocketAddr::new(from.ip().to_canonical(), from.port());
        let peer = Peer {
            address,
            tls: self.tls.is_some(),
            trusted: self.proxies.contains(address.ip()),
        };
        let service = service_fn(|request| self.routes.respond(request, peer, activity));
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let outcome = tokio::select! {
            biased;
            outcome = connection.as_mut() => outcome,
            () = closing.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        outcome.map_err(|error| match error.is_parse() {
            true => io::Error::new(io::ErrorKind::InvalidData, error),
            false => io::Error::other(error),
        })
    }
}

/// Closing a socket with unread data resets it, and the client then loses the error that it was
/// sent. So read on until the client has noticed.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let mut discarded = vec![0; 64 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, stream.read(&mut discarded)).await {}
}
