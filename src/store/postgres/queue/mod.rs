//! The one queue of all nodes. Its rules are in the model, as they are for SQLite.

mod claims;
pub mod row;

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_postgres::Row;

use self::row::COLUMNS;
use super::{
    Postgres,
    connection::{CONNECTIONS, Connection, DEADLINE, Result, Values, column, first, pair, signed},
    journal::{self, Record},
};
use crate::{
    model::{Amount, AsyncCall, AsyncState, Id, Payload, QueueBounds, Time},
    store::{AsyncFilter, Claim, Claimed, Queue, QueueError, Settlement, StoreError, Trimmed},
};

/// The most calls that one statement removes.
const BATCH: i64 = 500;

/// Keeps a burst of new calls from taking all connections, or waiting without bound.
pub struct Submissions {
    waiting: Semaphore,
    writing: Semaphore,
}

impl Default for Submissions {
    fn default() -> Self {
        Self {
            waiting: Semaphore::new(1024),
            writing: Semaphore::new(CONNECTIONS / 2),
        }
    }
}

impl Submissions {
    async fn enter(&self) -> Result<SemaphorePermit<'_>> {
        let _place = self.waiting.try_acquire().or(Err(StoreError::Overloaded))?;
        let turn = timeout(DEADLINE, self.writing.acquire()).await.ok();
        turn.and_then(Result::ok).ok_or(StoreError::Overloaded)
    }
}

#[async_trait]
impl Queue for Postgres {
    async fn submit(
        &self,
        call: AsyncCall,
        request: Payload,
        bounds: QueueBounds,
    ) -> Result<Id, QueueError> {
        let _turn = self.submissions.enter().await?;
        let mut db = self.pool.get().await?;
        let earlier =
            "SELECT id FROM async_calls WHERE id = $1 OR fn_id = $2 AND idempotency_key = $3";
        let key = call.idempotency_key.as_ref().map(String::as_bytes);
        let values: Values = &[&call.id, &call.fn_id, &key];
        // It goes round again only if the earlier call is deleted at that very moment.
        loop {
            let room = self.require_room(&mut db, &call, bounds).await;
            if room.is_ok() && row::insert(&mut db, &call, &request).await? {
                self.backlog.fetch_add(1, Relaxed);
                return Ok(call.id);
            }
            match db.optional(earlier, values, first).await? {
                Some(id) => return Ok(id),
                None => room?,
            }
        }
    }

    async fn add_dead_letter(&self, call: AsyncCall, request: Payload) -> Result<()> {
        (row::insert(&mut self.pool.get().await?, &call, &request).await).map(drop)
    }

    async fn has_unfinished_tick(&self, trigger_id: Id) -> Result<bool> {
        let any = "SELECT EXISTS (SELECT FROM async_calls WHERE tick_of = $1 AND state < 2)";
        self.pool.get().await?.one(any, &[&trigger_id], first).await
    }

    async fn replay(&self, id: Id, bounds: QueueBounds) -> Result<AsyncCall, QueueError> {
        let (mut db, mut call) = self.lock(id).await?;
        call.replay(Time::now())?;
        self.require_room(&mut db, &call, bounds).await?;
        row::update(&mut db, self.run, &[&call]).await?;
        db.commit().await?;
        Ok(call)
    }

    async fn cancel_if_queued(&self, id: Id) -> Result<Option<AsyncCall>, QueueError> {
        let (mut db, mut call) = self.lock(id).await?;
        let Some(record) = call.cancel_if_queued(Time::now()) else {
            return Ok(None);
        };
        row::update(&mut db, self.run, &[&call]).await?;
        journal::put(&mut db, self.node(), &[Record::without_log(record)]).await?;
        db.commit().await?;
        Ok(Some(call))
    }

    async fn delete(&self, id: Id) -> Result<(), QueueError> {
        let (mut db, call) = self.lock(id).await?;
        call.require_deletable()?;
        (db.execute("DELETE FROM async_calls WHERE id = $1", &[&id])).await?;
        Ok(db.commit().await?)
    }

