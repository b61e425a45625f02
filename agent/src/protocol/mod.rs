//! How a call reaches the code in a container.
//!
//! A call is an HTTP request and its response. A protocol owns all that lies between those and the
//! function: its variables, when it is ready, the exchange, and when a request may be sent again.
//! Slots, timeouts, limits on replies, logs and records are the same for every protocol.

mod connection;
mod fission;
mod forwarding;
mod http_app;
mod http_stream;
pub mod lambda;
mod unix;
mod wire;

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use drivers::{Image, Network};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use iofs::ContainerDir;
use jiff::fmt::temporal::DateTimePrinter;

pub use self::{fission::FissionFunction, http_app::HttpApp};
use crate::{
    CallError, Config, FunctionSpec, StartError,
    call::RequestBody,
    capacity::PORT_DESCRIPTORS,
    container::{ExitWatch, Ports, Started},
};

const CALL_ID: HeaderName = HeaderName::from_static("fn-call-id");
const DEADLINE: HeaderName = HeaderName::from_static("fn-deadline");
static MILLISECONDS: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// Fn's: every call is a `POST /call` on a unix socket.
    #[default]
    HttpStream,
    /// Any web server's: the request goes as it is to a TCP port.
    Http(HttpApp),
    /// AWS Lambda's: the function asks the server for each event.
    Lambda(lambda::LambdaFunction),
    /// Fission's: a web server that is told which code to load.
    Fission(FissionFunction),
}

impl Protocol {
    pub(crate) fn uses_ports(&self) -> bool {
        *self != Self::HttpStream
    }

    pub(crate) fn network(&self) -> Network {
        match self.uses_ports() {
            true => Network::OwnPorts,
            false => Network::Default,
        }
    }

    /// What a container, or each of its workers, holds in the server for this protocol's sake, apart
    /// from a connection for each call.
    pub(crate) fn descriptors(&self) -> u64 {
        match self {
            Self::HttpStream => 0,
            Self::Http(_) | Self::Fission(_) => PORT_DESCRIPTORS,
            Self::Lambda(_) => PORT_DESCRIPTORS + lambda::MOST_CONNECTIONS as u64,
        }
    }

    /// Whether a container is as good as before after a call in it has failed or been given up.
    pub(crate) fn outlasts_failed_calls(&self) -> bool {
        match self {
            Self::HttpStream | Self::Lambda(_) | Self::Fission(_) => false,
            Self::Http(_) => true,
        }
    }

    /// Whether its programs write a carriage return for each line break within one entry of a log.
    pub(crate) fn breaks_lines_with_returns(&self) -> bool {
        matches!(self, Self::Lambda(_))
    }
}

/// A parked process that is about to be given its function.
pub struct Start<'a> {
    pub function: &'a Arc<FunctionSpec>,
    pub image: &'a Image,
    pub config: &'a Config,
    pub directory: &'a ContainerDir,
    pub ports: Option<&'a Arc<Ports>>,
    /// Its number, if it is one of a container's workers, each of which must be reached by itself.
    pub worker: Option<u32>,
}

impl Start<'_> {
    /// Does what must come before its release.
    pub async fn prepare(&self) -> Result<Box<dyn Startup>, StartError> {
        Ok(match (&self.function.protocol, self.worker) {
            (Protocol::HttpStream, _) => Box::new(http_stream::Starting::new(self)?),
            (Protocol::Lambda(named), _) => Box::new(lambda::Starting::new(named, self).await?),
            (Protocol::Http(_) | Protocol::Fission(_), Some(_)) => {
                let cause = "a web app cannot have workers, since they would share its port";
                return Err(StartError::AppFailed(cause.into()));
            }
            (Protocol::Http(app), None) => Box::new(http_app::Starting::new(app, self)?),
            (Protocol::Fission(named), None) => {
                Box::new(fission::Starting::new(named, self).await?)
            }
        })
    }
}

fn reachable(ports: Option<&Arc<Ports>>) -> Result<Arc<Ports>, StartError> {
    let unreached = || StartError::Node("its ports are out of reach: it has no warden".into());
    ports.cloned().ok_or_else(unreached)
}

/// What waits in a container until it is given a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parking {
    /// The init, which then executes the image's program.
    Init,
    /// An environment's runtime, which speaks the park protocol.
    Runtime,
    /// One of Fission's servers, which listens. In version 1 it takes one file, and no entrypoint.
    Fission { version: u32 },
}

