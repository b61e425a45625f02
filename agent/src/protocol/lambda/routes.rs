//! The HTTP side of the Runtime API and the Extensions API.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet, time::sleep};
use uuid::Uuid;

use super::{
    MAX_PAYLOAD_BYTES, MOST_CONNECTIONS,
    event::JSON,
    extensions::{self, Subscription, shown},
    posted::{self, Answer, PostedBody},
    runtime_api::RuntimeApi,
};
use crate::{CallError, Detail, budget::read_whole, protocol::ExchangeError};

/// An error's post may have a header of 1 MiB for X-Ray.
const MAX_HEAD_BYTES: usize = (1 << 20) + (64 << 10);
const MAX_REGISTRATION_BYTES: usize = 4096;
/// After a connection could not be accepted, as for want of descriptors.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const EXTENSION_ID: &str = "lambda-extension-identifier";

type Reply = Response<Bytes>;

/// Dropping this closes every connection.
pub async fn serve(listener: TcpListener, api: Arc<RuntimeApi>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((stream, _)) = accepted else {
            sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let api = api.clone();
        connections.spawn(async move {
            let service = service_fn(async |request| {
                Ok::<_, Infallible>(route(&api, request).await.map(Full::new))
            });
            // Shell scripts look for headers as Lambda spells them.
            let mut builder = http1::Builder::new();
            builder.title_case_headers(true).auto_date_header(false);
            builder.max_buf_size(MAX_HEAD_BYTES);
            let _ = builder
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn route(api: &RuntimeApi, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let (headers, path) = (&head.headers, head.uri.path());
    let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
    match (head.method.as_str(), &segments[..]) {
        ("GET", ["2018-06-01", "runtime", "invocation", "next"]) => next_event(api).await,
        (
            "POST",
            [
                "2018-06-01",
                "runtime",
                "invocation",
                id,
                kind @ ("response" | "error"),
            ],
        ) => answer(api, id, *kind == "error", headers, body).await,
        ("POST", ["2018-06-01", "runtime", "init", "error"]) => {
            let (kind, detail) = posted::error(headers, body).await;
            api.change(|state| match state.has_asked() {
                true => too_late(),
                false => {
                    state.fail(format!("its runtime reported {kind}"), detail);
                    accepted()
                }
            })
        }
        ("GET", ["2018-06-01", "ping"]) => Response::new("pong".into()),
        ("POST", ["2020-01-01", "extension", "register"]) => register(api, headers, body).await,
        ("GET", ["2020-01-01", "extension", "event", "next"]) => {
            (next_of_extension(api, headers).await).unwrap_or_else(unknown_extension)
        }
        ("POST", ["2020-01-01", "extension", "init" | "exit", "error"]) => {
            let (kind, detail) = posted::error(headers, body).await;
            let noted = api.change(|state| {
                let name = state.extensions.find(extension_id(headers)?)?.name();
                let summary = format!("the extension {name} reported {kind}");
                state.fail(summary, detail);
                Some(accepted())
            });
            noted.unwrap_or_else(unknown_extension)
        }
        // As in AWS's emulator, which extensions know to carry on after.
        ("PUT", ["2022-07-01", "telemetry"]) => not_supported("Telemetry"),
        ("PUT", ["2020-08-15", "logs"]) => not_supported("Logs"),
        // These two are the init's.
        ("POST", ["extensions", "started", count]) => {
            api.change(|state| state.extensions.started = count.parse().unwrap_or(0));
            api.until(|it| (it.extensions.have_registered() || it.has_failed()).then(accepted))
                .await
        }
        ("POST", ["extensions", "ended", code]) => {
            let (name, code) = (shown(&text(headers, "name")), code.parse().unwrap_or(255));
            let summary = match code {
                126 | 127 => format!("the extension {name} could not be executed"),
                0..=255u8 => format!("the extension {name} exited with code {code}"),
            };
            api.change(|state| {
                state.extensions.note_end(&name);
                state.fail(summary, Box::<Detail>::default());
            });
            accepted()
        }
        _ => refusal(StatusCode::NOT_FOUND, "NotFound", "There is no such route"),
    }
}

async fn next_event(api: &RuntimeApi) -> Reply {
    let event = api.change(|state| state.ask()).await;
    event.unwrap_or_else(|_| too_late())
}

async fn answer(
    api: &RuntimeApi,
    id: &str,
    is_error: bool,
    headers: &HeaderMap,
    body: Incoming,
) -> Reply {
    let Some(call) = api.change(|state| state.answer(id)) else {
        let message = "No call with this id waits for an answer";
        return refusal(StatusCode::BAD_REQUEST, "InvalidRequestID", message);
    };
    if is_error {
        let (_, detail) = posted::error(headers, body).await;
        let _ = call.send(Err(posted::failed(detail)));
        return accepted();
    }
    let (body, ended) = PostedBody::new(body);
    if posted::is_stream(headers) {
        let content_type = headers.get(CONTENT_TYPE).cloned();
        let _ = call.send(Ok(Answer::Stream(content_type, body)));
        let _ = ended.await;
        return accepted();
    }
    let whole = posted::whole(body).await;
    let reply = match whole {
        Err(ExchangeError::Spoiling(CallError::ResultTooLarge(_))) => refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestEntityTooLarge",
            &format!("Exceeded maximum allowed payload size ({MAX_PAYLOAD_BYTES} bytes)."),
        ),
        _ => accepted(),
    };
    let _ = call.send(whole.map(Answer::Whole));
    reply
}

async fn register(api: &RuntimeApi, headers: &HeaderMap, body: Incoming) -> Reply {
    #[derive(Deserialize)]
    struct Registration {
        events: Option<Vec<Subscription>>,
    }
    let body = read_whole(body, MAX_REGISTRATION_BYTES).await.ok();
    let body = body.and_then(|(body, _)| serde_json::from_slice(&body).ok());
    let Some(Registration { events }) = body else {
        let message = "Expected an object whose `events` lists INVOKE, SHUTDOWN or neither";
        return refusal(StatusCode::BAD_REQUEST, "InvalidRequestFormat", message);
    };
    let name = text(headers, "lambda-extension-name");
    let events = events.unwrap_or_default();
    let Some(id) = api.change(|state| state.extensions.register(&name, events)) else {
        let message = format!("A function may have {} extensions", extensions::MOST);
        return refusal(
            StatusCode::FORBIDDEN,
            "Extension.TooManyExtensions",
            &message,
        );
    };
    let own = &api.identity;
    let function = json!({
        "functionName": own.name,
        "functionVersion": own.version,
        "handler": own.handler,
        "accountId": super::ACCOUNT,
    });
    with_id(reply(StatusCode::OK, &function), EXTENSION_ID, id)
}

async fn next_of_extension(api: &RuntimeApi, headers: &HeaderMap) -> Option<Reply> {
    let id = extension_id(headers)?;
    api.change(|state| state.extensions.find(id).map(|it| it.ask()))?;
    let event = api.until(|state| state.extensions.find(id)?.next_event());
    let event = reply(StatusCode::OK, &event.await);
    Some(with_id(
        event,
        "lambda-extension-event-identifier",
        Uuid::now_v7(),
    ))
}

fn extension_id(headers: &HeaderMap) -> Option<Uuid> {
    text(headers, EXTENSION_ID).parse().ok()
}

fn text(headers: &HeaderMap, name: &str) -> String {
    let value = headers.get(name).map(HeaderValue::as_bytes);
    String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
}

fn with_id(mut reply: Reply, name: &'static str, id: Uuid) -> Reply {
    if let Ok(id) = id.to_string().try_into() {
        reply.headers_mut().insert(name, id);
    }
    reply
}

fn json_reply(status: StatusCode, body: Bytes) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, JSON);
    reply
}

fn reply(status: StatusCode, body: &Value) -> Reply {
    json_reply(status, body.to_string().into())
}

fn accepted() -> Reply {
    json_reply(StatusCode::ACCEPTED, r#"{"status":"OK"}"#.into())
}

fn refusal(status: StatusCode, kind: &str, message: &str) -> Reply {
    reply(status, &json!({"errorMessage": message, "errorType": kind}))
}

fn too_late() -> Reply {
    let message = "The runtime has asked for an event since";
    refusal(StatusCode::FORBIDDEN, "InvalidStateTransition", message)
}

fn unknown_extension() -> Reply {
    let (kind, message) = ("Extension.UnknownExtensionIdentifier", "Register first");
    refusal(StatusCode::FORBIDDEN, kind, message)
}

fn not_supported(api: &str) -> Reply {
    let (kind, message) = (
        format!("{api}.NotSupported"),
        format!("{api} API is not supported"),
    );
    refusal(StatusCode::ACCEPTED, &kind, &message)
}