    async fn settle_and_claim(&self, ended: Vec<Settlement>, claim: Claim) -> Result<Claimed> {
        self.turn(ended, claim).await
    }

    async fn get(&self, id: Id) -> Result<Option<AsyncCall>> {
        let select = format!("SELECT {COLUMNS} FROM async_calls WHERE id = $1");
        (self.pool.get().await?.optional(&select, &[&id], row::call)).await
    }

    async fn list(&self, filter: AsyncFilter, limit: usize) -> Result<Vec<AsyncCall>> {
        let select = format!(
            "SELECT {COLUMNS} FROM async_calls
             WHERE ($1::smallint IS NULL OR state = $1) AND ($2::bytea IS NULL OR fn_id = $2)
             AND ($3::bytea[] IS NULL OR app_id = ANY($3)) AND ($4::bytea IS NULL OR id < $4)
             ORDER BY id DESC LIMIT $5"
        );
        let (state, limit) = (filter.state.map(|it| it as i16), signed(limit));
        let values: Values = &[&state, &filter.fn_id, &filter.apps, &filter.before, &limit];
        self.pool.get().await?.all(&select, values, row::call).await
    }

    async fn result(&self, id: Id) -> Result<(AsyncCall, Payload), QueueError> {
        let (call, reply) = self.with_payload(id).await?;
        call.require_result()?;
        Ok((call, reply))
    }

    async fn request(&self, id: Id) -> Result<Payload, QueueError> {
        let (call, request) = self.with_payload(id).await?;
        call.require_request()?;
        Ok(request)
    }

    async fn dead_letter_counts(&self) -> Result<Vec<(Id, u64)>> {
        let count = |row: &Row| Ok((first(row)?, column::<i64>(row, 1)?.cast_unsigned()));
        let select = "SELECT fn_id, greatest(calls[3], 0) FROM async_totals";
        self.pool.get().await?.all(select, &[], count).await
    }

    async fn pinned_revisions(&self, fn_id: Id) -> Result<BTreeSet<u32>> {
        let select = "SELECT DISTINCT pinned_revision FROM async_calls
                      WHERE fn_id = $1 AND pinned_revision IS NOT NULL AND state != 2";
        let numbers = (self.pool.get().await?.all(select, &[&fn_id], first::<i64>)).await?;
        Ok(numbers
            .into_iter()
            .filter_map(|it| it.try_into().ok())
            .collect())
    }

    async fn functions(&self) -> Result<Vec<Id>> {
        let select = "SELECT fn_id FROM async_totals";
        self.pool.get().await?.all(select, &[], first).await
    }

    async fn functions_with_work(&self) -> Result<Vec<Id>> {
        let select = "
            SELECT fn_id, calls[1], coalesce((
                SELECT min(at) FROM async_calls WHERE fn_id = async_totals.fn_id AND state = 0
            ) <= $1, false) FROM async_totals WHERE calls[1] > 0";
        let read = |row: &Row| Ok((pair::<Id, i64>(row)?, column::<bool>(row, 2)?));
        let all = (self.pool.get().await?.all(select, &[&Time::now().0], read)).await?;
        let backlog: i64 = all.iter().map(|((_, calls), _)| calls).sum();
        self.backlog.store(backlog.cast_unsigned(), Relaxed);
        let due = all.into_iter().filter(|(_, is_due)| *is_due);
        Ok(due.map(|((fn_id, _), _)| fn_id).collect())
    }

    fn backlog(&self) -> u64 {
        self.backlog.load(Relaxed)
    }

    async fn recover(&self, first_delay: Duration) -> Result<Vec<AsyncCall>> {
        self.take_over(first_delay).await
    }

