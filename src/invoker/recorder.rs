//! Turns what the agent reports of a call into its record.

use std::time::Duration;

use agent::{CallEnd, CallError, Detail, Intent, Log, Placement, Report, SharedControl};
use http::{HeaderValue, Request};

use super::{
    Invocation, Invoker, OnPlaced,
    headers::{CALLER_CALL_ID, CALLER_FN_ID},
    running::Listing,
};
use crate::{
    model::{Call, CallKind, CallStatus, StartKind, Time},
    store::{Store, StoreError},
    telemetry::CallWatch,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_METHOD_BYTES: usize = 32;
const MAX_PATH_BYTES: usize = 1024;

pub struct Recorder {
    store: Store,
    listing: Listing,
    watch: CallWatch,
    deferrable: bool,
    on_placed: Option<OnPlaced>,
}

impl Recorder {
    /// Fails if the call could not be recorded, and so should not run.
    pub fn new<B>(invoker: &Invoker, invocation: &mut Invocation<B>) -> Result<Self, StoreError> {
        let store = &invoker.store;
        store.journal().can_record()?;
        let target = &invocation.target;
        let (method, path) = method_and_path(&invocation.request, &invocation.intent);
        let headers = invocation.request.headers();
        let id = |header: Option<&HeaderValue>| header?.to_str().ok()?.parse().ok();
        let caller_fn_id = id(headers.get(CALLER_FN_ID));
        let call = Call {
            caller_fn_id,
            caller_call_id: caller_fn_id.and_then(|_| id(headers.get(CALLER_CALL_ID))),
            trigger_id: invocation.trigger_id,
            method: Some(method),
            path: Some(path),
            ..Call::new(
                invocation.id,
                target.app_id,
                target.fn_id,
                target.revision,
                invocation.kind,
            )
        };
        let watch = CallWatch::begin(&invocation.target, invocation.request.headers_mut());
        Ok(Self {
            store: store.clone(),
            listing: invoker.running.enter(call),
            watch,
            deferrable: invocation.deferrable,
            on_placed: invocation.on_placed.take(),
        })
    }

    /// Returns the record if the call is detached, and so must be stored as running.
    fn note_placement(&self, placement: &Placement) -> Option<Call> {
        let mut call = self.listing.record();
        call.started_at = Some(placement.at.into());
        call.queue_us = micros(placement.queued);
        call.startup_us = micros(placement.startup);
        call.start = Some(match placement.start {
            agent::StartKind::Hot => StartKind::Hot,
            agent::StartKind::Standby => StartKind::Standby,
            agent::StartKind::Cold => StartKind::Cold,
            agent::StartKind::Wake => StartKind::Wake,
            agent::StartKind::Worker => StartKind::Worker,
        });
        (call.kind == CallKind::Detached).then(|| call.clone())
    }
}

impl CallEnd for Recorder {
    fn control(&self) -> Option<SharedControl> {
        Some(self.listing.control())
    }

    async fn placed(&mut self, placement: &Placement) -> Result<(), String> {
        if let Some(detached) = self.note_placement(placement) {
            let record = self.store.journal().record(detached, Log::default());
            record.await.map_err(|error| error.to_string())?;
        }
        if let Some(on_placed) = &mut self.on_placed {
            on_placed(placement);
        }
        Ok(())
    }

    async fn end(self, report: Report) -> Result<(), String> {
        if self.deferrable && report.is_refusal() {
            return Ok(());
        }
        let mut call = self.listing.take_record();
        call.completed_at = Some(Time::now());
        call.run_us = micros(report.ran);
        call.peak_memory_bytes = report.usage.peak_memory_bytes;
        call.cpu_us = report.usage.cpu_time.map(micros);
        match &report.outcome {
            _ if call.start.is_some() => {}
            Err(CallError::Start(_)) => call.startup_us = micros(report.waited),
            _ => call.queue_us = micros(report.waited),
        }
        let declared = report.declared_status;
        call.http_status = declared.or(report.status).map(|status| status.as_u16());
        (call.status, call.error) = match &report.outcome {
            Ok(()) => match report
                .status
                .and_then(|it| call.kind.failure_in(it, declared))
            {
                None => (CallStatus::Success, None),
                cause => (CallStatus::Error, cause),
            },
            Err(CallError::Timeout) => (CallStatus::Timeout, None),
            Err(CallError::Cancelled) => (CallStatus::Cancelled, None),
            Err(error) => match error.detail().filter(|it| !it.line.is_empty()) {
                Some(Detail { line: detail, .. }) => {
                    (CallStatus::Error, Some(format!("{error}: {detail}")))
                }
                None => (CallStatus::Error, Some(error.to_string())),
            },
        };
        self.watch.end(&call, &report);
        let id = call.id;
        let on_record_as_running = call.kind == CallKind::Detached && call.start.is_some();
        let copy = on_record_as_running.then(|| (call.clone(), report.log.clone()));
        let Err(error) = self.store.journal().record(call, report.log).await else {
            return Ok(());
        };
        tracing::error!(call = %id, %error, "cannot write a call's record");
        if let Some((call, log)) = copy {
            tokio::spawn(record_when_possible(self.store, call, log));
        }
        Err(error.to_string())
    }
}

/// A detached call's record is the only word of its end. Few wait here, since no call is let in
/// while the store fails.
async fn record_when_possible(store: Store, call: Call, log: Log) {
    loop {
        tokio::time::sleep(RETRY_PAUSE).await;
        if let Ok(()) | Err(StoreError::Closed) =
            store.journal().record(call.clone(), log.clone()).await
        {
            return;
        }
    }
}

/// The query is left out, since it often holds secrets.
fn method_and_path<B>(request: &Request<B>, intent: &Intent) -> (String, String) {
    let (method, path) = match intent {
        Intent::Invoke => ("POST", None),
        Intent::Http(origin) => {
            let path = request.uri().path().get(origin.prefix_bytes..);
            (request.method().as_str(), path)
        }
    };
    let path = path.filter(|path| !path.is_empty()).unwrap_or("/");
    let cut = |text: &str, max: usize| text[..text.floor_char_boundary(max)].to_owned();
    (cut(method, MAX_METHOD_BYTES), cut(path, MAX_PATH_BYTES))
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}
