//! WebSockets: the request that asks for one, and the reply that hands it to the connection.

use std::sync::Arc;

use agent::{
    Upgrade,
    budget::{BUDGET, Charge},
};
use axum::{body::Body, response::Response};
use http::{HeaderName, HeaderValue, Method, Version, header, request::Parts};
use http_body::Body as _;
use parking_lot::Mutex;
use tokio::io::DuplexStream;

use crate::error::Error;

const WEBSOCKET: &str = "websocket";
/// The buffers of both directions, in the connection's task and in the agent.
const TUNNEL_BYTES: usize = 96 << 10;

/// The function's end of a connection that has switched protocols.
pub struct Tunnel {
    pub stream: DuplexStream,
    _reply: Box<dyn Send>,
    _charge: Charge,
}

/// A tunnel as a response's extension, which must be `Clone`.
#[derive(Clone)]
struct Handover(Arc<Mutex<Option<Tunnel>>>);

impl Tunnel {
    pub fn take_from(response: &mut Response) -> Option<Self> {
        let Handover(tunnel) = response.extensions_mut().remove()?;
        tunnel.lock().take()
    }
}

/// Marks a request that asks for a WebSocket, and charges for its tunnel now, while a refusal still
/// means that nothing ran.
///
/// No other upgrade is passed on. With `h2c`, a client would send requests that nothing screens.
pub fn accept(head: &mut Parts, body: &Body) -> Result<Option<Charge>, Error> {
    if !asks_for_websocket(head) || !body.is_end_stream() {
        return Ok(None);
    }
    let charge = BUDGET.charge(TUNNEL_BYTES)?;
    let upgrade = Upgrade(HeaderValue::from_static(WEBSOCKET));
    head.extensions.insert(upgrade);
    Ok(Some(charge))
}

fn asks_for_websocket(head: &Parts) -> bool {
    let lists = |name: HeaderName, word: &str| {
        let values = head.headers.get_all(name).into_iter();
        let mut words = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        words.any(|it| it.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
    };
    head.method == Method::GET
        && head.version == Version::HTTP_11
        && lists(header::UPGRADE, WEBSOCKET)
        && lists(header::CONNECTION, "upgrade")
}

pub fn respond(
    reply: Response<impl Send + 'static>,
    stream: DuplexStream,
    charge: Charge,
) -> Response {
    let (mut head, body) = reply.into_parts();
    let tunnel = Tunnel {
        stream,
        _reply: Box::new(body),
        _charge: charge,
    };
    let handover = Handover(Arc::new(Mutex::new(Some(tunnel))));
    head.extensions.insert(handover);
    Response::from_parts(head, Body::empty())
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    #[test]
    fn only_a_websocket_over_http_1_1_is_an_upgrade() {
        let (old, new) = (Version::HTTP_10, Version::HTTP_11);
        for (method, version, connection, upgrade, expected) in [
            ("GET", new, "keep-alive, Upgrade", "WebSocket", true),
            ("GET", new, "upgrade", "h2c, websocket", true),
            ("GET", new, "Upgrade, HTTP2-Settings", "h2c", false),
            ("GET", new, "keep-alive", "websocket", false),
            ("GET", old, "upgrade", "websocket", false),
            ("POST", new, "upgrade", "websocket", false),
        ] {
            let request = Request::builder().method(method).version(version);
            let request = request.header("connection", connection);
            let request = request.header("upgrade", upgrade).body(()).unwrap();
            let mut head = request.into_parts().0;
            accept(&mut head, &Body::empty()).unwrap();
            let passed = head.extensions.get::<Upgrade>().map(|it| it.0.as_bytes());
            assert_eq!(passed, expected.then_some(&b"websocket"[..]), "{head:?}");
        }
    }
}
