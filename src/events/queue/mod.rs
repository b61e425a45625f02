//! Async calls: stored before they are accepted, and run at least once. See `docs/async-calls.md`.

mod function_queue;
mod upkeep;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{Context, window::PAUSE};
use crate::{
    catalog::Target,
    error::{Error, Result},
    model::{Amount, AsyncCall, AsyncState, Id, Payload, QueueBounds, Retries, Time},
    store::{AsyncFilter, Claim, Queue, QueueChange, QueueError, StoreError},
};

#[derive(Clone, Debug)]
pub struct QueueConfig {
    /// How many calls of one function run at once. With 0, none does.
    pub concurrency: usize,
    /// Bounds the unfinished calls. The results and the dead letters may each take as much again.
    pub capacity: Amount,
    pub max_calls_per_function: u64,
    pub max_request_bytes: usize,
    pub max_result_bytes: usize,
    pub result_retention: Duration,
    pub dead_letter_retention: Duration,
}

#[derive(Clone)]
pub struct Submission {
    pub id: Id,
    pub target: Arc<Target>,
    /// Whether every attempt calls the target's revision, rather than the latest.
    pub pinned: bool,
    /// The trigger that made the call. While it exists, it chooses the revision of each attempt.
    pub trigger_id: Option<Id>,
    /// A timer's or a watch's, in place of the function's.
    pub retries: Option<u32>,
    pub idempotency_key: Option<String>,
    pub request: Payload,
}

impl Submission {
    fn into_call(self) -> (AsyncCall, Payload) {
        let target = &self.target;
        let call = AsyncCall {
            pinned: self.pinned,
            trigger_id: self.trigger_id,
            retries: self.retries,
            idempotency_key: self.idempotency_key,
            size: self.request.size(),
            ..AsyncCall::new(self.id, target.app_id, target.fn_id, target.revision)
        };
        (call, self.request)
    }
}

/// Accepts async calls into the store's queue, and runs them from it.
#[derive(Clone)]
pub struct AsyncCalls(Arc<Shared>);

struct Shared {
    context: Context,
    config: QueueConfig,
    /// Wakes the task of each function that has calls.
    functions: Mutex<HashMap<Id, mpsc::Sender<()>>>,
    /// Cancelled once no call of an earlier run is marked as running.
    recovered: CancellationToken,
    sweep: Notify,
    /// Locked, so that an older count cannot be set after a newer one.
    backlog: Mutex<metrics::Gauge>,
}

impl AsyncCalls {
    pub(super) fn start(context: Context, config: QueueConfig) -> Self {
        metrics::describe_gauge!("fn_async_backlog", "Async calls that are queued or running");
        let queue = Self(Arc::new(Shared {
            context,
            config,
            functions: Mutex::default(),
            recovered: CancellationToken::new(),
            sweep: Notify::new(),
            backlog: metrics::gauge!("fn_async_backlog").into(),
        }));
        queue.0.context.tasks.spawn(queue.clone().run_upkeep());
        queue
    }

    pub fn max_request_bytes(&self) -> usize {
        self.0.config.max_request_bytes
    }

    /// Stores a call. Returns its id, or that of the function's earlier call with the same key.
    pub async fn submit(&self, submission: Submission) -> Result<Id> {
        let (call, request) = submission.into_call();
        self.submit_call(call, request).await
    }

    /// Makes a change for the server that this one has replaced.
    pub async fn adopt(&self, change: QueueChange) -> Result<Option<Id>> {
        let calls = match change {
            QueueChange::Submit(call, request) => {
                return self.submit_call(call, request).await.map(Some);
            }
            QueueChange::AddDeadLetter(call, request) => {
                self.stored().add_dead_letter(call.clone(), request).await?;
                vec![call]
            }
            QueueChange::Settle(ended) => {
                let calls: Vec<_> = ended.iter().map(|it| it.call.clone()).collect();
                if let Some(call) = calls.first() {
                    let nothing = Claim {
                        fn_id: call.fn_id,
                        latest_revision: call.revision,
                        limit: 0,
                    };
                    self.stored().settle_and_claim(ended, nothing).await?;
                }
                calls
            }
        };
        self.count_dead_letters(&calls);
        self.report_backlog();
        calls.first().inspect(|call| self.wake(call.fn_id));
        Ok(None)
    }

    async fn submit_call(&self, call: AsyncCall, request: Payload) -> Result<Id> {
        let (this, fn_id) = (self.clone(), call.fn_id);
        let submit = async move { this.stored().submit(call, request, this.bounds()).await };
        self.add(fn_id, submit).await
    }

