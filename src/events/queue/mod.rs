//! Async calls: stored before they are accepted, and run at least once. See `docs/async-calls.md`.

mod lane;
mod progress;
mod upkeep;

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{
    catalog::Target,
    http_error::HttpError,
    model::{Id, Time},
    store::{
        Durability, Store, StoreError,
        queue::{self, Amount, AsyncCall, AsyncState, Filter, Payload},
    },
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

pub struct Submission {
    pub id: Id,
    pub target: Arc<Target>,
    /// Whether every attempt calls the target's revision, rather than the latest.
    pub pinned: bool,
    pub idempotency_key: Option<String>,
    pub request: Payload,
}

#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    context: Context,
    store: Store,
    config: QueueConfig,
    /// The bell of each function's lane.
    lanes: Mutex<HashMap<Id, mpsc::Sender<()>>>,
    /// Cancelled once no call of an earlier run is marked as running.
    recovered: CancellationToken,
    sweep: Notify,
    backlog: metrics::Gauge,
}

impl Queue {
    pub(super) fn start(context: Context, store: Store, config: QueueConfig) -> Self {
        metrics::describe_gauge!("fn_async_backlog", "Async calls that are queued or running");
        let queue = Self(Arc::new(Shared {
            context,
            store,
            config,
            lanes: Mutex::default(),
            recovered: CancellationToken::new(),
            sweep: Notify::new(),
            backlog: metrics::gauge!("fn_async_backlog"),
        }));
        queue.0.context.tasks.spawn(queue.clone().keep_up());
        queue
    }

    pub fn max_request_bytes(&self) -> usize {
        self.0.config.max_request_bytes
    }

    /// Stores a call. Returns its id, or that of the function's earlier call with the same key.
    pub async fn submit(&self, submission: Submission) -> Result<Id, HttpError> {
        let (id, request) = (submission.id, submission.request);
        let call = AsyncCall {
            id,
            app_id: submission.target.app_id,
            fn_id: submission.target.fn_id,
            revision: submission.target.revision,
            pinned: submission.pinned,
            state: AsyncState::Queued,
            attempts: 0,
            interruptions: 0,
            calls: Vec::new(),
            error: None,
            idempotency_key: submission.idempotency_key,
            result_truncated: false,
            size: request.size(),
            created_at: Time(id.unix_millis().cast_signed()),
            due_at: Some(Time::now()),
            completed_at: None,
        };
        let shared = self.0.clone();
        self.add(call.fn_id, move |db| {
            if let Some(key) = &call.idempotency_key
                && let Some(first) = queue::with_key(db, call.fn_id, key)?
            {
                return Ok(Ok(first));
            }
            if let Some(refusal) = shared.config.refusal(db, &call)? {
                return Ok(Err(refusal));
            }
            queue::insert(db, &call, &request).map(|()| Ok(id))
        })
        .await
    }

    /// Queues a dead letter again, with all its retries.
    pub async fn replay(&self, id: Id) -> Result<AsyncCall, HttpError> {
        let shared = self.0.clone();
        self.add(self.get(id).await?.fn_id, move |db| {
            let mut call = match queue::get(db, id)? {
                Some(call) if call.state == AsyncState::Dead => call,
                Some(_) => return Ok(Err(conflict("Only a dead letter can be replayed"))),
                None => return Ok(Err(not_found())),
            };
            if let Some(refusal) = shared.config.refusal(db, &call)? {
                return Ok(Err(refusal));
            }
            call.replay(Time::now());
            queue::update(db, &call).map(|()| Ok(call))
        })
        .await
    }

    /// Cancels a queued call, or discards a result or a dead letter.
    pub async fn delete(&self, id: Id) -> Result<(), HttpError> {
        let delete = move |db: &_| match queue::get(db, id)?.map(|call| call.state) {
            None => Ok(Err(not_found())),
            Some(AsyncState::Running) => Ok(Err(conflict("A running call cannot be deleted"))),
            Some(_) => queue::remove(db, id).map(Ok),
        };
        self.write(self.0.store.queue_durability(), delete).await?
    }

    pub async fn get(&self, id: Id) -> Result<AsyncCall, HttpError> {
        let call = self.read(move |db| queue::get(db, id)).await?;
        call.ok_or_else(not_found)
    }

    pub async fn list(&self, filter: Filter, limit: usize) -> Result<Vec<AsyncCall>, StoreError> {
        self.read(move |db| queue::list(db, filter, limit)).await
    }

    /// The reply of a call that has succeeded, and whether it was truncated.
    pub async fn result(&self, id: Id) -> Result<(Payload, bool), HttpError> {
        self.read(move |db| {
            let Some(call) = queue::get(db, id)? else {
                return Ok(Err(not_found()));
            };
            Ok(match call.state {
                AsyncState::Succeeded => Ok((queue::payload(db, id)?, call.result_truncated)),
                AsyncState::Dead => Err(conflict(&format!(
                    "The call is dead, and has no result: {}",
                    call.error.unwrap_or_default()
                ))),
                _ => Err(conflict("The call has not ended yet")),
            })
        })
        .await?
    }

    /// Runs a change that queues a call. It has a task of its own, so that a caller who leaves
    /// cannot leave the call stored and its lane asleep.
    async fn add<T: Send + 'static>(
        &self,
        fn_id: Id,
        change: impl FnOnce(&Connection) -> rusqlite::Result<Result<T, HttpError>> + Send + 'static,
    ) -> Result<T, HttpError> {
        let queue = self.clone();
        let task = tokio::spawn(async move {
            let durability = queue.0.store.queue_durability();
            let added = queue.write(durability, change).await?;
            added.inspect(|_| queue.wake(fn_id))
        });
        task.await.map_err(HttpError::internal)?
    }

    async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let backlog = self.0.backlog.clone();
        let write = self.0.store.write(durability, move |db| {
            let outcome = change(db)?;
            backlog.set(queue::total(db, None, AsyncState::Queued)?.calls as f64);
            Ok(outcome)
        });
        write.await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.0.store.read(|db| Ok(query(db)?)).await
    }
}

impl QueueConfig {
    /// Why there is no room for the call, if there is none.
    fn refusal(&self, db: &Connection, call: &AsyncCall) -> rusqlite::Result<Option<HttpError>> {
        let all = queue::total(db, None, AsyncState::Queued)?;
        let own = queue::total(db, Some(call.fn_id), AsyncState::Queued)?;
        let (setting, limit) = if all.calls >= self.capacity.calls {
            ("FN_ASYNC_MAX_CALLS", self.capacity.calls)
        } else if own.calls >= self.max_calls_per_function {
            ("FN_ASYNC_MAX_CALLS_PER_FN", self.max_calls_per_function)
        } else if all.bytes + call.size > self.capacity.bytes {
            ("FN_ASYNC_MAX_BYTES", self.capacity.bytes)
        } else {
            return Ok(None);
        };
        let message = format!("The async queue is full: {setting} is {limit}");
        Ok(Some(HttpError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            message,
        )))
    }
}

fn not_found() -> HttpError {
    HttpError::not_found("Async call not found")
}

fn conflict(message: &str) -> HttpError {
    HttpError::new(StatusCode::CONFLICT, message.to_owned())
}
