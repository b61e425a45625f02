//! One message: call the function, publish what came of it, and only then tell the broker.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use tokio::time::{sleep, timeout};

use super::{
    broker::{EXTEND_INTERVAL, Message, MessageTrigger, Rejected, Subscription, Verdict},
    budget::HeldBytes,
    failures::Failures,
};
use crate::{
    catalog::Target,
    events::{
        Context,
        attempt::{AttemptOutcome, attempt},
        triggers::{Holdup, SharedStatus},
        window::{PAUSE, WindowSlot},
    },
    invoker::{
        Invocation,
        headers::{self, ATTEMPT, CALL_ID, MESSAGE_ID, MESSAGE_SUBJECT, Sender, TRIGGER_NAME},
    },
    model::{Id, Payload, Retries, Time, back_off},
};

const ERROR: &str = "fn-error";
/// Marks an error message whose body would have made it too large.
const BODY_OMITTED: &str = "fn-body-omitted";

/// Deliveries beyond its retries that never came to a verdict. After this many, the message may be
/// what kills the server.
const MOST_INTERRUPTIONS: u32 = 20;
const MAX_CONTENT_TYPE_BYTES: usize = 255;
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const TRY_LATER: Verdict = Verdict::RetryAfter(PAUSE);

pub struct Delivery {
    pub context: Context,
    pub trigger: Arc<MessageTrigger>,
    pub subscription: Arc<dyn Subscription>,
    pub status: SharedStatus,
    pub slot: Arc<WindowSlot>,
    pub failures: Arc<Failures>,
    pub _held: HeldBytes,
    pub message: Message,
}

impl Delivery {
    pub async fn run(self) {
        let receipt = &self.message.receipt;
        let extend = async {
            loop {
                sleep(EXTEND_INTERVAL).await;
                // If this is lost, the message comes again.
                let _ = receipt.extend().await;
            }
        };
        let verdict = tokio::select! {
            verdict = self.judge() => verdict,
            never = extend => never,
        };
        if let Verdict::Done | Verdict::GiveUp = verdict {
            self.failures.forget(self.trigger.id, &self.message.id);
        }
        let settled = timeout(SETTLE_TIMEOUT, receipt.settle(verdict)).await;
        if !matches!(settled, Ok(Ok(()))) {
            let (trigger, id) = (self.trigger.id, &self.message.id);
            tracing::warn!(%trigger, %id, "a message was not acknowledged, and may come again");
        }
    }

    async fn judge(&self) -> Verdict {
        let (catalog, delivery) = (&self.context.catalog, self.message.delivery);
        let mut holdup = Holdup::new(self.trigger.id, &self.status);
        loop {
            let Ok(target) = catalog.trigger_target(&self.trigger) else {
                return TRY_LATER;
            };
            let count = self.trigger.options.retries;
            let retries = Retries {
                count: count.unwrap_or_else(|| catalog.retries(&target)),
                first_delay: self.context.retry_delay,
            };
            if delivery > retries.count + MOST_INTERRUPTIONS {
                let cause = format!("the message was delivered {delivery} times");
                return self.give_up(None, &cause).await;
            }
            let id = Id::generate();
            let cause = match self.call(id, target, &holdup).await {
                AttemptOutcome::Succeeded { reply, truncated } => {
                    match &self.trigger.options.response_subject {
                        None => return Verdict::Done,
                        Some(_) if truncated => "the reply is too large for the broker".to_owned(),
                        Some(subject) => {
                            let response = self.outgoing(Some(id), &reply);
                            match self.publish(subject, &response, Verdict::Done).await {
                                Ok(verdict) => return verdict,
                                Err(cause) => format!("the broker rejected the reply: {cause}"),
                            }
                        }
                    }
                }
                AttemptOutcome::Failed(cause) => cause,
                AttemptOutcome::Final(cause) => return self.give_up(Some(id), &cause).await,
                // Held rather than handed back, which the broker would count as a delivery.
                AttemptOutcome::Refused(cause) | AttemptOutcome::CutShort(cause) => {
                    holdup.show(format!("a message waits for the node: {cause}"));
                    match self.pause().await {
                        true => continue,
                        false => return TRY_LATER,
                    }
                }
            };
            return match retries.after(self.failures.add(self.trigger.id, &self.message.id)) {
                Some(delay) => Verdict::RetryAfter(delay),
                None => self.give_up(Some(id), &cause).await,
            };
        }
    }

