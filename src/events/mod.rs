//! Calls that no request waits for: the durable queue, timers and messages.

mod attempt;
mod messages;
mod queue;
mod timers;
mod triggers;
mod window;

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    messages::NatsUrl,
    queue::{Queue, QueueConfig, Submission},
    triggers::TriggerStatus,
};
use self::{
    messages::{Broker, Nats},
    triggers::{Definition, Triggers},
};
use crate::{
    catalog::Catalog,
    invoker::Invoker,
    model::{Time, Trigger, TriggerKind},
    store::Store,
};

/// How long a stop waits for the outcomes of the last calls to be stored and acknowledged.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Sleep is measured on a clock that ignores changes of the date, so a long one is taken in parts.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct EventsConfig {
    pub queue: QueueConfig,
    /// The wait before the first retry of an async call or a message.
    pub retry_delay: Duration,
    pub fire_timers: bool,
    pub nats_url: Option<NatsUrl>,
}

#[derive(Clone)]
pub struct Events {
    pub queue: Queue,
    context: Context,
    triggers: Triggers,
    fire_timers: bool,
    nats: Option<Arc<dyn Broker>>,
}

/// What every source of calls needs.
#[derive(Clone)]
struct Context {
    catalog: Catalog,
    invoker: Invoker,
    retry_delay: Duration,
    draining: CancellationToken,
    tasks: TaskTracker,
}

impl Events {
    pub fn start(catalog: Catalog, invoker: Invoker, store: Store, config: EventsConfig) -> Self {
        let context = Context {
            catalog,
            invoker,
            retry_delay: config.retry_delay,
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        let events = Self {
            queue: Queue::start(context.clone(), store, config.queue),
            context: context.clone(),
            triggers: Triggers::default(),
            fire_timers: config.fire_timers,
            nats: config.nats_url.map(|url| Arc::new(Nats::new(url)) as _),
        };
        let starter = events.clone();
        let start = move |definition, status| starter.start_trigger(definition, status);
        let follow = events.triggers.clone().follow(context, start);
        events.context.tasks.spawn(follow);
        events
    }

    /// `None` for an HTTP trigger.
    pub fn status(&self, trigger: &Trigger) -> Option<TriggerStatus> {
        let mut status = self.triggers.status(trigger.id).unwrap_or_default();
        let fault = match (trigger.kind, &self.nats) {
            (TriggerKind::Http, _) => return None,
            (TriggerKind::Cron, _) if !self.fire_timers => Some("FN_DISABLE_TIMERS is set".into()),
            (TriggerKind::Cron, _) => {
                let next = trigger.next_tick(Time::now());
                (status.active, status.next_run) = (true, next.as_ref().ok().copied());
                next.err().map(|cause| cause.to_string())
            }
            (TriggerKind::Nats, None) => Some("there is no broker: set FN_NATS_URL".into()),
            (TriggerKind::Nats, Some(broker)) => broker.outage(),
        };
        status.active &= fault.is_none();
        status.error = fault.or(status.error);
        if !status.active {
            status.error.get_or_insert_with(|| "connecting".into());
        }
        Some(status)
    }

    fn start_trigger(&self, definition: Definition, status: triggers::SharedStatus) {
        let (context, tasks) = (self.context.clone(), &self.context.tasks);
        let trigger = definition.borrow().clone();
        match (trigger.kind, self.nats.clone()) {
            (TriggerKind::Cron, _) if self.fire_timers => {
                tasks.spawn(timers::run(context, definition, status));
            }
            (TriggerKind::Nats, Some(broker)) => {
                tasks.spawn(messages::run(context, broker, definition, status));
            }
            (TriggerKind::Nats, None) => {
                tracing::warn!(trigger = %trigger.id, "a nats trigger needs FN_NATS_URL");
            }
            _ => {}
        }
    }

    /// Makes no new calls from now on.
    pub fn drain(&self) {
        self.context.draining.cancel();
    }

    /// After the agent has stopped: settles what its last calls left open.
    pub async fn stop(&self) {
        let tasks = &self.context.tasks;
        tasks.close();
        if timeout(SETTLE_TIMEOUT, tasks.wait()).await.is_err() {
            tracing::warn!("some async calls or messages were not settled, and will run again");
        }
    }
}

fn later(time: Time, by: Duration) -> Time {
    Time(time.0.saturating_add(by.as_millis() as i64))
}

/// How long to sleep before looking again whether it is `time`.
fn until(time: Time, now: Time) -> Duration {
    Duration::from_millis((time.0 - now.0).max(0).cast_unsigned()).min(LONGEST_SLEEP)
}
