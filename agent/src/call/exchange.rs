//! One request out and one reply in, within the limits, whatever the protocol.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response, StatusCode, header::CONTENT_TYPE};
use http_body::Body;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    reply::{Caller, Withheld},
    request::RequestBody,
    tunnel,
    upload::Upload,
};
use crate::{
    CallError, DeclaredStatus, Function,
    container::Hot,
    node::Node,
    protocol::{ExchangeError, RequestHead},
    within,
};

/// A reply that ends within this size and time is sent whole: in one write, with its length, or as
/// a proper error if it fails. Anything else is streamed.
const WHOLE_REPLY_BYTES: usize = 64 << 10;
const WHOLE_REPLY_WAIT: Duration = Duration::from_millis(2);
/// How long a call whose caller has gone may still take to end by itself. Most do, which saves
/// replacing their containers when many clients hang up at once.
const ABANDONED_GRACE: Duration = Duration::from_millis(250);

type ProtocolBody = UnsyncBoxBody<Bytes, ExchangeError>;

pub struct Exchange<'a> {
    node: &'a Node,
    function: &'a Function,
    caller: &'a mut Caller,
    /// These two are for the call's report.
    pub status: Option<StatusCode>,
    pub declared_status: Option<StatusCode>,
    /// Bytes that the reply may still have.
    allowance: u64,
    /// Set once the caller has been seen to have gone.
    give_up_at: Option<Instant>,
}

impl<'a> Exchange<'a> {
    pub fn new(function: &'a Function, caller: &'a mut Caller) -> Self {
        let node = function.node();
        Self {
            node,
            function,
            caller,
            status: None,
            declared_status: None,
            allowance: node.host.config.max_reply_bytes.unwrap_or(u64::MAX),
            give_up_at: None,
        }
    }

    /// Passes the reply on, all but the part that would tell the caller that it is complete.
    /// `is_stream` is set if the reply takes over the keeping of time from whoever runs this.
    pub async fn run(
        &mut self,
        hot: &Hot,
        request: &RequestHead<'_>,
        body: RequestBody,
        is_stream: &AtomicBool,
    ) -> Result<Withheld, ExchangeError> {
        let (upload, sent) = (body.upload(), hot.endpoint.send(request, body));
        let mut reply = self.unless_abandoned(sent).await??;
        let (status, headers) = match reply.head {
            Ok(head) => head,
            Err(error) => {
                while self.next(&mut reply.body).await?.is_some() {}
                return Err(ExchangeError::Clean(error));
            }
        };
        self.status = Some(status);
        let spec = self.function.spec();
        let stream_limit = match reply.tunnel {
            Some(_) => Some(spec.stream_timeout.unwrap_or(spec.timeout)),
            None => spec.stream_timeout.filter(|_| is_event_stream(&headers)),
        };
        let mut head = Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (status, headers);
        if let Some(declared) = reply.declared_status {
            self.declared_status = Some(declared);
            head.extensions_mut().insert(DeclaredStatus(declared));
        }
        let Some(limit) = stream_limit else {
            return self.relay(head, reply.body, upload).await;
        };
        is_stream.store(true, Relaxed);
        hot.output.note_stream(request.id);
        let stream = async {
            let Some(function) = reply.tunnel else {
                return self.relay(head, reply.body, upload).await;
            };
            self.caller.begin_tunnel(head);
            if let Caller::Upgraded(caller) = self.caller {
                tunnel::relay(caller, function).await;
            }
            Ok(Withheld::Tail(Bytes::new()))
        };
        // Boxed, so that other calls do not carry room for it.
        match Box::pin(
            hot.ending_streams
                .run_until_cancelled(within(limit, stream)),
        )
        .await
        {
            Some(Ok(ended)) => ended,
            Some(Err(_)) => Err(ExchangeError::Spoiling(CallError::Timeout)),
            None => Err(ExchangeError::Spoiling(CallError::StreamClosed)),
        }
    }

    async fn relay(
        &mut self,
        head: Response<()>,
        mut body: ProtocolBody,
        upload: Option<Upload>,
    ) -> Result<Withheld, ExchangeError> {
        let length = body.size_hint().exact();
        if length > Some(self.allowance) {
            return Err(ExchangeError::Spoiling(CallError::ReplyTooLarge));
        }
        let mut first = Bytes::new();
        let stream_from = Instant::now() + WHOLE_REPLY_WAIT;
        while first.len() < WHOLE_REPLY_BYTES || body.is_end_stream() {
            match timeout_at(stream_from, self.next(&mut body)).await {
                Ok(chunk) => match chunk? {
                    Some(chunk) => first = append(first, chunk),
                    None => return Ok(Withheld::Whole(head, first)),
                },
                Err(_) => break,
            }
        }
        self.caller.begin_stream(head, first, length);
        while let Some(chunk) = self.next(&mut body).await? {
            if body.is_end_stream() {
                return Ok(Withheld::Tail(chunk));
            }
            let (sending, host) = (self.caller.send(chunk), &self.node.host);
            let sent = self.node.stopping.run_until_cancelled(async {
                match upload.as_ref().filter(|upload| !upload.is_over()) {
                    Some(upload) => {
                        Box::pin(upload.read_ahead_until(sending, host.root.path())).await;
                    }
                    None => sending.await,
                }
            });
            let stopped = ExchangeError::Spoiling(CallError::Stopped);
            sent.await.ok_or(stopped)?;
        }
        Ok(Withheld::Tail(Bytes::new()))
    }

    /// The body's next bytes. Cancel-safe.
    async fn next(&mut self, body: &mut ProtocolBody) -> Result<Option<Bytes>, ExchangeError> {
        while !body.is_end_stream() {
            let Some(frame) = self.unless_abandoned(body.frame()).await?.transpose()? else {
                break;
            };
            if let Ok(bytes) = frame.into_data() {
                let left = self.allowance.checked_sub(bytes.len() as u64);
                self.allowance = left.ok_or(ExchangeError::Spoiling(CallError::ReplyTooLarge))?;
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    async fn unless_abandoned<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, ExchangeError> {
        let abandoned = async {
            self.caller.gone().await;
            let now = Instant::now();
            let give_up_at = *self.give_up_at.get_or_insert(now + ABANDONED_GRACE);
            if let Some(left) = give_up_at.checked_duration_since(now) {
                Box::pin(sleep(left)).await;
            }
        };
        tokio::select! {
            biased;
            () = abandoned => Err(ExchangeError::Spoiling(CallError::Abandoned)),
            done = work => Ok(done),
        }
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let given = headers.get(CONTENT_TYPE);
    let start = given.and_then(|given| given.as_bytes().get(..TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
}

pub fn append(first: Bytes, second: Bytes) -> Bytes {
    if first.is_empty() {
        return second;
    }
    let mut joined = BytesMut::from(first);
    joined.extend_from_slice(&second);
    joined.freeze()
}
