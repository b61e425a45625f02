//! Calls that no request waits for: the durable queue, timers and messages.

mod attempt;
mod queue;
mod window;

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::queue::{Queue, QueueConfig, Submission};
use crate::{catalog::Catalog, invoker::Invoker, model::Time, store::Store};

/// How long a stop waits for the outcomes of the last calls to be stored and acknowledged.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Sleep is measured on a clock that ignores changes of the date, so a long one is taken in parts.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct EventsConfig {
    pub queue: QueueConfig,
    /// The wait before the first retry of an async call or a message.
    pub retry_delay: Duration,
}

#[derive(Clone)]
pub struct Events {
    pub queue: Queue,
    context: Context,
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
        Self {
            queue: Queue::start(context.clone(), store, config.queue),
            context,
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