    async fn forget_function(&self, fn_id: Id) -> Result<()> {
        let mut db = self.pool.get().await?;
        // The function may be one that this node has yet to hear of.
        let is_gone = "fn_id = $1 AND $1 NOT IN (SELECT id FROM definitions)";
        let calls = format!(
            "DELETE FROM async_calls WHERE id IN (
                 SELECT id FROM async_calls WHERE {is_gone} LIMIT {BATCH} FOR UPDATE SKIP LOCKED
             )"
        );
        while db.execute(&calls, &[&fn_id]).await? > 0 {}
        let totals = format!("DELETE FROM async_totals WHERE {is_gone} AND 0 >= ALL(calls)");
        db.execute(&totals, &[&fn_id]).await.map(drop)
    }

    async fn trim(&self, state: AsyncState, ended_by: Time, limit: Amount) -> Result<Trimmed> {
        let (mut db, state) = (self.pool.get().await?, state as i16);
        // Nodes that trim at once choose the same calls, and so remove no more than one would.
        let trim = format!(
            "WITH total AS (
                 SELECT sum(calls[$1::smallint]) AS calls, sum(bytes[$1]) AS bytes FROM async_totals
             ), oldest AS (
                 SELECT id, at, count(*) OVER earlier AS calls,
                     coalesce(sum(bytes) OVER earlier, 0) AS bytes
                 FROM (SELECT * FROM async_calls WHERE state = $1 ORDER BY at LIMIT {BATCH}) AS it
                 WINDOW earlier AS (ORDER BY at, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
             )
             DELETE FROM async_calls WHERE state = $1 AND id IN (
                 SELECT id FROM oldest, total WHERE at <= $2
                 OR total.calls - oldest.calls > $3::bigint OR total.bytes - oldest.bytes > $4::bigint
             )"
        );
        let values: Values = &[
            &state,
            &ended_by.0,
            &signed(limit.calls),
            &signed(limit.bytes),
        ];
        let mut removed = 0;
        while let count @ 1.. = db.execute(&trim, values).await? {
            removed += count;
        }
        let oldest = "SELECT min(at) FROM async_calls WHERE state = $1";
        let oldest = (db.one(oldest, &[&state], first::<Option<i64>>).await?).map(Time);
        Ok(Trimmed { removed, oldest })
    }
}

impl Postgres {
    async fn lock(&self, id: Id) -> Result<(Connection, AsyncCall), QueueError> {
        let mut db = self.pool.begin().await?;
        let select = format!("SELECT {COLUMNS} FROM async_calls WHERE id = $1 FOR UPDATE");
        let call = db.optional(&select, &[&id], row::call).await?;
        Ok((db, call.ok_or(AsyncCall::NOT_FOUND)?))
    }

    async fn with_payload(&self, id: Id) -> Result<(AsyncCall, Payload), QueueError> {
        let select = format!(
            "SELECT {COLUMNS}, headers, body FROM async_calls LEFT JOIN async_payloads USING (id)
             WHERE id = $1"
        );
        let found = (self
            .pool
            .get()
            .await?
            .optional(&select, &[&id], row::with_payload))
        .await?;
        let (call, payload) = found.ok_or(AsyncCall::NOT_FOUND)?;
        Ok((
            call,
            payload.ok_or(StoreError::Sql(claims::NO_PAYLOAD.into()))?,
        ))
    }

    /// It takes no lock, so calls that arrive together may all get the last place.
    async fn require_room(
        &self,
        db: &mut Connection,
        call: &AsyncCall,
        bounds: QueueBounds,
    ) -> Result<(), QueueError> {
        let select = "SELECT sum(calls[1])::bigint, sum(bytes[1])::bigint,
                      max(calls[1]) FILTER (WHERE fn_id = $1) FROM async_totals";
        let amounts = |row: &Row| {
            let amount = |at| column(row, at).map(|it: Option<i64>| it.unwrap_or(0).max(0));
            Ok([amount(0)?, amount(1)?, amount(2)?].map(i64::cast_unsigned))
        };
        let [calls, bytes, own] = db.one(select, &[&call.fn_id], amounts).await?;
        self.backlog.store(calls, Relaxed);
        Ok(bounds.require_room(Amount { calls, bytes }, own, call.size)?)
    }
}
