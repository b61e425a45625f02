//! Watch triggers: queues a call for each of the engine's events. See `docs/watches.md`.

mod call;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use drivers::{DriverError, EngineEvent, Watch, WatchSubject};
use futures_util::TryStreamExt;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    AsyncCalls, Context, Submission,
    triggers::{Definition, Holdup, SharedStatus, TriggerOf, note_run},
    window::PAUSE,
};
use crate::{
    descriptors::SHARES,
    error::Result,
    model::{Id, Refusal, Trigger, TriggerInput, WatchOptions},
    store::Lease,
};

type WatchTrigger = TriggerOf<WatchOptions>;

/// They are short, since an engine keeps few of its events.
const RECONNECT_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After the engine has refused the subject. A kind of Kubernetes' may be installed again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);
/// A connection that ends sooner than this belongs to the same outage as the one before it.
const SETTLES_WITHIN: Duration = Duration::from_secs(10);
/// How long a change to a trigger waits for the engine's opinion of it.
const CHECK_LIMIT: Duration = Duration::from_secs(5);

/// Each watch holds a connection to the engine.
static CONNECTIONS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(SHARES.watches.max(1)));

/// Refuses what the engine can never watch. Any other trouble is for the trigger's status to show.
pub async fn check(
    engine: &dyn Watch,
    old: Option<&Trigger>,
    input: &TriggerInput,
) -> Result<(), Refusal> {
    let Some((kind, filter)) = input.new_watch(old)? else {
        return Ok(());
    };
    let subject = WatchSubject { kind, filter };
    match timeout(CHECK_LIMIT, engine.watch(&subject, None)).await {
        Ok(Err(DriverError::Invalid(cause))) => {
            Err(Refusal::invalid(format!("Invalid watch: {cause}")))
        }
        _ => Ok(()),
    }
}

struct Watcher {
    context: Context,
    queue: AsyncCalls,
    engine: Arc<dyn Watch>,
    status: SharedStatus,
    lease: Option<Arc<Lease>>,
    /// Every event up to here has been queued.
    position: Option<String>,
}

/// An event that the queue has not taken yet.
struct Waiting {
    position: String,
    event: EngineEvent,
}

pub async fn run(
    context: Context,
    queue: AsyncCalls,
    engine: Arc<dyn Watch>,
    mut definition: Definition<WatchOptions>,
    status: SharedStatus,
) {
    let name = format!("trigger/{}", definition.borrow().id);
    let lease = engine
        .is_shared()
        .then(|| Arc::new(context.store.lease(name)));
    let watch = |definition: Definition<WatchOptions>| {
        let note = lease.as_ref().and_then(|lease| lease.note());
        let position = note.and_then(|it| {
            Some(
                it.strip_prefix(&note_of(&definition.borrow(), ""))?
                    .to_owned(),
            )
        });
        let watcher = Watcher {
            context: context.clone(),
            queue: queue.clone(),
            engine: engine.clone(),
            status: status.clone(),
            lease: lease.clone(),
            position,
        };
        follow_definition(watcher, definition)
    };
    let Some(lease) = &lease else {
        return watch(definition).await;
    };
    // Every node would hear the same events, so one listens and the others stand by.
    stand_by(&status);
    let current = definition.clone();
    tokio::select! {
        () = lease.hold(|| watch(current.clone())) => {}
        () = async { while definition.changed().await.is_ok() {} } => {}
    }
}

fn stand_by(status: &SharedStatus) {
    let mut status = status.lock();
    (status.active, status.error, status.standing_by) = (true, None, Some(true));
}

/// It is dropped when another node takes over.
impl Drop for Watcher {
    fn drop(&mut self) {
        if self.lease.is_some() {
            stand_by(&self.status);
        }
    }
}

async fn follow_definition(mut watcher: Watcher, mut definition: Definition<WatchOptions>) {
    let mut trigger = definition.borrow_and_update().clone();
    loop {
        tokio::select! {
            biased;
            changed = definition.changed() => if changed.is_err() { return },
            never = watcher.keep_watching(&trigger) => match never {},
        }
        let next = definition.borrow_and_update().clone();
        if subject(&next) != subject(&trigger) {
            watcher.position = None;
        }
        trigger = next;
    }
}