    /// Stores as a dead letter a call that was made once, outside the queue, and failed.
    pub(super) async fn keep_failed(&self, submission: Submission, cause: String) {
        let (mut call, request) = submission.into_call();
        call.begin(call.revision);
        call.fail(cause, Retries::NONE, Time::now());
        let (context, stored) = (&self.0.context, self.stored());
        while let Err(cause) = stored.add_dead_letter(call.clone(), request.clone()).await {
            if context.gives_up_on(&cause) {
                return tracing::error!(call = %call.id, %cause, "cannot keep a dead letter");
            }
            warn_of(&cause, "cannot keep a dead letter yet");
            sleep(PAUSE).await;
        }
        self.count_dead_letters([&call]);
    }

    /// For calls whose new states have been stored.
    fn count_dead_letters<'a>(&self, calls: impl IntoIterator<Item = &'a AsyncCall>) {
        for call in calls.into_iter().filter(|it| it.state == AsyncState::Dead) {
            let cause = call.error.as_deref().unwrap_or_default();
            (self.0.context).count_dead_letter(call.fn_id, Some(call.id), cause);
            self.0.sweep.notify_one();
        }
    }

    pub(super) async fn has_unfinished_tick(&self, trigger_id: Id) -> Result<bool> {
        Ok(self.stored().has_unfinished_tick(trigger_id).await?)
    }

    /// Queues a dead letter again, with all its retries.
    pub async fn replay(&self, id: Id) -> Result<AsyncCall> {
        let this = self.clone();
        let replay = async move { this.stored().replay(id, this.bounds()).await };
        let call = self.add(self.get(id).await?.fn_id, replay).await?;
        self.0.sweep.notify_one();
        Ok(call)
    }

    /// Makes it a dead letter, with a record that says that it was cancelled.
    pub async fn cancel_if_queued(&self, id: Id) -> Result<()> {
        let cancelled = self.stored().cancel_if_queued(id).await?;
        self.count_dead_letters(&cancelled);
        self.report_backlog();
        self.0.sweep.notify_one();
        Ok(())
    }

    /// Cancels a queued call, or discards a result or a dead letter.
    pub async fn delete(&self, id: Id) -> Result<()> {
        self.stored().delete(id).await?;
        self.0.sweep.notify_one();
        self.report_backlog();
        Ok(())
    }

    pub async fn get(&self, id: Id) -> Result<AsyncCall> {
        self.find(id).await?.ok_or(AsyncCall::NOT_FOUND.into())
    }

    /// A deleted function's calls are gone at once, although the sweep removes them later.
    pub async fn find(&self, id: Id) -> Result<Option<AsyncCall>> {
        let call = self.stored().get(id).await?;
        Ok(call.filter(|call| self.0.context.catalog.function_exists(call.fn_id)))
    }

    pub async fn list(&self, filter: AsyncFilter, limit: usize) -> Result<Vec<AsyncCall>> {
        Ok(self.stored().list(filter, limit).await?)
    }

    pub async fn request(&self, id: Id) -> Result<Payload> {
        self.get(id).await?;
        Ok(self.stored().request(id).await?)
    }

    /// The reply of a call that has succeeded, and whether it was truncated.
    pub async fn result(&self, id: Id) -> Result<(Payload, bool)> {
        self.get(id).await?;
        let (call, reply) = self.stored().result(id).await?;
        Ok((reply, call.result_truncated))
    }

    /// Runs an operation that queues a call. It has a task of its own, so that a caller who leaves
    /// cannot leave the call stored and nothing awake to run it.
    async fn add<T: Send + 'static>(
        &self,
        fn_id: Id,
        operation: impl Future<Output = Result<T, QueueError>> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        let task = tokio::spawn(async move {
            let added = operation.await?;
            this.report_backlog();
            this.wake(fn_id);
            Ok(added)
        });
        task.await?
    }

    fn stored(&self) -> &dyn Queue {
        self.0.context.store.queue()
    }

    fn bounds(&self) -> QueueBounds {
        QueueBounds {
            capacity: self.0.config.capacity,
            calls_per_function: self.0.config.max_calls_per_function,
        }
    }

    fn report_backlog(&self) {
        let gauge = self.0.backlog.lock();
        gauge.set(self.stored().backlog() as f64);
    }
}

/// A store that is out of service has said so once, and need not be echoed every second.
fn warn_of(cause: &StoreError, what: &str) {
    if !cause.is_unavailable() {
        tracing::warn!(%cause, "{what}");
    }
}

impl From<QueueError> for Error {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Refused(refusal) => refusal.into(),
            QueueError::Full(full) => Self::Unavailable(full.to_string().into()),
            QueueError::Store(cause) => cause.into(),
        }
    }
}
