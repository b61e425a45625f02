//! Any web server's protocol: each call is the request itself, in HTTP/1.1, on a TCP port.

mod listeners;
mod startup;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Method, Request, StatusCode, Uri,
    header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE},
    uri::PathAndQuery,
};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

pub use self::startup::{Starting, pause};
use super::{
    Endpoint, ExchangeError, Intent, Reply, RequestHead, connection::Connections, forwarding,
};
use crate::{CallError, Upgrade, call::RequestBody, remove_hop_by_hop};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpApp {
    /// By default the one port that the image exposes, or else 8080.
    pub port: Option<u16>,
    /// Without one, the app is ready once it accepts a connection.
    pub ready_path: Option<String>,
}

struct Listening(Arc<Connections>);

impl Endpoint for Listening {
    fn send<'a>(
        &'a self,
        head: &'a RequestHead<'a>,
        body: RequestBody,
    ) -> BoxFuture<'a, Result<Reply, ExchangeError>> {
        Box::pin(exchange(&self.0, head, body, |body| request(head, body)))
    }

    fn disconnect(&self) {
        self.0.close_idle();
    }
}

/// Sends the request that `build` makes of `body`, and passes on the web server's answer.
pub async fn exchange(
    connections: &Arc<Connections>,
    head: &RequestHead<'_>,
    body: RequestBody,
    build: impl Fn(RequestBody) -> Request<RequestBody>,
) -> Result<Reply, ExchangeError> {
    let response = connections.send(build, body);
    let (mut reply, mut body) = response.await?.into_parts();
    let switches = reply.status == StatusCode::SWITCHING_PROTOCOLS;
    let agreed = switches.then(|| reply.headers.remove(UPGRADE)).flatten();
    remove_hop_by_hop(&mut reply.headers);
    if head.parts.method != Method::HEAD {
        reply.headers.remove(CONTENT_LENGTH);
    }
    let mut tunnel = None;
    if switches {
        let upgrade = reply.extensions.remove::<OnUpgrade>();
        let Some(((agreed, upgrade), _)) = agreed.zip(upgrade).zip(wanted_upgrade(head)) else {
            let cause = "the app switched protocols without being asked to".into();
            return Err(ExchangeError::Spoiling(CallError::InvalidReply(cause)));
        };
        tunnel = Some(TokioIo::new(body.upgrade(upgrade).await?));
        reply.headers.insert(UPGRADE, agreed);
        (reply.headers).insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    Ok(Reply {
        head: Ok((reply.status, reply.headers)),
        declared_status: None,
        body: body.boxed_unsync(),
        tunnel,
    })
}

fn wanted_upgrade<'a>(head: &RequestHead<'a>) -> Option<&'a HeaderValue> {
    let upgrade = head.parts.extensions.get::<Upgrade>();
    upgrade.map(|upgrade| &upgrade.0)
}

pub fn request(head: &RequestHead, body: RequestBody) -> Request<RequestBody> {
    let (parts, mut headers) = (head.parts, head.parts.headers.clone());
    let (method, origin) = match head.intent {
        Intent::Invoke => (Method::POST, None),
        Intent::Http(origin) => (parts.method.clone(), Some(origin)),
    };
    let path = parts.uri.path();
    let hidden = origin.map_or(path.len(), |origin| origin.prefix_bytes);
    let prefix = path.get(..hidden).unwrap_or_default();
    headers.remove(EXPECT);
    forwarding::describe(&mut headers, origin, prefix);
    (headers.entry(HOST)).or_insert(HeaderValue::from_static("localhost"));
    match body.size_hint().exact() {
        Some(0) if method.is_safe() => headers.remove(CONTENT_LENGTH),
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        // Hyper would take a GET of unknown length to have no body.
        None => {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            headers.remove(CONTENT_LENGTH)
        }
    };
    if let Some(protocol) = wanted_upgrade(head) {
        headers.insert(UPGRADE, protocol.clone());
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    head.add_id_and_deadline(&mut headers);
    let mut request = Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = without_prefix(&parts.uri, prefix.len());
    *request.headers_mut() = headers;
    request
}

pub fn without_prefix(uri: &Uri, bytes: usize) -> Uri {
    let whole = uri.path_and_query();
    let rest = match whole.and_then(|whole| whole.as_str().get(bytes..)) {
        _ if bytes == 0 => whole.cloned(),
        Some(rest) if rest.starts_with('/') => PathAndQuery::try_from(rest).ok(),
        Some(rest) => PathAndQuery::try_from(format!("/{rest}")).ok(),
        None => None,
    };
    rest.map(Uri::from).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_app_sees_the_rest_of_the_target_as_it_was_sent() {
        for (target, bytes, seen) in [
            ("/t/app/a%2Fb//c?x=%20&y", 6, "/a%2Fb//c?x=%20&y"),
            ("/t/app", 6, "/"),
            ("/t/app?x=1", 6, "/?x=1"),
            ("/t/app//x", 6, "//x"),
            ("https://example.org/a?b", 0, "/a?b"),
            ("http://example.org/t/app/a", 6, "/a"),
        ] {
            let uri = without_prefix(&target.parse().unwrap(), bytes);
            assert_eq!(uri.to_string(), seen);
        }
    }
}
