//! Passes a request on to the node that has its app's volumes. See `docs/several-nodes.md`.
//!
//! It goes as it came, so that node checks and records it like any other. One signed header says who
//! sent it, and keeps it from being passed on again.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version, header};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ring::hmac;
use rustls::pki_types::ServerName;
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{Peer, upgrade};
use crate::{
    descriptors::SHARES,
    error::Error,
    http_error::HttpError,
    model::{Id, Time},
    store::{IssuerKey, Node, Postgres},
    tls_client::{self, Stream, Trust},
};

const PASSED_ON: HeaderName = HeaderName::from_static("fn-passed-on");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A node that hangs is given up much sooner, unless the database is away too.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3600);
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(300);
/// What an HTTP/1.1 connection may buffer in each direction.
const BUFFER_BYTES: usize = 64 << 10;

pub struct OtherNodes {
    database: Arc<Postgres>,
    key: hmac::Key,
    connections: Arc<Semaphore>,
}

impl OtherNodes {
    pub fn new(database: Arc<Postgres>, issuer_key: &IssuerKey) -> Self {
        let issuer_key = hmac::Key::new(hmac::HMAC_SHA256, issuer_key.as_flattened());
        let own = hmac::sign(&issuer_key, PASSED_ON.as_str().as_bytes());
        Self {
            database,
            key: hmac::Key::new(hmac::HMAC_SHA256, own.as_ref()),
            connections: Arc::new(Semaphore::new(SHARES.nodes.max(1))),
        }
    }

    /// Who sent the request to the node that has passed it on, if one has.
    pub fn first_peer<B>(&self, request: &mut Request<B>) -> Option<Peer> {
        let header = request.headers_mut().remove(PASSED_ON)?;
        let (text, signature) = header.to_str().ok()?.rsplit_once(' ')?;
        let signed = to_sign(text, self.database.node(), request.method(), request.uri());
        hmac::verify(&self.key, signed.as_bytes(), &hex::decode(signature).ok()?).ok()?;
        let mut words = text.split(' ');
        let age = Time::now().0.abs_diff(words.next()?.parse().ok()?);
        (Duration::from_millis(age) < SIGNATURE_LIFETIME).then_some(())?;
        Some(Peer {
            address: words.next()?.parse().ok()?,
            tls: words.next()?.parse().ok()?,
            trusted: words.next()?.parse().ok()?,
        })
    }

    /// It fails with 502 if the request may have been served.
    pub async fn pass_on(
        &self,
        id: Id,
        request: Request<Body>,
        peer: Peer,
    ) -> Result<Response, HttpError> {
        // Anyone may read this, so it gives no host name or address.
        let refusal = |cause: &str| {
            let text =
                format!("The app runs where its volumes are, on the node {id}, which {cause}");
            Error::Unavailable(text.into())
        };
        let node = (self.database.node_with(id))
            .filter(|it| it.alive)
            .ok_or_else(|| refusal("is down"))?;
        let own = self.database.node_with(self.database.node());
        let is_loopback = (node.address.parse()).is_ok_and(|it: SocketAddr| it.ip().is_loopback());
        if is_loopback && own.is_some_and(|own| own.name != node.name) {
            return Err(refusal(
                "needs FN_HOST or FN_NODE_HOST to give an address for other machines",
            )
            .into());
        }
        let place = self.connections.clone().try_acquire_owned();
        let place =
            place.map_err(|_| refusal("has all the connections that this node can open"))?;
        let charge = agent::budget::BUDGET
            .charge(2 * BUFFER_BYTES)
            .map_err(Error::from)?;
        let (mut head, body) = request.into_parts();
        let tunnel_charge = upgrade::accept(&mut head, &body)?;
        if tunnel_charge.is_none() {
            agent::remove_hop_by_hop(&mut head.headers);
            head.headers.remove(header::EXPECT);
        }
        let text = format!(
            "{} {} {} {}",
            Time::now().0,
            peer.address,
            peer.tls,
            peer.trusted
        );
        let signed = to_sign(&text, node.id, &head.method, &head.uri);
        let signature = hex::encode(hmac::sign(&self.key, signed.as_bytes()));
        let signed = HeaderValue::try_from(format!("{text} {signature}"));
        (head.headers).insert(PASSED_ON, signed.map_err(HttpError::internal)?);
        head.version = Version::HTTP_11;

        let connected = timeout(CONNECT_TIMEOUT, connect(&node)).await;
        let (mut sender, connection) = (connected.map_err(Into::into).flatten())
            .map_err(|cause| refusal(&format!("cannot be reached: {cause}")))?;
        let database = self.database.clone();
        tokio::spawn(async move {
            let _held = (place, charge);
            // A node that hangs would otherwise keep the client waiting for good.
            let silent = async {
                while database.node_with(node.id).is_some_and(|it| it.alive) {
                    sleep(Duration::from_secs(1)).await;
                }
            };
            tokio::select! {
                _ = connection.with_upgrades() => {}
                () = silent => {}
            }
        });
        let reply = timeout(
            REPLY_TIMEOUT,
            sender.send_request(Request::from_parts(head, body)),
        );
        let mut reply = match reply.await {
            Ok(Ok(reply)) => reply,
            Ok(Err(cause)) if cause.is_user() => return Err(HttpError::from_body_error(&cause)),
            _ => {
                let message = format!("The node {id} took the request, and gave no reply");
                return Err(HttpError::new(StatusCode::BAD_GATEWAY, message));
            }
        };
        if let (StatusCode::SWITCHING_PROTOCOLS, Some(charge)) = (reply.status(), tunnel_charge) {
            let (near, mut far) = tokio::io::duplex(BUFFER_BYTES / 4);
            let upgraded = hyper::upgrade::on(&mut reply);
            tokio::spawn(async move {
                if let Ok(mut stream) = upgraded.await.map(TokioIo::new) {
                    let _ = tokio::io::copy_bidirectional(&mut stream, &mut far).await;
                }
            });
            return Ok(upgrade::respond(reply, near, charge));
        }
        agent::remove_hop_by_hop(reply.headers_mut());
        Ok(reply.map(Body::new))
    }
}

fn to_sign(text: &str, node: Id, method: &Method, uri: &Uri) -> String {
    format!("{text} {node} {method} {}", uri.path())
}

type Connection = http1::Connection<TokioIo<Box<dyn Stream>>, Body>;

async fn connect(node: &Node) -> anyhow::Result<(http1::SendRequest<Body>, Connection)> {
    let socket = TcpStream::connect(&node.address).await?;
    socket.set_nodelay(true)?;
    let stream: Box<dyn Stream> = match node.tls {
        false => Box::new(socket),
        // A node's certificates are for its apps' names, and not for its own address.
        true => {
            let config = tls_client::builder(Trust::Anyone)?.with_no_client_auth();
            let name = ServerName::from(socket.peer_addr()?.ip());
            Box::new(
                TlsConnector::from(Arc::new(config))
                    .connect(name, socket)
                    .await?,
            )
        }
    };
    let mut builder = http1::Builder::new();
    Ok((builder
        .max_buf_size(BUFFER_BYTES)
        .handshake(TokioIo::new(stream)))
    .await?)
}
