//! Unary gRPC over a unix socket.

use std::{error::Error, path::PathBuf};

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::{net::UnixStream, sync::Mutex};

use crate::docker::root_cause;

pub const NOT_FOUND: u32 = 5;
/// kubelet's own limit.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// A byte that says whether the message is compressed, and four of its length.
const PREFIX_BYTES: usize = 5;

pub enum Failure {
    Unreachable(String),
    Refused { code: u32, message: String },
}

pub struct Channel {
    pub socket: PathBuf,
    connection: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

impl Channel {
    pub fn new(socket: PathBuf) -> Self {
        Self {
            socket,
            connection: Mutex::default(),
        }
    }

    /// `method` is `package.Service/Method`. The caller sets the deadline.
    pub async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<R, Failure> {
        let exchanged = self.exchange(method, request.encode_to_vec()).await;
        let (fields, body) =
            exchanged.map_err(|error| Failure::Unreachable(root_cause(&*error)))?;
        let code = fields.get("grpc-status");
        let code = code.and_then(|code| code.to_str().ok()?.parse().ok());
        match (code, body.get(PREFIX_BYTES..).map(R::decode)) {
            (Some(0), Some(Ok(reply))) => Ok(reply),
            (Some(0) | None, _) => Err(Failure::Unreachable("its reply is not gRPC".into())),
            (Some(code), _) => {
                let message = fields.get("grpc-message").map(|it| it.as_bytes());
                let message = percent_decode(message.unwrap_or_default()).decode_utf8_lossy();
                let message = format!("{message:.1000}");
                Err(Failure::Refused { code, message })
            }
        }
    }

    /// Returns the reply's headers and trailers together, since a refusal may have only the first.
    async fn exchange(&self, method: &str, message: Vec<u8>) -> Fallible<(HeaderMap, Bytes)> {
        let mut framed = vec![0];
        framed.put_u32(message.len().try_into()?);
        framed.extend(message);
        let request = Request::post(format!("http://localhost/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::from(framed))?;
        let reply = self.sender().await?.send_request(request).await?;
        let (mut head, body) = reply.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        (head.headers).extend(body.trailers().cloned().unwrap_or_default());
        Ok((head.headers, body.to_bytes()))
    }

    async fn sender(&self) -> Fallible<SendRequest<Full<Bytes>>> {
        let mut current = self.connection.lock().await;
        if let Some(open) = current.as_ref().filter(|it| !it.is_closed()) {
            return Ok(open.clone());
        }
        let stream = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (sender, connection) = handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(current.insert(sender).clone())
    }
}
