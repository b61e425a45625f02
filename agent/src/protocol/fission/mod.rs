//! Fission's protocol: a language's web server waits in the pool, is told once which code to load,
//! and then gets each call as Fission's router would send it.

pub mod files;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, header};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Endpoint, ExchangeError, Intent, Parking, Reply, RequestHead, Start, Startup,
    connection::{Address, Connections},
    http_app, reachable,
};
use crate::{
    CALLER_DEPTH, CallError, Code, Detail, StartError,
    budget::read_whole,
    call::RequestBody,
    container::{ExitWatch, Started, control, files::blocking},
    within,
};

const SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8888);
const MAX_REFUSAL_BYTES: usize = 16 << 10;
const PARAMETER_PREFIX: &str = "fn-param-";
/// The parameter of a trigger whose source ends in `/*`, which is what Fission calls a prefix.
const REST: &str = "fn-param-rest";
const IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`')
    .add(b'\\');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FissionFunction {
    pub namespace: String,
    pub name: String,
    pub revision: u32,
}

/// Lets a container's server start, and waits until it listens.
pub async fn start_server(container: &mut Started) -> Result<(), StartError> {
    let (ports, process) = (
        reachable(container.control.ports.as_ref())?,
        &mut container.process,
    );
    // The images are made for root, whose home they may write to.
    let variables = BTreeMap::from([("HOME", "/tmp"), ("FN_SECRETS_DIR", control::SECRETS)]);
    process.channel.release(&variables).await?;
    let (began, limit) = (Instant::now(), process.time_to_park);
    let listening = async {
        while ports.connect(SERVER).await.is_err() {
            sleep(http_app::pause(began)).await;
        }
    };
    let outcome = within(limit, async {
        tokio::select! {
            () = listening => Ok(()),
            error = process.failure() => Err(error),
        }
    });
    outcome.await.unwrap_or_else(|_| {
        Err(StartError::AppNotReady(format!(
            "the environment's server did not listen on port {} within {limit:?}",
            SERVER.port()
        )))
    })
}

pub struct Starting {
    server: Specialized,
    path: &'static str,
    order: Bytes,
}

#[derive(Clone)]
struct Specialized {
    connections: Arc<Connections>,
    /// What every call is told of its function.
    headers: HeaderMap,
}

impl Starting {
    pub async fn new(named: &FissionFunction, start: &Start<'_>) -> Result<Self, StartError> {
        let (function, directory) = (start.function.clone(), start.directory.clone());
        let misplaced = || StartError::AppFailed("its environment is not one of Fission's".into());
        let Code::Package {
            environment,
            handler,
            ..
        } = &start.function.code
        else {
            return Err(misplaced());
        };
        let Parking::Fission { version } = environment.blueprint().parking else {
            return Err(misplaced());
        };
        let (path, code) = match version {
            1 => ("/specialize", "user"),
            _ => ("/v2/specialize", "deployarchive"),
        };
        let needs_one_file = version == 1;
        blocking(move || Ok(files::place(&directory, &function, code, needs_one_file))).await??;
        let (uid, revision) = (&start.function.id, named.revision.to_string());
        let order = json!({
            "filepath": format!("/userfunc/{code}"),
            "functionName": handler,
            "url": "",
            "envVersion": version,
            "FunctionMetadata": {
                "name": named.name,
                "namespace": named.namespace,
                "uid": uid,
                "resourceVersion": revision,
            },
        });
        let headers = [
            ("x-fission-function-name", &named.name),
            ("x-fission-function-namespace", &named.namespace),
            ("x-fission-function-uid", uid),
            ("x-fission-function-resourceversion", &revision),
        ];
        let field = |(name, value): (_, &String)| {
            Some((
                HeaderName::from_static(name),
                HeaderValue::from_str(value).ok()?,
            ))
        };
        let address = Address::Port(reachable(start.ports)?, SERVER);
        Ok(Self {
            server: Specialized {
                connections: Connections::new(address, start.config.max_reply_header_bytes),
                headers: headers.into_iter().filter_map(field).collect(),
            },
            path,
            order: if needs_one_file {
                Bytes::new()
            } else {
                order.to_string().into()
            },
        })
    }

    /// It is asked once, since code that has failed to load would again.
    async fn specialize(&self) -> Result<(), StartError> {
        let kind = if self.order.is_empty() {
            "text/plain"
        } else {
            "application/json"
        };
        let request = |body| {
            let request = Request::post(self.path).header(header::HOST, "localhost");
            let request = request.header(header::CONTENT_LENGTH, self.order.len());
            let request = request.header(header::CONTENT_TYPE, kind).body(body);
            request.expect("its parts are fixed")
        };
        let sent = (self.server.connections).send(request, RequestBody::Whole(self.order.clone()));
        let (reply, body) = match sent.await {
            Ok(reply) => reply.into_parts(),
            Err(_) => return Err(self.refusal("no answer", "")),
        };
        let said = read_whole(body, MAX_REFUSAL_BYTES).await.ok();
        if reply.status.as_u16() < 300 {
            return Ok(());
        }
        let said = String::from_utf8_lossy(said.as_ref().map_or(&[], |it| &it.0));
        // A framework's own error page says less than the log does.
        let said = if said.trim_start().starts_with('<') {
            ""
        } else {
            &said
        };
        Err(self.refusal(&reply.status.to_string(), said))
    }

    fn refusal(&self, answer: &str, said: &str) -> StartError {
        StartError::Reported {
            summary: format!(
                "its environment did not load it: POST {} got {answer}",
                self.path
            ),
            detail: Detail::of(said),
        }
    }
}

impl Startup for Starting {
    /// The server is running already.
    fn variables(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn ready(&self, _: ExitWatch) -> BoxFuture<'_, Result<Box<dyn Endpoint>, StartError>> {
        Box::pin(async {
            self.specialize().await?;
            Ok(Box::new(self.server.clone()) as _)
        })
    }

    fn explain(&self, error: StartError) -> StartError {
        match error {
            StartError::Timeout(limit) => StartError::AppNotReady(format!(
                "its environment did not load it within its `init_timeout` of {limit:?}"
            )),
            other => other,
        }
    }
}

impl Endpoint for Specialized {
    fn send<'a>(
        &'a self,
        head: &'a RequestHead<'a>,
        body: RequestBody,
    ) -> BoxFuture<'a, Result<Reply, ExchangeError>> {
        Box::pin(async move {
            let target = target_of(head).map_err(ExchangeError::Refused)?;
            let build = |body| {
                let mut request = http_app::request(head, body);
                let sent = std::mem::replace(request.uri_mut(), target.clone());
                self.describe(request.headers_mut(), head.id, &sent);
                request
            };
            http_app::exchange(&self.connections, head, body, build).await
        })
    }

    fn disconnect(&self) {
        self.connections.close_idle();
    }
}

impl Specialized {
    fn describe(&self, headers: &mut HeaderMap, id: &str, sent: &Uri) {
        let is_claim =
            |name: &&HeaderName| name.as_str().replace('_', "-").starts_with("x-fission-");
        let claims: Vec<_> = headers.keys().filter(is_claim).cloned().collect();
        claims.iter().for_each(|name| drop(headers.remove(name)));
        let parameters = headers.iter().filter(|(name, _)| *name != REST);
        let parameters = parameters.filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix(PARAMETER_PREFIX)?;
            Some((
                format!("x-fission-params-{name}").parse().ok()?,
                value.clone(),
            ))
        });
        headers.extend(parameters.collect::<Vec<(HeaderName, _)>>());
        headers.extend(self.headers.clone());
        for (name, value) in [
            ("x-fission-full-url", &*sent.to_string()),
            ("x-fission-request-id", id),
        ] {
            if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
                headers.insert(name, value);
            }
        }
    }
}

/// The path is `/`, unless the caller gave more than it takes to name the function.
fn target_of(head: &RequestHead) -> Result<Uri, CallError> {
    let (uri, headers) = (&head.parts.uri, &head.parts.headers);
    let path = match (head.intent, headers.get(REST)) {
        (Intent::Http(_), Some(rest)) => format!("/{}", percent_encode(rest.as_bytes(), IN_PATH)),
        (Intent::Http(_), None) if headers.contains_key(CALLER_DEPTH) => uri.path().to_owned(),
        _ => "/".to_owned(),
    };
    // Those routes stay open, and each server has its own ways to spell a path.
    let decoded = percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
    let mut segments = decoded.split(['/', '\\', ';']);
    if segments.any(|it| it.trim() == "specialize") {
        let cause = "a path with the segment `specialize` is the environment's own";
        return Err(CallError::BadRequest(cause.into()));
    }
    let target = uri
        .query()
        .map_or(path.clone(), |query| format!("{path}?{query}"));
    let target = http::uri::PathAndQuery::try_from(target).map(Uri::from);
    target.map_err(|cause| CallError::BadRequest(format!("the path cannot be passed on: {cause}")))
}
