//! Work that no request waits for: the durable queue, timers, messages, watches, canaries and notices.

mod attempt;
mod canaries;
mod messages;
mod notices;
mod overlap;
mod queue;
mod timers;
mod triggers;
mod watches;
mod window;

use std::{sync::Arc, time::Duration};

use drivers::Watch;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    messages::NatsUrl,
    notices::NoticeConfig,
    overlap::Overlap,
    queue::{AsyncCalls, QueueConfig, Submission},
    triggers::TriggerStatus,
};
use self::{
    messages::{Messages, Nats},
    triggers::TriggerTasks,
    window::PAUSE,
};
use crate::{
    catalog::Catalog,
    invoker::Invoker,
    model::{
        CronOptions, Id, NatsOptions, Refusal, Time, Trigger, TriggerInput, TriggerOptions,
        WatchOptions,
    },
    store::{Store, StoreError},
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
    pub notices: NoticeConfig,
}

#[derive(Clone)]
pub struct Events {
    pub queue: AsyncCalls,
    context: Context,
    timers: TriggerTasks<CronOptions>,
    consumers: TriggerTasks<NatsOptions>,
    watches: TriggerTasks<WatchOptions>,
    fire_timers: bool,
    nats: Option<Messages>,
    engine: Arc<dyn Watch>,
}

/// What every source of calls needs.
#[derive(Clone)]
struct Context {
    catalog: Catalog,
    invoker: Invoker,
    store: Store,
    retry_delay: Duration,
    overlap: Overlap,
    draining: CancellationToken,
    /// It is draining because another server has taken over.
    handed_over: CancellationToken,
    tasks: TaskTracker,
}

impl Context {
    fn spawn_until_draining(&self, work: impl Future<Output = ()> + Send + 'static) {
        (self.tasks).spawn(self.draining.clone().run_until_cancelled_owned(work));
    }

    /// Whether a failed write is not to be tried again. A server that has taken over stays to take it,
    /// and a shared database may be back before the stop gives up on it.
    fn gives_up_on(&self, cause: &StoreError) -> bool {
        use StoreError::{Away, InDoubt, Successor};
        self.draining.is_cancelled() && !matches!(cause, Successor(_) | Away(_) | InDoubt(_))
    }

    /// Counts a call or a message that has been given up, for the metrics and the notices.
    fn count_dead_letter(&self, fn_id: Id, call_id: Option<Id>, cause: &str) {
        // Whoever cancelled it needs no telling.
        if cause == agent::CallError::Cancelled.to_string() {
            return;
        }
        metrics::counter!("fn_dead_letters_total").increment(1);
        if let Some(tally) = self.catalog.tally(fn_id) {
            tally.add_dead_letter(call_id, cause);
        }
    }

    /// Waits before a trigger's call is tried again. Returns whether to go on: not if the server
    /// is stopping, or the trigger has changed.
    async fn pause(&self, trigger: &Arc<Trigger>) -> bool {
        let rested = self.draining.run_until_cancelled(sleep(PAUSE)).await;
        let current = self.catalog.trigger(trigger.id);
        rested.is_some() && current.is_ok_and(|current| Arc::ptr_eq(&current, trigger))
    }
}

