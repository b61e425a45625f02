//! Requests that are sent by awaiting them, and replies that have been read whole.

use std::{convert::Infallible, fmt::Display};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use http::HeaderMap;
use serde_json::Value;
use tokio::{sync::oneshot, task::JoinHandle};

use super::within;

/// A client that uses no proxy, follows no redirect, and trusts only the given PEM certificate.
pub fn client(trusted: Option<&str>) -> reqwest::Client {
    // It fails only when a provider is installed already.
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let trusted = trusted.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only(trusted)
        .build()
        .unwrap()
}

#[must_use = "a request is sent by awaiting it"]
pub struct Request(pub reqwest::RequestBuilder);

impl Request {
    /// Adds a header, keeping any of the same name.
    pub fn header(self, name: &str, value: impl Display) -> Self {
        Self(self.0.header(name, value.to_string()))
    }

    /// Asks the test function for a behaviour: `.test("Sleep", 100)`.
    pub fn test(self, behaviour: &str, value: impl Display) -> Self {
        self.header(&format!("Test-{behaviour}"), value)
    }

    pub fn body(self, body: impl Into<reqwest::Body>) -> Self {
        Self(self.0.body(body))
    }

    pub fn json(self, body: &Value) -> Self {
        Self(self.0.json(body))
    }

    /// Returns at the reply's head, and leaves its body to be read piece by piece.
    pub async fn stream(self) -> reqwest::Response {
        within("a reply's head", self.0.send()).await.unwrap()
    }

    /// For requests whose connection may break.
    pub async fn try_send(self) -> reqwest::Result<Reply> {
        within("a reply", async {
            let response = self.0.send().await?;
            Ok(Reply {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                body: response.bytes().await?,
            })
        })
        .await
    }

    /// Sends in the background. Aborting the task disconnects the client.
    pub fn spawn(self) -> JoinHandle<Reply> {
        tokio::spawn(self.into_future())
    }

    /// Starts a call to the test function that lasts until it is released, by withholding the
    /// end of its body. The reply is the function's report.
    pub fn hold(self) -> HeldCall {
        let (release, released) = oneshot::channel::<()>();
        let end = stream::once(released).map(|_| "released");
        let body = stream::iter(["held"]).chain(end).map(Ok::<_, Infallible>);
        let request = self.test("Report", 1);
        let reply = request.body(reqwest::Body::wrap_stream(body)).spawn();
        HeldCall { release, reply }
    }
}

impl IntoFuture for Request {
    type Output = Reply;
    type IntoFuture = BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.try_send().await.unwrap() })
    }
}

pub struct HeldCall {
    release: oneshot::Sender<()>,
    reply: JoinHandle<Reply>,
}

impl HeldCall {
    pub async fn release(self) -> Reply {
        drop(self.release);
        self.reply.await.unwrap()
    }

    /// Waits for a reply that comes although the call is still held.
    pub async fn interrupted(self) -> Reply {
        self.reply.await.unwrap()
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    /// Asserts the status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "the body is: {:.2000}", self.text());
        self
    }

    /// Asserts the status, and that the error's message contains `part`.
    #[track_caller]
    pub fn expect_error(self, status: u16, part: &str) -> Self {
        let reply = self.expect(status);
        super::assert_contains(reply.message(), part);
        reply
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}): {self:?}"),
        }
    }

    /// The `message` of an error.
    #[track_caller]
    pub fn message(&self) -> String {
        match self.json()["message"].as_str() {
            Some(message) => message.to_owned(),
            None => panic!("no message in {self:?}"),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Every value of a repeated header.
    pub fn header_values(&self, name: &str) -> Vec<&str> {
        let values = self.headers.get_all(name).iter();
        values.map(|value| value.to_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn call_id(&self) -> &str {
        match self.header("fn-call-id") {
            Some(id) => id,
            None => panic!("no Fn-Call-Id in {self:?}"),
        }
    }
}
