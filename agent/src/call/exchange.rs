//! The conversation with a container: one request out, one reply in, within the limits.

use std::{error::Error, io, time::Duration};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, SendError, header_bytes},
    reply::{Caller, Withheld},
    request::{self, RequestBody},
};
use crate::{CallError, container::Hot, node::Node};

/// A reply that ends within this size and time is sent whole: in one write, with its length, or as
/// a proper error if it fails. Anything else is streamed.
const WHOLE_REPLY_BYTES: usize = 64 << 10;
const WHOLE_REPLY_WAIT: Duration = Duration::from_millis(2);
/// How long a call whose caller has gone may still take to end by itself. Most do, which saves
/// replacing their containers when many clients hang up at once.
const ABANDONED_GRACE: Duration = Duration::from_millis(250);

pub enum Failure {
    /// The function said no, properly, and can take another call.
    Clean(CallError),
    /// The container's state is unknown.
    Spoiling(CallError),
    /// The connection broke, perhaps because the container died.
    Broken(String),
    NotConnected(io::Error, Box<(HeaderMap, RequestBody)>),
}

pub async fn exchange(
    hot: &Hot,
    headers: HeaderMap,
    body: RequestBody,
    caller: &mut Caller,
    node: &Node,
) -> Result<Withheld, Failure> {
    let config = &node.host.config;
    let mut patience = Patience(None);
    let sent = patience
        .wait(caller, hot.connections.send(headers, body))
        .await?;
    let (connection, response) = sent.map_err(|error| match error {
        SendError::NotConnected(error, request) => Failure::NotConnected(error, request),
        SendError::Http(error) => error.into(),
    })?;
    let (mut head, body) = response.into_parts();
    if header_bytes(&head.headers) > config.max_reply_header_bytes {
        return Err(Failure::Spoiling(CallError::ReplyHeadersTooLarge));
    }
    let length = body.size_hint().exact();
    let allowance = config.max_reply_bytes.unwrap_or(u64::MAX);
    let mut reply = Reading {
        connection,
        body,
        allowance,
        patience,
    };
    let refusal = match head.status {
        StatusCode::OK if length > Some(allowance) => {
            return Err(Failure::Spoiling(CallError::ReplyTooLarge));
        }
        StatusCode::OK => None,
        StatusCode::BAD_GATEWAY => Some(CallError::FunctionFailed),
        StatusCode::GATEWAY_TIMEOUT => Some(CallError::Timeout),
        other => return Err(Failure::Spoiling(CallError::InvalidStatus(other.as_u16()))),
    };
    let outcome = if let Some(error) = refusal {
        while reply.next(caller).await?.is_some() {}
        Err(Failure::Clean(error))
    } else {
        request::remove_framing(&mut head.headers);
        Ok(reply
            .relay(head.headers, length, caller, &node.stopping)
            .await?)
    };
    hot.connections.keep(reply.connection);
    outcome
}

struct Reading {
    connection: Connection,
    body: Incoming,
    /// Bytes that the reply may still have.
    allowance: u64,
    patience: Patience,
}

impl Reading {
    /// Passes the reply on, all but the part that would tell the caller that it is complete.
    async fn relay(
        &mut self,
        headers: HeaderMap,
        length: Option<u64>,
        caller: &mut Caller,
        stopping: &CancellationToken,
    ) -> Result<Withheld, Failure> {
        let mut first = Bytes::new();
        let stream_from = Instant::now() + WHOLE_REPLY_WAIT;
        while first.len() < WHOLE_REPLY_BYTES || self.body.is_end_stream() {
            match timeout_at(stream_from, self.next(caller)).await {
                Ok(chunk) => match chunk? {
                    Some(chunk) => first = append(first, chunk),
                    None => return Ok(Withheld::Whole(headers, first)),
                },
                Err(_) => break,
            }
        }
        caller.begin_stream(headers, first, length);
        while let Some(chunk) = self.next(caller).await? {
            if self.body.is_end_stream() {
                return Ok(Withheld::Tail(chunk));
            }
            let sent = stopping.run_until_cancelled(caller.send(chunk)).await;
            sent.ok_or(Failure::Spoiling(CallError::Stopped))?;
        }
        Ok(Withheld::Tail(Bytes::new()))
    }

    /// The body's next bytes. Cancel-safe.
    async fn next(&mut self, caller: &mut Caller) -> Result<Option<Bytes>, Failure> {
        while !self.body.is_end_stream() {
            let frame = self
                .patience
                .wait(caller, self.connection.drive(self.body.frame()))
                .await?;
            let Some(frame) = frame.transpose()? else {
                break;
            };
            if let Ok(bytes) = frame.into_data() {
                let left = self.allowance.checked_sub(bytes.len() as u64);
                self.allowance = left.ok_or(Failure::Spoiling(CallError::ReplyTooLarge))?;
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }
}

fn append(first: Bytes, second: Bytes) -> Bytes {
    if first.is_empty() {
        return second;
    }
    let mut joined = BytesMut::from(first);
    joined.extend_from_slice(&second);
    joined.freeze()
}

/// When to give up on the call, once its caller has been seen to have gone.
struct Patience(Option<Instant>);

impl Patience {
    async fn wait<T>(
        &mut self,
        caller: &mut Caller,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let runs_out = async {
            caller.gone().await;
            let give_up_at = *self
                .0
                .get_or_insert_with(|| Instant::now() + ABANDONED_GRACE);
            if let Some(left) = give_up_at.checked_duration_since(Instant::now()) {
                Box::pin(sleep(left)).await;
            }
        };
        tokio::select! {
            biased;
            () = runs_out => Err(Failure::Spoiling(CallError::Abandoned)),
            done = work => Ok(done),
        }
    }
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let cause = error
            .source()
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        if error.is_parse_too_large() {
            Self::Spoiling(CallError::ReplyHeadersTooLarge)
        } else if error.is_parse() {
            Self::Spoiling(CallError::Protocol(format!(
                "the reply is not valid HTTP: {error}"
            )))
        } else {
            Self::Broken(format!("{error}{cause}"))
        }
    }
}