/// Tells the next node to watch where to go on. A position means nothing for another subject.
fn note_of(trigger: &WatchTrigger, position: &str) -> String {
    let subject = serde_json::json!([trigger.source, trigger.options.filter]);
    format!("{subject}{position}")
}

fn subject(trigger: &WatchTrigger) -> WatchSubject {
    WatchSubject {
        kind: trigger.source.clone(),
        filter: trigger.options.filter.clone(),
    }
}

impl Watcher {
    async fn keep_watching(&mut self, trigger: &WatchTrigger) -> Infallible {
        self.show(false, None);
        let _connection = match CONNECTIONS.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => {
                let cause = "the limit on open files leaves no room for another watch";
                tracing::warn!(trigger = %trigger.id, "{cause}");
                self.show(false, Some(cause.into()));
                CONNECTIONS.acquire().await.ok()
            }
        };
        let mut failures = 0;
        loop {
            let mut connected_at = None;
            let error = match self.follow(trigger, &mut connected_at).await {
                Ok(waiting) => {
                    self.await_queue(trigger, waiting).await;
                    continue;
                }
                Err(error) => error,
            };
            if connected_at.is_some_and(|at: Instant| at.elapsed() > SETTLES_WITHIN) {
                failures = 0;
            }
            if failures == 0 {
                tracing::warn!(trigger = %trigger.id, cause = %error, "a trigger cannot watch");
            }
            self.show(false, Some(error.to_string()));
            let pause = match error {
                DriverError::Invalid(_) => Some(REFUSED_PAUSE),
                _ => RECONNECT_PAUSES.build().nth(failures),
            };
            sleep(pause.unwrap_or(LONGEST_PAUSE)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Queues events until the connection is lost or the queue refuses one. It hangs up then, since
    /// Docker slows down for everyone while a listener does not read.
    async fn follow(
        &mut self,
        trigger: &WatchTrigger,
        connected_at: &mut Option<Instant>,
    ) -> drivers::Result<Waiting> {
        let (subject, position) = (subject(trigger), self.position.clone());
        let mut events = self.engine.watch(&subject, position.as_deref()).await?;
        *connected_at = Some(Instant::now());
        self.show(true, None);
        while let Some(watched) = events.try_next().await? {
            let position = watched.position;
            if let Some(event) = watched.event
                && self.enqueue(trigger, &position, &event).await.is_err()
            {
                return Ok(Waiting { position, event });
            }
            self.advance(trigger, position);
        }
        Err(DriverError::Unreachable(
            "the engine ended its events".into(),
        ))
    }

    async fn await_queue(&mut self, trigger: &WatchTrigger, Waiting { position, event }: Waiting) {
        let status = self.status.clone();
        let mut holdup = Holdup::new(trigger.id, &status);
        while let Err(cause) = self.enqueue(trigger, &position, &event).await {
            holdup.show(format!("an event waits for the queue: {cause}"));
            sleep(PAUSE).await;
        }
        self.advance(trigger, position);
    }

    async fn enqueue(
        &self,
        trigger: &WatchTrigger,
        position: &str,
        event: &EngineEvent,
    ) -> Result<()> {
        let submission = Submission {
            id: Id::generate(),
            target: self.context.catalog.trigger_target(trigger)?,
            pinned: false,
            trigger_id: Some(trigger.id),
            retries: trigger.options.retries,
            idempotency_key: Some(call::key(trigger.id, position, event)),
            request: call::request(&trigger.name, event, self.queue.max_request_bytes()),
        };
        note_run(&self.status, self.queue.submit(submission).await?);
        Ok(())
    }

    fn advance(&mut self, trigger: &WatchTrigger, position: String) {
        if let Some(lease) = &self.lease {
            lease.set_note(note_of(trigger, &position));
        }
        self.position = Some(position);
    }

    fn show(&self, active: bool, error: Option<String>) {
        let mut status = self.status.lock();
        (status.active, status.error, status.standing_by) = (active, error, None);
    }
}
