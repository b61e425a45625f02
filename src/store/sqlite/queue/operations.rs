//! The queue's operations, each a transaction around the rules in the model.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use agent::Log;
use async_trait::async_trait;
use rusqlite::Connection;

use super::totals;
use crate::{
    model::{Amount, AsyncCall, AsyncState, CallStatus, Id, Payload, QueueBounds, Time},
    store::{
        AsyncFilter, Claim, Claimed, Queue, QueueChange, QueueError, Settlement, StoreError,
        Trimmed,
        late::Destination,
        sqlite::{Durability, Sqlite, Transaction, journal},
    },
};

#[async_trait]
impl Queue for Sqlite {
    async fn submit(
        &self,
        call: AsyncCall,
        request: Payload,
        bounds: QueueBounds,
    ) -> Result<Id, QueueError> {
        let _here = match self.succession.destination().await {
            Destination::Here(writing) => writing,
            Destination::There(successor) => {
                let (id, change) = (call.id, QueueChange::Submit(call, request));
                return Ok(successor.change_queue(change).await?.unwrap_or(id));
            }
        };
        self.change_queue(self.call_durability, call.size, move |db| {
            if let Some(key) = &call.idempotency_key
                && let Some(first) = super::with_key(db, call.fn_id, key)?
            {
                return Ok(first);
            }
            require_room(db, &call, bounds)?;
            super::insert(db, &call, &request)?;
            Ok(call.id)
        })
        .await
    }

    async fn add_dead_letter(&self, call: AsyncCall, request: Payload) -> Result<(), StoreError> {
        let _here = match self.succession.destination().await {
            Destination::Here(writing) => writing,
            Destination::There(successor) => {
                let change = QueueChange::AddDeadLetter(call, request);
                return successor.change_queue(change).await.map(drop);
            }
        };
        self.change_queue(self.call_durability, call.size, move |db| {
            super::insert(db, &call, &request)?;
            Ok(super::update(db, &call)?)
        })
        .await
    }

    async fn has_unfinished_tick(&self, trigger_id: Id) -> Result<bool, StoreError> {
        self.query(move |db| super::has_unfinished_tick(db, trigger_id))
            .await
    }

    async fn replay(&self, id: Id, bounds: QueueBounds) -> Result<AsyncCall, QueueError> {
        self.change_queue(self.call_durability, 0, move |db| {
            let mut call = existing(db, id)?;
            call.replay(Time::now())?;
            require_room(db, &call, bounds)?;
            super::update(db, &call)?;
            Ok(call)
        })
        .await
    }

    async fn cancel_if_queued(&self, id: Id) -> Result<Option<AsyncCall>, QueueError> {
        self.change_queue(self.call_durability, 0, move |db| {
            let mut call = existing(db, id)?;
            let Some(record) = call.cancel_if_queued(Time::now()) else {
                return Ok(None);
            };
            super::update(db, &call)?;
            journal::put(db, &record, &Log::default())?;
            Ok(Some(call))
        })
        .await
    }

    async fn delete(&self, id: Id) -> Result<(), QueueError> {
        self.change_queue(self.call_durability, 0, move |db| {
            existing(db, id)?.require_deletable()?;
            Ok(super::remove(db, id)?)
        })
        .await
    }

    async fn settle_and_claim(
        &self,
        ended: Vec<Settlement>,
        claim: Claim,
    ) -> Result<Claimed, StoreError> {
        let _here = match self.succession.destination().await {
            Destination::Here(writing) => writing,
            Destination::There(successor) => {
                successor.change_queue(QueueChange::Settle(ended)).await?;
                return Ok(Claimed::default());
            }
        };
        let bytes = ended.iter().map(Settlement::size).sum();
        let settled: Vec<_> = ended.iter().map(|it| it.call.id).collect();
        // If a power cut undoes this write, the calls run again.
        let change = self.change_queue(Durability::Buffered, bytes, move |db| {
            for Settlement { call, result } in &ended {
                super::update(db, call)?;
                if let Some(result) = result {
                    super::replace_payload(db, call.id, result)?;
                }
            }
            let (now, mut calls, mut unreadable) = (Time::now(), Vec::new(), Vec::new());
            for mut call in super::due(db, claim.fn_id, now, claim.limit)? {
                match (call.state, super::payload(db, call.id)?) {
                    (AsyncState::Queued, Some(request)) => {
                        call.begin(claim.latest_revision);
                        calls.push((call.clone(), request));
                    }
                    (AsyncState::Queued, None) => call.give_up(NO_PAYLOAD.into(), now),
                    // Its row cannot be read, as its error says.
                    _ => call.give_up(call.error.clone().unwrap_or_default(), now),
                }
                super::update(db, &call)?;
                unreadable.extend((call.state == AsyncState::Dead).then_some(call));
            }
            Ok(Claimed {
                calls,
                unreadable,
                next_due: super::next_due(db, claim.fn_id)?,
            })
        });
        change.await.inspect(|_| {
            if let Some(inherited) = &self.inherited {
                inherited.lock().retain(|id| !settled.contains(id));
            }
        })
    }

