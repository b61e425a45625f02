//! Fn's protocol: each call is a `POST /call` in HTTP/1.1, on a unix socket that the function offers.

mod envelope;

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body::Body;
use http_body_util::BodyExt;
use iofs::{ContainerDir, Socket};

use super::{
    Endpoint, ExchangeError, Intent, Reply, RequestHead, Start, Startup,
    connection::{Address, Connections},
};
use crate::{
    CallError, Detail, StartError, call::RequestBody, container::ExitWatch, remove_hop_by_hop,
};

static CALL: LazyLock<Uri> = LazyLock::new(|| Uri::from_static("/call"));

pub struct Starting {
    directory: ContainerDir,
    /// A worker's own. `None` is the container's.
    socket: Option<Socket>,
    listener: String,
    max_header_bytes: usize,
}

struct HttpStream(Arc<Connections>);

impl Starting {
    /// A worker's socket has a folder to itself, since some FDKs put a file with a fixed name beside it.
    pub fn new(start: &Start) -> Result<Self, StartError> {
        let folder = start.worker.map(|number| number.to_string());
        let socket = folder.as_ref().map(|it| start.directory.add_socket(it));
        Ok(Self {
            directory: start.directory.clone(),
            socket: socket.transpose().map_err(StartError::directory)?,
            listener: match folder {
                Some(folder) => format!("unix:/tmp/iofs/{folder}/lsnr.sock"),
                None => "unix:/tmp/iofs/lsnr.sock".into(),
            },
            max_header_bytes: start.config.max_reply_header_bytes,
        })
    }
}

impl Startup for Starting {
    fn variables(&self) -> Vec<(&str, &str)> {
        vec![
            ("FN_LISTENER", &self.listener),
            ("FN_FORMAT", "http-stream"),
        ]
    }

    /// The function is ready once its socket exists.
    fn ready(&self, _: ExitWatch) -> BoxFuture<'_, Result<Box<dyn Endpoint>, StartError>> {
        Box::pin(async {
            let (watch, socket) = match &self.socket {
                Some(socket) => (self.directory.watch_added(socket), socket.clone()),
                None => (self.directory.watch(), self.directory.socket()),
            };
            let watch = watch.map_err(StartError::directory)?;
            watch.ready().await.map_err(|error| match error {
                iofs::Error::BadSocket(_) => StartError::BadSocket(error.to_string()),
                _ => StartError::directory(error),
            })?;
            let connections = Connections::new(Address::Socket(socket), self.max_header_bytes);
            Ok(Box::new(HttpStream(connections)) as _)
        })
    }
}

impl Endpoint for HttpStream {
    fn send<'a>(
        &'a self,
        head: &'a RequestHead<'a>,
        body: RequestBody,
    ) -> BoxFuture<'a, Result<Reply, ExchangeError>> {
        Box::pin(async move {
            let response = self.0.send(|body| request(head, body), body);
            let (reply, body) = response.await?.into_parts();
            let declared_status = envelope::status(&reply.headers).ok();
            let head = match reply.status {
                StatusCode::OK => response_head(head, reply.headers),
                StatusCode::BAD_GATEWAY => {
                    let said = reply.headers.get("fn-error").map(HeaderValue::as_bytes);
                    let detail = said.map(|said| Detail::of(&String::from_utf8_lossy(said)));
                    Err(CallError::FunctionFailed(detail))
                }
                StatusCode::GATEWAY_TIMEOUT => Err(CallError::Timeout),
                other => {
                    let cause = format!("the container answered with status {}", other.as_u16());
                    return Err(ExchangeError::Spoiling(CallError::InvalidReply(cause)));
                }
            };
            Ok(Reply {
                head,
                declared_status: declared_status
                    .filter(|&status| status != StatusCode::OK && reply.status == StatusCode::OK),
                body: body.boxed_unsync(),
                tunnel: None,
            })
        })
    }

    fn disconnect(&self) {
        self.0.close_idle();
    }
}

fn request(head: &RequestHead, body: RequestBody) -> Request<RequestBody> {
    let mut headers = match head.intent {
        Intent::Invoke => head.parts.headers.clone(),
        Intent::Http(origin) => envelope::wrap(head.parts, origin.scheme),
    };
    headers.remove(header::EXPECT);
    headers.insert(header::HOST, HeaderValue::from_static("localhost"));
    match body.size_hint().exact() {
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.remove(header::CONTENT_LENGTH),
    };
    head.add_id_and_deadline(&mut headers);
    let mut request = Request::new(body);
    *request.method_mut() = Method::POST;
    *request.uri_mut() = CALL.clone();
    *request.headers_mut() = headers;
    request
}

fn response_head(
    request: &RequestHead,
    mut headers: HeaderMap,
) -> Result<(StatusCode, HeaderMap), CallError> {
    remove_hop_by_hop(&mut headers);
    let (status, mut headers) = match request.intent {
        Intent::Invoke => (StatusCode::OK, headers),
        Intent::Http(_) => envelope::unwrap(&headers)?,
    };
    if request.parts.method != Method::HEAD {
        headers.remove(header::CONTENT_LENGTH);
    }
    Ok((status, headers))
}