impl Events {
    pub fn start(
        catalog: Catalog,
        invoker: Invoker,
        store: Store,
        engine: Arc<dyn Watch>,
        config: EventsConfig,
        overlap: Overlap,
    ) -> Self {
        let context = Context {
            catalog,
            invoker,
            store,
            retry_delay: config.retry_delay,
            overlap,
            draining: CancellationToken::new(),
            handed_over: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        let events = Self {
            queue: AsyncCalls::start(context.clone(), config.queue),
            context,
            timers: TriggerTasks::default(),
            consumers: TriggerTasks::default(),
            watches: TriggerTasks::default(),
            engine,
            fire_timers: config.fire_timers,
            nats: config.nats_url.map(|url| Messages::new(Nats::new(url))),
        };
        let context = &events.context;
        context.tasks.spawn(events.clone().follow_catalog());
        context.spawn_until_draining(canaries::watch(context.catalog.clone()));
        let notices = notices::run(context.clone(), events.queue.clone(), config.notices);
        context.spawn_until_draining(notices);
        events
    }

    /// `None` for an HTTP trigger.
    pub fn status(&self, trigger: &Trigger) -> Option<TriggerStatus> {
        let is_elsewhere = self.context.catalog.other_node(trigger.app_id).is_some();
        Some(match &trigger.options {
            TriggerOptions::Http(_) => return None,
            TriggerOptions::Nats(_) if is_elsewhere => TriggerStatus {
                active: true,
                ..TriggerStatus::default()
            },
            TriggerOptions::Cron(cron) => {
                let next = match self.fire_timers {
                    true => (cron.next_tick(trigger, Time::now())).map_err(|e| e.to_string()),
                    false => Err("FN_DISABLE_TIMERS is set".to_owned()),
                };
                let mut status = self.timers.status(trigger.id);
                (status.active, status.next_run) = (true, next.as_ref().ok().copied());
                status.with_fault(next.err())
            }
            TriggerOptions::Nats(_) => {
                let fault = match &self.nats {
                    Some(nats) => nats.outage(),
                    None => Some("there is no broker: set FN_NATS_URL".into()),
                };
                self.consumers.status(trigger.id).with_fault(fault)
            }
            TriggerOptions::Watch(_) => self.watches.status(trigger.id).with_fault(None),
        })
    }

    /// Refuses a watch that the engine could never keep. `old` is the trigger that the input updates.
    pub async fn check(&self, old: Option<&Trigger>, input: &TriggerInput) -> Result<(), Refusal> {
        watches::check(&*self.engine, old, input).await
    }

    async fn follow_catalog(self) {
        let (catalog, draining) = (&self.context.catalog, &self.context.draining);
        let mut changes = catalog.changes();
        while !draining.is_cancelled() {
            self.reconcile(&catalog.event_triggers());
            draining.run_until_cancelled(changes.changed()).await;
        }
        self.reconcile(&[]);
    }

    /// Leaves one task running for each of these triggers, and none for any other.
    fn reconcile(&self, triggers: &[Arc<Trigger>]) {
        let (mut timers, mut consumers, mut watches) = (Vec::new(), Vec::new(), Vec::new());
        for trigger in triggers {
            match &trigger.options {
                TriggerOptions::Http(_) => {}
                TriggerOptions::Cron(_) | TriggerOptions::Nats(_)
                    if self.context.catalog.other_node(trigger.app_id).is_some() => {}
                TriggerOptions::Cron(cron) => timers.push((trigger, cron)),
                TriggerOptions::Nats(nats) => consumers.push((trigger, nats)),
                TriggerOptions::Watch(watch) => watches.push((trigger, watch)),
            }
        }
        let (context, tasks) = (&self.context, &self.context.tasks);
        self.timers.reconcile(timers, |definition, status| {
            if self.fire_timers {
                let queue = self.queue.clone();
                tasks.spawn(timers::run(context.clone(), queue, definition, status));
            }
        });
        self.consumers.reconcile(consumers, |definition, status| {
            let Some(nats) = self.nats.clone() else {
                let trigger = definition.borrow().id;
                return tracing::warn!(%trigger, "a nats trigger needs FN_NATS_URL");
            };
            tasks.spawn(messages::run(context.clone(), nats, definition, status));
        });
        self.watches.reconcile(watches, |definition, status| {
            let (context, queue, engine) =
                (context.clone(), self.queue.clone(), self.engine.clone());
            tasks.spawn(watches::run(context, queue, engine, definition, status));
        });
    }

    /// Makes no new calls from now on.
    pub fn drain(&self) {
        self.context.draining.cancel();
    }

    /// Drains, for a server that is to take over.
    pub fn hand_over(&self) {
        self.context.handed_over.cancel();
        self.drain();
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

/// How long to sleep before looking again whether it is `time`.
fn until(time: Time, now: Time) -> Duration {
    Duration::from_millis((time.0 - now.0).max(0).cast_unsigned()).min(LONGEST_SLEEP)
}
