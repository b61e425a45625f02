//! A call's whole life: wait for a slot, exchange, give the slot back, record, answer.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use drivers::Usage;
use http::request::Parts;
use http_body::Body;
use nix::errno::Errno;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Answer, Call, CallEnd, CallFailure, Nested, Passive, Placement, Report, StartKind,
    control::Controlled,
    exchange::Exchange,
    reply::{Caller, Withheld},
    request::RequestBody,
};
use crate::{
    Blame, BoxError, Busy, CallError, Function, Intent, Log,
    container::Hot,
    node::Slot,
    protocol::{ExchangeError, RequestHead},
    remove_hop_by_hop,
    scheduler::Finish,
    within,
};

/// How many hot containers a call may find dead before it fails. None of them has seen the call.
const MOST_DEAD_CONTAINERS: usize = 16;

struct Run<E> {
    id: Arc<str>,
    intent: Intent,
    head: Parts,
    end: E,
    control: Controlled,
    caller: Caller,
    arrived: Instant,
    report: Report,
}

pub async fn run<B, E>(function: Function, call: Call<B, E>, caller: oneshot::Sender<Answer>)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    E: CallEnd,
{
    let unrecorded = function.node().calls.token();
    let report = Report {
        outcome: Ok(()),
        status: None,
        declared_status: None,
        delivered: false,
        placement: None,
        waited: Duration::ZERO,
        ran: Duration::ZERO,
        usage: Usage::default(),
        log: Log::default(),
    };
    let (mut head, body) = call.request.into_parts();
    remove_hop_by_hop(&mut head.headers);
    let mut run = Run {
        id: call.id,
        intent: call.intent,
        head,
        control: Controlled(call.end.control()),
        end: call.end,
        caller: Caller::Waiting(caller),
        arrived: Instant::now(),
        report,
    };
    let outcome = run.place(&function, body).await;

    let Run {
        end,
        caller,
        mut report,
        arrived,
        ..
    } = run;
    if report.placement.is_none() {
        report.waited = arrived.elapsed();
    }
    report.outcome = outcome.as_ref().map(drop).map_err(CallError::clone);
    let delivered = report.delivered;
    let recorded = end.end(report).await.map_err(CallError::Unrecorded);
    drop((unrecorded, function));
    let failure = |error| CallFailure { error, delivered };
    caller.finish(recorded.and(outcome).map_err(failure)).await;
}

