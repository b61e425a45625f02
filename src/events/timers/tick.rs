//! One tick of a timer: called at once, or through the queue if it has retries.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use serde::de::IgnoredAny;

use super::Timer;
use crate::{
    error::Error,
    events::{
        AsyncCalls, Context, Submission,
        attempt::{AttemptOutcome, attempt},
        triggers::{Holdup, SharedStatus, note_run},
        window::Window,
    },
    invoker::{
        Invocation,
        headers::{self, SCHEDULED_TIME, TRIGGER_NAME},
    },
    model::{Id, Payload, Time},
    store::Taken,
};

pub struct Tick {
    pub trigger: Arc<Timer>,
    pub due: Time,
}

impl Tick {
    /// If the node refuses the tick, nothing has run, so it is offered again.
    pub async fn run(self, context: Context, queue: AsyncCalls, status: SharedStatus) {
        let (trigger, id) = (&self.trigger, Id::generate());
        let mut holdup = Holdup::new(trigger.id, &status);
        // Every node comes to every tick, and the first has it.
        let lease = context.store.lease(format!("trigger/{}", trigger.id));
        loop {
            let cause = match lease.take(self.due.0).await {
                Ok(Taken::Yes) => break,
                Ok(Taken::Passed) => return,
                Ok(Taken::Held) => return self.skip(&status),
                Err(cause) => cause.to_string(),
            };
            holdup.show(format!("a tick waits: {cause}"));
            if !context.pause(&trigger.common).await {
                return self.drop_for(&cause);
            }
        }
        holdup = Holdup::new(trigger.id, &status);
        loop {
            let target = match context.catalog.trigger_target(trigger) {
                Ok(target) => target,
                Err(refusal) => return self.drop_for(&refusal.to_string()),
            };
            let submission = Submission {
                id,
                target,
                pinned: false,
                trigger_id: Some(trigger.id),
                retries: Some(trigger.options.retries.unwrap_or(0)),
                idempotency_key: None,
                request: self.request(),
            };
            let offered = match submission.retries {
                Some(1..) => self.enqueue(&queue, submission.clone(), &status).await,
                // A dead letter of its own may have been replayed.
                _ if queue.has_unfinished_tick(trigger.id).await.unwrap_or(false) => {
                    return self.skip(&status);
                }
                _ => call(&context, &queue, submission.clone(), &status, &holdup).await,
            };
            let Err(cause) = offered else { return };
            // Another node may have room, and none fires while this one holds the tick.
            if context.store.shared().is_some() && queue.submit(submission.clone()).await.is_ok() {
                return;
            }
            holdup.show(format!("a tick waits for the node: {cause}"));
            if context.pause(&trigger.common).await {
                continue;
            }
            // The new server fires only later ticks.
            if !context.handed_over.is_cancelled() || queue.submit(submission).await.is_err() {
                self.drop_for(&cause);
            }
            return;
        }
    }

    pub fn skip(&self, status: &SharedStatus) {
        *status.lock().skipped.get_or_insert(0) += 1;
        let (trigger, due) = (self.trigger.id, self.due);
        tracing::warn!(%trigger, %due, "skipped a tick: the last call has not ended");
    }

    fn drop_for(&self, cause: &str) {
        tracing::warn!(trigger = %self.trigger.id, due = %self.due, %cause, "dropped a tick");
    }

    fn request(&self) -> Payload {
        let (mut headers, body) = (HeaderMap::new(), &self.trigger.options.body);
        headers::set(&mut headers, TRIGGER_NAME, &self.trigger.name);
        headers::set(&mut headers, SCHEDULED_TIME, self.due);
        if let Some(body) = body {
            let kind = match serde_json::from_str::<IgnoredAny>(body) {
                Ok(_) => "application/json",
                Err(_) => "text/plain; charset=utf-8",
            };
            headers::set(&mut headers, "content-type", kind);
        }
        let body = Bytes::from(body.clone().unwrap_or_default());
        Payload { headers, body }
    }

    /// Only the store knows of a tick from before a restart.
    async fn enqueue(
        &self,
        queue: &AsyncCalls,
        submission: Submission,
        status: &SharedStatus,
    ) -> Result<(), String> {
        let stored = async {
            match queue.has_unfinished_tick(self.trigger.id).await? {
                true => self.skip(status),
                false => note_run(status, queue.submit(submission).await?),
            }
            Ok(())
        };
        stored.await.map_err(|cause: Error| cause.to_string())
    }
}

/// Makes the call once, without the queue, which would repeat it after a crash.
async fn call(
    context: &Context,
    queue: &AsyncCalls,
    submission: Submission,
    status: &SharedStatus,
    holdup: &Holdup<'_>,
) -> Result<(), String> {
    let Payload { headers, body } = submission.request.clone();
    let invocation = Invocation {
        trigger_id: submission.trigger_id,
        on_placed: holdup.until_placed(),
        ..Invocation::event(submission.id, submission.target.clone(), headers, body)
    };
    note_run(status, submission.id);
    let alone = Window::new(1).enter();
    match attempt(&context.invoker, invocation, &alone, 0).await {
        AttemptOutcome::Succeeded { .. } => {}
        AttemptOutcome::Refused(cause) => return Err(cause),
        AttemptOutcome::Failed(cause)
        | AttemptOutcome::Final(cause)
        | AttemptOutcome::CutShort(cause) => {
            queue.keep_failed(submission, cause).await;
        }
    }
    Ok(())
}
