//! http-stream: HTTP/1.1 over a container's unix socket.
//!
//! FDKs close connections when they please, so a kept one may be dead. It is reused only for a
//! request small enough that, if it is dead, the kernel can prove that the function read none of it.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Response};
use http_body::Body;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
};

use super::request::{self, RequestBody};
use crate::Config;

/// A request up to this size goes in one write, and any FDK takes it in one read: all or nothing.
const ONE_READ: usize = 4096;
/// An FDK's own idle timer can lapse while it is frozen, and fire as it thaws.
const KEEP_FOR: Duration = Duration::from_secs(1);
/// How much of a reply is read at a time, unless its headers may be larger.
const READ_BUFFER: usize = 256 << 10;
/// The Python FDK refuses a longer body if the header is spelled `Content-Length`.
const LONGEST_TITLE_CASE_BODY: u64 = 100_000_000;

/// One container's idle connections: at most one for each call that it runs at once.
pub struct Connections {
    socket: iofs::Socket,
    max_buffer: usize,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

/// It has no task: whoever is using it polls it, through [`Connection::drive`].
pub struct Connection {
    sender: http1::SendRequest<RequestBody>,
    driver: Option<Box<http1::Connection<TokioIo<Wire>, RequestBody>>>,
    progress: Progress,
}

pub enum SendError {
    /// Nothing serves the socket. The function has seen nothing of the request.
    NotConnected(io::Error, Box<(HeaderMap, RequestBody)>),
    Http(hyper::Error),
}

impl Connections {
    pub fn new(socket: iofs::Socket, config: &Config) -> Self {
        Self {
            socket,
            max_buffer: config.max_reply_header_bytes.max(READ_BUFFER),
            idle: Mutex::default(),
        }
    }

    /// Sends a request, never twice, and waits for the reply's head.
    pub async fn send(
        &self,
        headers: HeaderMap,
        body: RequestBody,
    ) -> Result<(Connection, Response<Incoming>), SendError> {
        // One that is not reused is closed first: some FDKs serve one connection at a time.
        let kept = self
            .idle
            .lock()
            .pop()
            .filter(|(_, since)| since.elapsed() < KEEP_FOR);
        let Some(bytes) = body
            .whole()
            .filter(|bytes| header_bytes(&headers) + bytes.len() <= ONE_READ)
        else {
            drop(kept);
            let mut connection = match self.connect(body.size_hint().lower()).await {
                Ok(connection) => connection,
                Err(error) => {
                    return Err(SendError::NotConnected(error, Box::new((headers, body))));
                }
            };
            let response = connection
                .exchange(headers, body)
                .await
                .map_err(SendError::Http)?;
            return Ok((connection, response));
        };
        let mut kept = kept.map(|(connection, _)| connection);
        let error = loop {
            let fresh = kept.is_none();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => match self.connect(bytes.len() as u64).await {
                    Ok(connection) => connection,
                    Err(error) => break error,
                },
            };
            match connection
                .exchange(headers.clone(), RequestBody::Whole(bytes.clone()))
                .await
            {
                Ok(response) => return Ok((connection, response)),
                Err(error) if !connection.progress.left_unread() => {
                    return Err(SendError::Http(error));
                }
                Err(_) if fresh => break io::Error::other("it hung up without reading the call"),
                Err(_) => {}
            }
        };
        Err(SendError::NotConnected(
            error,
            Box::new((headers, RequestBody::Whole(bytes))),
        ))
    }

    /// Boxed, so that a call on a kept connection does not carry room for it.
    fn connect(&self, body_bytes: u64) -> BoxFuture<'_, io::Result<Connection>> {
        Box::pin(async move {
            let progress = Progress::default();
            let wire = Wire {
                stream: self.socket.connect().await?,
                progress: progress.clone(),
            };
            let handshake = http1::Builder::new()
                .title_case_headers(body_bytes <= LONGEST_TITLE_CASE_BODY)
                .max_buf_size(self.max_buffer)
                .handshake(TokioIo::new(wire));
            let (sender, driver) = handshake.await.map_err(io::Error::other)?;
            Ok(Connection {
                sender,
                driver: Some(Box::new(driver)),
                progress,
            })
        })
    }

    /// Keeps a connection whose reply has been read, if its request is over too.
    pub fn keep(&self, connection: Connection) {
        if connection.driver.is_some() && connection.sender.is_ready() {
            self.idle.lock().push((connection, Instant::now()));
        }
    }
}

/// The size of a request's or reply's head on the wire, near enough.
pub fn header_bytes(headers: &HeaderMap) -> usize {
    let lines = headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    lines.sum::<usize>() + "POST /call HTTP/1.1\r\n\r\n".len()
}

impl Connection {
    async fn exchange(
        &mut self,
        headers: HeaderMap,
        body: RequestBody,
    ) -> hyper::Result<Response<Incoming>> {
        self.progress.reset();
        let response = self.sender.send_request(request::build(headers, body));
        self.drive(response).await
    }

    /// Runs the connection until `work`, which depends on it, is done.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            // Dropping a driver that has ended is what tells the request and the body.
            self.driver
                .take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

/// How far the current request got.
#[derive(Clone, Default)]
struct Progress(Arc<AtomicU8>);

impl Progress {
    const WRITTEN: u8 = 1;
    const ANSWERED: u8 = 2;
    /// On a unix socket this means that the peer closed it with bytes still unread.
    const RESET: u8 = 4;

    fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    fn mark(&self, step: u8) {
        self.0.fetch_or(step, Relaxed);
    }

    fn has(&self, step: u8) -> bool {
        self.0.load(Relaxed) & step != 0
    }

    fn left_unread(&self) -> bool {
        !self.has(Self::WRITTEN) || (self.has(Self::RESET) && !self.has(Self::ANSWERED))
    }
}

struct Wire {
    stream: UnixStream,
    progress: Progress,
}

impl Wire {
    fn wrote(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match result {
            Poll::Ready(Ok(_)) => self.progress.mark(Progress::WRITTEN),
            // A function may reply and hang up without reading the body. Its reply still counts,
            // and the reading side finds out if there is none.
            Poll::Ready(Err(_)) if self.progress.has(Progress::WRITTEN) => return Poll::Pending,
            _ => {}
        }
        result
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.stream).poll_read(context, buffer);
        match &result {
            Poll::Ready(Ok(())) if buffer.filled().len() > before => {
                self.progress.mark(Progress::ANSWERED)
            }
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => {
                self.progress.mark(Progress::RESET);
            }
            _ => {}
        }
        result
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Closing the socket is all the goodbye that an FDK needs.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