impl<E: CallEnd> Run<E> {
    async fn place<B>(&mut self, function: &Function, body: B) -> Result<Withheld, CallError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (mut slot, mut body) = if function.node().host.config.queue.non_blocking {
            // A refusal must come before the body is touched, if a balancer is to try elsewhere.
            let slot = self.acquire(function).await?;
            let read = read_body(function, body, &self.control);
            let read = within(function.spec().timeout, read);
            (
                Some(slot),
                Box::pin(read).await.map_err(|_| CallError::Timeout)??,
            )
        } else {
            (None, read_body(function, body, &self.control).await?)
        };
        let mut dead_containers = 0;
        loop {
            let mut slot = match slot.take() {
                Some(slot) => slot,
                None => self.acquire(function).await?,
            };
            let hot = slot.hot.clone().ok_or(CallError::Stopped)?;
            // It may have died while idle. One that has only just started would do the same again.
            let may_try_another = was_running(&slot) && dead_containers < MOST_DEAD_CONTAINERS;
            let attempt = match hot.wake().await {
                Ok(()) => self.deliver(function, &mut slot, &hot, body).await,
                Err(error) => {
                    tracing::warn!(%error, "removing a container that cannot take calls");
                    slot.finish = Finish::Spoiled;
                    if !may_try_another {
                        return Err(CallError::Unreachable(error.to_string()));
                    }
                    Err(ExchangeError::NotDelivered(error, body))
                }
            };
            let cause = match attempt {
                Ok(withheld) => return Ok(withheld),
                Err(
                    ExchangeError::Refused(error)
                    | ExchangeError::Clean(error)
                    | ExchangeError::Spoiling(error),
                ) => {
                    return Err(error);
                }
                Err(ExchangeError::NotDelivered(_, unsent)) if may_try_another => {
                    dead_containers += 1;
                    body = unsent;
                    continue;
                }
                Err(ExchangeError::NotDelivered(error, _)) => {
                    format!("cannot give it the call: {error}")
                }
                Err(ExchangeError::Broken(cause)) => cause,
            };
            return Err(Box::pin(hot.cause_of_death())
                .await
                .unwrap_or(CallError::Protocol(cause)));
        }
    }

    async fn acquire<'a>(&mut self, function: &'a Function) -> Result<Slot<'a>, CallError> {
        let nested = self.head.extensions.get::<Nested>().copied();
        let slot = async {
            match nested {
                None => Slot::acquire(function).await,
                Some(nested) => Box::pin(Slot::acquire_nested(function, nested)).await,
            }
        };
        let acquired = tokio::select! {
            biased;
            acquired = slot => acquired,
            () = self.caller.gone() => return Err(CallError::Abandoned),
            cancelled = self.control.cancelled() => return Err(cancelled),
        };
        acquired.map_err(|(error, log)| {
            self.report.log = log.into();
            error
        })
    }

    async fn deliver(
        &mut self,
        function: &Function,
        slot: &mut Slot<'_>,
        hot: &Hot,
        body: RequestBody,
    ) -> Result<Withheld, ExchangeError> {
        if self.control.is_cancelled() {
            return Err(ExchangeError::Clean(CallError::Cancelled));
        }
        self.report.waited = self.arrived.elapsed();
        let placement = self.report.placement.insert(Placement {
            at: SystemTime::now(),
            start: slot.grant.awaited,
            queued: self.report.waited.saturating_sub(slot.grant.startup),
            startup: slot.grant.startup,
        });
        self.end
            .placed(placement)
            .await
            .map_err(|cause| ExchangeError::Clean(CallError::Unrecorded(cause)))?;

        let limit = function.spec().timeout;
        let head = RequestHead {
            id: &self.id,
            intent: self.intent,
            parts: &self.head,
            deadline: SystemTime::now() + limit,
        };
        let upload = body.upload();
        slot.finish = Finish::Spoiled;
        let _noted = hot.note_call(&self.id, &self.head.headers);
        hot.output.begin_call(&self.id);
        self.control.show_log(&hot.output);
        let began = Instant::now();
        let mut exchange = Exchange::new(function, &mut self.caller);
        let is_stream = AtomicBool::new(false);
        let outcome = {
            let mut running = pin!(exchange.run(hot, &head, body, &is_stream));
            let mut running = poll_fn(|context| match running.as_mut().poll(context) {
                Poll::Pending => (self.control.poll_cancelled(context))
                    .map(|cancelled| Err(ExchangeError::Spoiling(cancelled))),
                ended => ended,
            });
            match within(limit, &mut running).await {
                Err(_) if is_stream.load(Relaxed) => Ok(running.await),
                outcome => outcome,
            }
        };
        let is_stream = is_stream.into_inner();
        self.report.status = exchange.status;
        self.report.declared_status = exchange.declared_status;
        self.report.ran = began.elapsed();
        let mut outcome = outcome.unwrap_or(Err(ExchangeError::Spoiling(CallError::Timeout)));
        self.report.delivered = !matches!(
            outcome,
            Err(ExchangeError::NotDelivered(..) | ExchangeError::Refused(_))
        );
        if let Err(ExchangeError::NotDelivered(error, _)) = &outcome
            && is_exhaustion(error)
        {
            outcome = Err(ExchangeError::Clean(CallError::Unreachable(
                error.to_string(),
            )));
        }
        if let Some(error) = upload.and_then(|upload| upload.failure())
            && !matches!(outcome, Err(ExchangeError::Refused(_)))
        {
            outcome = Err(ExchangeError::Spoiling(error));
        }
        self.report.usage = hot.take_usage();
        match outcome {
            Err(ExchangeError::NotDelivered(..)) if was_running(slot) => {}
            Err(ExchangeError::Broken(_) | ExchangeError::NotDelivered(..)) => {
                hot.await_last_output().await
            }
            _ => {}
        }
        slot.finish = self.finish_after(&outcome, function, is_stream);
        if matches!(outcome, Ok(_) | Err(ExchangeError::Clean(_))) {
            slot.work_left = (hot.endpoint.work_left()).map(|work| (function.clone(), work));
        }
        self.report.log = hot.output.end_call(&self.id);
        match outcome {
            // That is how a stream with no end of its own is meant to end.
            Err(ExchangeError::Spoiling(CallError::Abandoned)) if is_stream => {
                Ok(Withheld::Tail(Bytes::new()))
            }
            outcome => outcome,
        }
    }

    fn finish_after(
        &self,
        outcome: &Result<Withheld, ExchangeError>,
        function: &Function,
        is_stream: bool,
    ) -> Finish {
        let fit = match outcome {
            Ok(_) | Err(ExchangeError::Clean(_)) if is_stream => Finish::Unused,
            Ok(_) | Err(ExchangeError::Clean(_)) => Finish::Answered {
                run: self.report.ran,
                cpu: self.report.usage.cpu_time,
            },
            Err(ExchangeError::Refused(_)) => Finish::Unused,
            Err(ExchangeError::NotDelivered(..)) => return Finish::Spoiled,
            Err(_) if function.spec().protocol.outlasts_failed_calls() => Finish::Unused,
            Err(ExchangeError::Spoiling(CallError::Cancelled)) => return Finish::Spoiled,
            Err(ExchangeError::Spoiling(error)) if error.blame() == Blame::Caller => {
                return Finish::Abandoned;
            }
            Err(_) => return Finish::Spoiled,
        };
        match self.head.extensions.get::<Passive>() {
            Some(Passive) => Finish::Passive,
            None => fit,
        }
    }
}

fn was_running(slot: &Slot) -> bool {
    matches!(slot.grant.start, StartKind::Hot | StartKind::Wake)
}

/// The node is out of descriptors or memory, which says nothing of the container.
fn is_exhaustion(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(
        errno,
        Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS)
    )
}

async fn read_body<B>(
    function: &Function,
    body: B,
    control: &Controlled,
) -> Result<RequestBody, CallError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    tokio::select! {
        biased;
        body = RequestBody::read(body) => body,
        () = function.node().stopping.cancelled() => Err(CallError::Busy(Busy::Draining)),
        cancelled = control.cancelled() => Err(cancelled),
    }
}