    async fn call(&self, id: Id, target: Arc<Target>, holdup: &Holdup<'_>) -> AttemptOutcome {
        let message = &self.message;
        let mut headers = message.payload.headers.clone();
        headers::screen_request(&mut headers, Sender::Publisher);
        headers::set(&mut headers, TRIGGER_NAME, &self.trigger.name);
        headers::set(&mut headers, MESSAGE_ID, &message.id);
        headers::set(&mut headers, MESSAGE_SUBJECT, &message.subject);
        headers::set(&mut headers, ATTEMPT, message.delivery);
        let invocation = Invocation {
            trigger_id: Some(self.trigger.id),
            on_placed: holdup.until_placed(),
            ..Invocation::event(id, target, headers, message.payload.body.clone())
        };
        let keep = match self.trigger.options.response_subject {
            Some(_) => self.subscription.max_body_bytes(),
            None => 0,
        };
        let began = Time::now();
        let outcome = attempt(&self.context.invoker, invocation, &self.slot, keep).await;
        if !matches!(outcome, AttemptOutcome::Refused(_)) {
            let mut status = self.status.lock();
            (status.last_run, status.last_call_id) = (Some(began), Some(id));
        }
        outcome
    }

    async fn give_up(&self, call: Option<Id>, cause: &str) -> Verdict {
        let verdict = self.report_error(call, cause).await;
        if matches!(verdict, Verdict::GiveUp) {
            (self.context).count_dead_letter(self.trigger.fn_id, call, cause);
        }
        verdict
    }

    async fn report_error(&self, call: Option<Id>, cause: &str) -> Verdict {
        let (trigger, id) = (self.trigger.id, &self.message.id);
        tracing::warn!(%trigger, %id, %cause, "gave up on a message");
        let Some(subject) = &self.trigger.options.error_subject else {
            return Verdict::GiveUp;
        };
        let mut report = self.outgoing(call, &self.message.payload);
        headers::set(&mut report.headers, ERROR, cause);
        if report.body.len() <= self.subscription.max_body_bytes()
            && let Ok(verdict) = self.publish(subject, &report, Verdict::GiveUp).await
        {
            return verdict;
        }
        report.body = Bytes::new();
        headers::set(&mut report.headers, BODY_OMITTED, true);
        let published = self.publish(subject, &report, Verdict::GiveUp).await;
        published.unwrap_or_else(|cause| {
            tracing::warn!(%trigger, %id, %cause, "the broker rejected an error message");
            Verdict::RetryAfter(back_off(PAUSE, self.message.delivery))
        })
    }

    /// A body with its type. Other headers stay behind, since some are commands to a broker.
    fn outgoing(&self, call: Option<Id>, from: &Payload) -> Payload {
        let kind = from.headers.get(CONTENT_TYPE).cloned();
        let kind = kind.filter(|kind| kind.len() <= MAX_CONTENT_TYPE_BYTES);
        let mut headers: HeaderMap = kind.map(|kind| (CONTENT_TYPE, kind)).into_iter().collect();
        headers::set(&mut headers, MESSAGE_ID, &self.message.id);
        if let Some(call) = call {
            headers::set(&mut headers, CALL_ID, call);
        }
        let body = from.body.clone();
        Payload { headers, body }
    }

    /// Keeps trying through an outage, so that it does not run the function again.
    async fn publish(
        &self,
        subject: &str,
        payload: &Payload,
        then: Verdict,
    ) -> Result<Verdict, Rejected> {
        // A stream may remember the key of what it rejected, and drop a report with no body for it.
        let has_body = !payload.body.is_empty();
        let key = format!(
            "{}:{}:{then:?}:{has_body}",
            self.trigger.id, self.message.id
        );
        let mut holdup = Holdup::new(self.trigger.id, &self.status);
        while let Err(cause) = self.subscription.publish(subject, &key, payload).await {
            match cause.downcast::<Rejected>() {
                Ok(rejected) => return Err(rejected),
                Err(outage) => holdup.show(format!("cannot publish to {subject:?}: {outage}")),
            }
            if !self.pause().await {
                return Ok(TRY_LATER);
            }
        }
        Ok(then)
    }

    async fn pause(&self) -> bool {
        self.context.pause(&self.trigger.common).await
    }
}