    async fn get(&self, id: Id) -> Result<Option<AsyncCall>, StoreError> {
        self.query(move |db| super::get(db, id)).await
    }

    async fn list(&self, filter: AsyncFilter, limit: usize) -> Result<Vec<AsyncCall>, StoreError> {
        self.query(move |db| super::list(db, filter, limit)).await
    }

    async fn result(&self, id: Id) -> Result<(AsyncCall, Payload), QueueError> {
        self.read(move |db| {
            let call = existing(db, id)?;
            call.require_result()?;
            Ok((call, existing_payload(db, id)?))
        })
        .await
    }

    async fn request(&self, id: Id) -> Result<Payload, QueueError> {
        self.read(move |db| {
            existing(db, id)?.require_request()?;
            existing_payload(db, id)
        })
        .await
    }

    async fn dead_letter_counts(&self) -> Result<Vec<(Id, u64)>, StoreError> {
        self.query(totals::dead_letters).await
    }

    async fn pinned_revisions(&self, fn_id: Id) -> Result<BTreeSet<u32>, StoreError> {
        self.query(move |db| super::pinned_revisions(db, fn_id))
            .await
    }

    async fn functions(&self) -> Result<Vec<Id>, StoreError> {
        self.query(totals::functions).await
    }

    async fn functions_with_work(&self) -> Result<Vec<Id>, StoreError> {
        self.functions().await
    }

    fn backlog(&self) -> u64 {
        self.backlog.load(Relaxed)
    }

    async fn recover(&self, first_delay: Duration) -> Result<Vec<AsyncCall>, StoreError> {
        let inherited = self.inherited.clone();
        self.change_queue(Durability::Buffered, 0, move |db| {
            let mut interrupted = super::running(db)?;
            if let Some(inherited) = inherited.as_deref().map(|it| it.lock()) {
                interrupted.retain(|call| inherited.contains(&call.id));
                journal::recover(db, |id| inherited.contains(&id))?;
            }
            for call in &mut interrupted {
                // One whose row cannot be read is dead already.
                if call.state == AsyncState::Running {
                    call.interrupt(first_delay, Time::now());
                }
                super::update(db, call)?;
                if journal::get(db, call.attempt_id())?.is_none() {
                    journal::put(db, &call.record(CallStatus::Lost), &Log::default())?;
                }
            }
            Ok(interrupted)
        })
        .await
    }

    async fn forget_function(&self, fn_id: Id) -> Result<(), StoreError> {
        let batch =
            move |db: &mut Transaction| Ok::<_, StoreError>(totals::forget_function(db, fn_id)?);
        while self.change_queue(Durability::Buffered, 0, batch).await? > 0 {}
        Ok(())
    }

    async fn trim(
        &self,
        state: AsyncState,
        ended_by: Time,
        limit: Amount,
    ) -> Result<Trimmed, StoreError> {
        let batch = move |db: &mut Transaction| {
            let count = totals::trim(db, state, ended_by, limit)?;
            Ok::<_, StoreError>((count, totals::oldest(db, state)?))
        };
        let mut removed = 0;
        loop {
            match self.change_queue(Durability::Buffered, 0, batch).await? {
                (0, oldest) => return Ok(Trimmed { removed, oldest }),
                (count, _) => removed += count,
            }
        }
    }
}

const NO_PAYLOAD: &str = "the call has no row in the table async_payloads";

impl Sqlite {
    async fn change_queue<T, E>(
        &self,
        durability: Durability,
        payload_bytes: u64,
        change: impl FnOnce(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + From<rusqlite::Error> + Send + 'static,
    {
        let backlog = self.backlog.clone();
        self.write(durability, payload_bytes as usize, move |db| {
            let outcome = change(db)?;
            backlog.store(totals::total(db, None, AsyncState::Queued)?.calls, Relaxed);
            Ok(outcome)
        })
        .await
    }
}

fn existing(db: &Connection, id: Id) -> Result<AsyncCall, QueueError> {
    Ok(super::get(db, id)?.ok_or(AsyncCall::NOT_FOUND)?)
}

fn existing_payload(db: &Connection, id: Id) -> Result<Payload, QueueError> {
    let missing = || StoreError::Sql(NO_PAYLOAD.into());
    Ok(super::payload(db, id)?.ok_or_else(missing)?)
}

fn require_room(db: &Connection, call: &AsyncCall, bounds: QueueBounds) -> Result<(), QueueError> {
    let all = totals::total(db, None, AsyncState::Queued)?;
    let own = totals::total(db, Some(call.fn_id), AsyncState::Queued)?;
    Ok(bounds.require_room(all, own.calls, call.size)?)
}

impl From<rusqlite::Error> for QueueError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.into())
    }
}
