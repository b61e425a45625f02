//! Turns what the agent reports of a call into its record.

use std::time::Duration;

use agent::{CallEnd, CallError, Placement, Report};
use tokio::sync::oneshot;

use super::Invocation;
use crate::{
    model::{Call, CallKind, CallStatus, StartKind, Time},
    store::{Store, StoreError},
    telemetry::CallWatch,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Recorder {
    store: Store,
    call: Call,
    watch: CallWatch,
    /// Someone who waits to hear that the call is running, and on record as such.
    on_running: Option<oneshot::Sender<()>>,
}

impl Recorder {
    pub fn new<B>(
        store: Store,
        invocation: &mut Invocation<B>,
        kind: CallKind,
        on_running: Option<oneshot::Sender<()>>,
    ) -> Self {
        let target = &invocation.target;
        let call = Call {
            trigger_id: invocation.trigger_id,
            ..Call::new(
                invocation.id,
                target.app_id,
                target.fn_id,
                target.revision,
                kind,
            )
        };
        let watch = CallWatch::begin(&invocation.target, &mut invocation.headers);
        Self {
            store,
            call,
            watch,
            on_running,
        }
    }

    pub fn was_placed(&self) -> bool {
        self.call.start.is_some()
    }
}

impl CallEnd for Recorder {
    async fn placed(&mut self, placement: &Placement) -> Result<(), String> {
        self.call.started_at = Some(placement.at.into());
        self.call.queue_us = micros(placement.queued);
        self.call.startup_us = micros(placement.startup);
        self.call.start = Some(match placement.start {
            agent::StartKind::Hot => StartKind::Hot,
            agent::StartKind::Standby => StartKind::Standby,
            agent::StartKind::Cold => StartKind::Cold,
        });
        if let Some(on_running) = self.on_running.take() {
            let record = Box::pin(self.store.record_call(self.call.clone(), Vec::new()));
            record.await.map_err(|error| error.to_string())?;
            let _ = on_running.send(());
        }
        Ok(())
    }

    async fn end(self, report: Report) -> Result<(), String> {
        let mut call = self.call;
        call.completed_at = Some(Time::now());
        call.run_us = micros(report.ran);
        call.peak_memory_bytes = report.usage.peak_memory_bytes;
        call.cpu_us = report.usage.cpu_time.map(micros);
        match &report.outcome {
            _ if call.start.is_some() => {}
            Err(CallError::Start(_)) => call.startup_us = micros(report.waited),
            _ => call.queue_us = micros(report.waited),
        }
        (call.status, call.error) = match &report.outcome {
            Ok(()) => (CallStatus::Success, None),
            Err(CallError::Timeout) => (CallStatus::Timeout, None),
            Err(error) => (CallStatus::Error, Some(error.to_string())),
        };
        self.watch.end(&call, &report.outcome);
        let id = call.id;
        let on_record_as_running = call.kind == CallKind::Detached && call.start.is_some();
        let copy = on_record_as_running.then(|| (call.clone(), report.log.clone()));
        let recorded = self.store.record_ended_call(call, report.log, report.alone);
        let Err(error) = recorded.await else {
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
async fn record_when_possible(store: Store, call: Call, log: Vec<u8>) {
    loop {
        tokio::time::sleep(RETRY_PAUSE).await;
        if let Ok(()) | Err(StoreError::Closed) = store.record_call(call.clone(), log.clone()).await
        {
            return;
        }
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}
