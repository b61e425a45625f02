//! A call's whole life: wait for a slot, converse, give the slot back, record, answer.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use drivers::Usage;
use http::HeaderMap;
use http_body::Body;
use tokio::{sync::oneshot, time::timeout};

use super::{
    Answer, Call, CallEnd, Placement, Report, StartKind,
    exchange::{Failure, exchange},
    reply::{Caller, Withheld},
    request::{self, RequestBody},
};
use crate::{BoxError, Busy, CallError, Function, container::Hot, node::Slot, scheduler::Finish};

/// How many hot containers a call may find dead before it fails. None of them has seen the call.
const MOST_DEAD_CONTAINERS: usize = 16;

struct Run<E> {
    id: Arc<str>,
    end: E,
    caller: Caller,
    arrived: Instant,
    report: Report,
}

pub async fn run<B, E>(function: Function, call: Call<B, E>, caller: oneshot::Sender<Answer>)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: CallEnd,
{
    let unrecorded = function.node().calls.token();
    let report = Report {
        outcome: Ok(()),
        placement: None,
        waited: Duration::ZERO,
        ran: Duration::ZERO,
        usage: Usage::default(),
        log: Vec::new(),
        alone: false,
    };
    let mut run = Run {
        id: call.id,
        end: call.end,
        caller: Caller::Waiting(caller),
        arrived: Instant::now(),
        report,
    };
    let outcome = run.place(&function, call.headers, call.body).await;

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
    report.alone = function.node().calls.len() == 1;
    let recorded = end.end(report).await.map_err(CallError::Unrecorded);
    drop((unrecorded, function));
    caller.finish(recorded.and(outcome)).await;
}

impl<E: CallEnd> Run<E> {
    async fn place<B>(
        &mut self,
        function: &Function,
        headers: HeaderMap,
        body: B,
    ) -> Result<Withheld, CallError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut slot, body) = if function.node().host.config.queue.non_blocking {
            // A refusal must come before the body is touched, if a balancer is to try elsewhere.
            let slot = self.acquire(function).await?;
            let read = timeout(function.spec().timeout, read_body(function, body));
            (
                Some(slot),
                Box::pin(read).await.map_err(|_| CallError::Timeout)??,
            )
        } else {
            (None, read_body(function, body).await?)
        };
        let mut request = (headers, body);
        let mut dead_containers = 0;
        loop {
            let mut slot = match slot.take() {
                Some(slot) => slot,
                None => self.acquire(function).await?,
            };
            let hot = slot.hot.clone().ok_or(CallError::Stopped)?;
            let cause = match self.converse(function, &mut slot, &hot, request).await {
                Ok(withheld) => return Ok(withheld),
                Err(Failure::Clean(error) | Failure::Spoiling(error)) => return Err(error),
                // It died while idle. One that has only just started would do the same again.
                Err(Failure::NotConnected(_, unsent))
                    if slot.grant.start == StartKind::Hot
                        && dead_containers < MOST_DEAD_CONTAINERS =>
                {
                    dead_containers += 1;
                    request = *unsent;
                    continue;
                }
                Err(Failure::NotConnected(error, _)) => {
                    format!("cannot connect to its socket: {error}")
                }
                Err(Failure::Broken(cause)) => cause,
            };
            return Err(Box::pin(hot.cause_of_death())
                .await
                .unwrap_or(CallError::Protocol(cause)));
        }
    }

    async fn acquire<'a>(&mut self, function: &'a Function) -> Result<Slot<'a>, CallError> {
        let slot = async {
            function
                .await_package()
                .await
                .map_err(|error| (error, Vec::new()))?;
            Slot::acquire(function).await
        };
        let acquired = tokio::select! {
            biased;
            acquired = slot => acquired,
            () = self.caller.gone() => return Err(CallError::Abandoned),
        };
        acquired.map_err(|(error, log)| {
            self.report.log = log;
            error
        })
    }

    async fn converse(
        &mut self,
        function: &Function,
        slot: &mut Slot<'_>,
        hot: &Hot,
        (mut headers, body): (HeaderMap, RequestBody),
    ) -> Result<Withheld, Failure> {
        self.report.waited = self.arrived.elapsed();
        let placement = self.report.placement.insert(Placement {
            at: SystemTime::now(),
            start: slot.grant.start,
            queued: self.report.waited.saturating_sub(slot.grant.startup),
            startup: slot.grant.startup,
        });
        let thawed = hot.freezer.settle().await;
        if let Err(error) = thawed {
            tracing::warn!(%error, "removing a container that cannot be thawed");
            slot.finish = Finish::Spoiled;
            return Err(Failure::NotConnected(error, Box::new((headers, body))));
        }
        self.end
            .placed(placement)
            .await
            .map_err(|cause| Failure::Clean(CallError::Unrecorded(cause)))?;

        let (limit, node) = (function.spec().timeout, function.node());
        request::stamp(&mut headers, &body, &self.id, limit);
        let body_failure = match &body {
            RequestBody::Stream(_, failure) => Some(failure.clone()),
            RequestBody::Whole(_) => None,
        };
        slot.finish = Finish::Spoiled;
        hot.output.begin_call(&self.id);
        let began = Instant::now();
        let outcome = timeout(limit, exchange(hot, headers, body, &mut self.caller, node)).await;
        self.report.ran = began.elapsed();
        let mut outcome = outcome.unwrap_or(Err(Failure::Spoiling(CallError::Timeout)));
        if let Some(error) = body_failure.and_then(|failure| failure.get()) {
            outcome = Err(Failure::Spoiling(error));
        }
        self.report.usage = hot.take_usage();
        match outcome {
            Ok(_) | Err(Failure::Clean(_)) => {
                slot.finish = Finish::Answered {
                    run: self.report.ran,
                    cpu: self.report.usage.cpu_time,
                };
            }
            Err(Failure::NotConnected(..)) if slot.grant.start == StartKind::Hot => {}
            Err(Failure::Broken(_) | Failure::NotConnected(..)) => hot.await_last_output().await,
            Err(_) => {}
        }
        self.report.log = hot.output.end_call(&self.id);
        outcome
    }
}

async fn read_body<B>(function: &Function, body: B) -> Result<RequestBody, CallError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    tokio::select! {
        biased;
        body = RequestBody::read(body) => body,
        () = function.node().stopping.cancelled() => Err(CallError::Busy(Busy::Draining)),
    }
}
