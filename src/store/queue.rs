//! Async calls: those that wait, the results of those that succeeded, and the dead letters.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;

use super::StoreError;
use crate::model::{
    Amount, AsyncCall, AsyncState, Id, Payload, QueueBounds, QueueFull, Refusal, Time,
};

/// An implementation makes each operation atomic. The rules are those of [`AsyncCall`] and
/// [`QueueBounds`]. A call that cannot be read appears as a dead letter whose error says why.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Adds a new call, as durably as a call's record. Returns its id, or that of the function's
    /// earlier call with the same idempotency key.
    async fn submit(
        &self,
        call: AsyncCall,
        request: Payload,
        bounds: QueueBounds,
    ) -> Result<Id, QueueError>;

    /// Adds a call that failed without having been queued. Only [`Self::trim`] bounds these.
    async fn add_dead_letter(&self, call: AsyncCall, request: Payload) -> Result<(), StoreError>;

    /// Whether a call of this timer is queued or running.
    async fn has_unfinished_tick(&self, trigger_id: Id) -> Result<bool, StoreError>;

    /// Queues a dead letter again.
    async fn replay(&self, id: Id, bounds: QueueBounds) -> Result<AsyncCall, QueueError>;

    /// Applies [`AsyncCall::cancel_if_queued`], and stores the record that it gives. Returns the call
    /// if it was queued.
    async fn cancel_if_queued(&self, id: Id) -> Result<Option<AsyncCall>, QueueError>;

    /// Cancels a queued call, or discards a result or a dead letter.
    async fn delete(&self, id: Id) -> Result<(), QueueError>;

    /// Stores the attempts that have `ended`, then marks as running the calls that have been due
    /// the longest. They are one operation so that a busy function costs one commit a turn.
    async fn settle_and_claim(
        &self,
        ended: Vec<Settlement>,
        claim: Claim,
    ) -> Result<Claimed, StoreError>;

    async fn get(&self, id: Id) -> Result<Option<AsyncCall>, StoreError>;

    /// Up to `limit` calls, newest first.
    async fn list(&self, filter: AsyncFilter, limit: usize) -> Result<Vec<AsyncCall>, StoreError>;

    /// A call that has succeeded, and its reply.
    async fn result(&self, id: Id) -> Result<(AsyncCall, Payload), QueueError>;

    /// A call that has not succeeded, and its request.
    async fn request(&self, id: Id) -> Result<Payload, QueueError>;

    /// How many dead letters each function has, of those that have had any.
    async fn dead_letter_counts(&self) -> Result<Vec<(Id, u64)>, StoreError>;

    /// The revisions that a function's unfinished calls and dead letters name by number.
    async fn pinned_revisions(&self, fn_id: Id) -> Result<BTreeSet<u32>, StoreError>;

    /// The functions that have had async calls, and have not been forgotten.
    async fn functions(&self) -> Result<Vec<Id>, StoreError>;

    /// Those that may have a call which is due.
    async fn functions_with_work(&self) -> Result<Vec<Id>, StoreError>;

    /// How many calls were queued or running at the last change.
    fn backlog(&self) -> u64;

    /// Interrupts the calls that the last run left running, gives each such attempt a `lost` record
    /// if it has none, and returns the calls. It must come before any claim, except after a reload:
    /// then it is for when the old server has gone, and marks that one's detached calls as lost too.
    /// A shared queue may be asked at any time, and interrupts the calls of every run that has ended.
    async fn recover(&self, first_delay: Duration) -> Result<Vec<AsyncCall>, StoreError>;

    /// Removes all of a deleted function's calls.
    async fn forget_function(&self, fn_id: Id) -> Result<(), StoreError>;

    /// Removes the calls in a final state that had `ended_by` then, and the oldest beyond `limit`.
    async fn trim(
        &self,
        state: AsyncState,
        ended_by: Time,
        limit: Amount,
    ) -> Result<Trimmed, StoreError>;
}

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Full(#[from] QueueFull),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Debug, Default)]
pub struct AsyncFilter {
    /// Only the calls of these apps.
    pub apps: Option<Vec<Id>>,
    pub state: Option<AsyncState>,
    pub fn_id: Option<Id>,
    /// The last id of the previous page.
    pub before: Option<Id>,
}

/// A call in the state that an attempt left it in. If it has been removed, it stays so.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Settlement {
    pub call: AsyncCall,
    pub result: Option<Payload>,
}

impl Settlement {
    pub fn size(&self) -> u64 {
        self.result.as_ref().map_or(0, Payload::size)
    }
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub fn_id: Id,
    pub latest_revision: u32,
    pub limit: usize,
}

#[derive(Default)]
pub struct Claimed {
    /// Each with its request.
    pub calls: Vec<(AsyncCall, Payload)>,
    /// Those that were due, and have become dead letters since they cannot be read.
    pub unreadable: Vec<AsyncCall>,
    /// When the first of the function's calls that are still queued is due.
    pub next_due: Option<Time>,
}

pub struct Trimmed {
    pub removed: u64,
    /// When the oldest call that is left ended.
    pub oldest: Option<Time>,
}