/// A file or a directory of the host, where a container finds it, and whether it is read-only there.
pub type Shared = (PathBuf, &'static str, bool);

impl Parking {
    pub(crate) fn init_mode(self) -> &'static str {
        match self {
            Self::Init | Self::Fission { .. } => "park",
            Self::Runtime => "exec",
        }
    }

    pub(crate) fn network(self) -> Network {
        match self {
            Self::Init | Self::Runtime => Network::Default,
            Self::Fission { .. } => Network::OwnPorts,
        }
    }

    /// Makes what its container needs mounted, beyond what all have.
    pub(crate) fn share(self, directory: &ContainerDir) -> io::Result<Vec<Shared>> {
        match self {
            Self::Init | Self::Runtime => Ok(Vec::new()),
            Self::Fission { .. } => fission::files::share(directory),
        }
    }

    /// Takes a container that has said `parked` the rest of the way.
    pub(crate) async fn finish(self, container: &mut Started) -> Result<(), StartError> {
        match self {
            Self::Init | Self::Runtime => Ok(()),
            Self::Fission { .. } => fission::start_server(container).await,
        }
    }
}

/// One container's function, from its release until it is ready.
pub trait Startup: Send + Sync {
    /// What the function's process finds in its environment, whatever its config says.
    fn variables(&self) -> Vec<(&str, &str)>;

    /// The same, unless its config or its image says otherwise.
    fn defaults(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    /// The TCP port that the function is to listen on, and the server must therefore leave free.
    fn port(&self) -> Option<u16> {
        None
    }

    fn ready(&self, exit: ExitWatch) -> BoxFuture<'_, Result<Box<dyn Endpoint>, StartError>>;

    /// Puts a failed start in the protocol's own terms.
    fn explain(&self, error: StartError) -> StartError {
        error
    }
}

/// What a caller means by its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// The body is the function's input, and the response's body its result. The method and the
    /// path only named the function.
    #[default]
    Invoke,
    /// The function is to answer the request as a web server would, with a status of its choice.
    Http(Origin),
}

/// How a web request reached the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub scheme: &'static str,
    /// The leading bytes of the path that only named the function's app.
    pub prefix_bytes: usize,
    /// It came from a proxy whose forwarding headers are believed.
    pub via_proxy: bool,
}

/// One container's function, ready for calls.
pub trait Endpoint: Send + Sync {
    /// Sends a request, and waits for the head of its reply.
    fn send<'a>(
        &'a self,
        head: &'a RequestHead<'a>,
        body: RequestBody,
    ) -> BoxFuture<'a, Result<Reply, ExchangeError>>;

    /// Closes the connections that no call is using.
    fn disconnect(&self) {}

    /// If the function goes on working after its answer, a wait for that, which says whether it was
    /// done by the call's deadline. Until then it gets no other call, and is not frozen.
    fn work_left(&self) -> Option<BoxFuture<'static, bool>> {
        None
    }

    /// Does what must come before SIGTERM, within about this time.
    fn announce_stop(&self, _within: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub struct RequestHead<'a> {
    pub id: &'a str,
    pub intent: Intent,
    /// Without hop-by-hop headers.
    pub parts: &'a Parts,
    pub deadline: SystemTime,
}

impl RequestHead<'_> {
    fn add_id_and_deadline(&self, headers: &mut HeaderMap) {
        let deadline = jiff::Timestamp::try_from(self.deadline).unwrap_or(jiff::Timestamp::MAX);
        let deadline = MILLISECONDS.timestamp_to_string(&deadline);
        for (name, value) in [(CALL_ID, self.id), (DEADLINE, &deadline)] {
            if let Ok(value) = HeaderValue::from_str(value) {
                headers.insert(name, value);
            }
        }
    }
}

pub struct Reply {
    /// Without hop-by-hop headers, and with a length only in answer to `HEAD`. With an error the
    /// function has said that the call failed, and can take another once the body has been read.
    pub head: Result<(StatusCode, HeaderMap), CallError>,
    /// The status that the function gave, if the head does not show it.
    pub declared_status: Option<StatusCode>,
    pub body: UnsyncBoxBody<Bytes, ExchangeError>,
    /// The connection, if the function has agreed to an upgrade.
    pub tunnel: Option<TokioIo<Upgraded>>,
}

pub enum ExchangeError {
    /// The protocol has kept the request from the function, and would do so in any container.
    Refused(CallError),
    /// The call failed in good order, and the container can take another.
    Clean(CallError),
    /// The container's state is unknown.
    Spoiling(CallError),
    /// The connection broke, perhaps because the container died.
    Broken(String),
    /// The protocol has proof that the function did not get the request, so it may go elsewhere.
    NotDelivered(std::io::Error, RequestBody),
}
