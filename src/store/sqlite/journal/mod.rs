//! Calls' records: appended to a file as calls end, and indexed into rows behind.

mod counters;
pub mod entry;
mod follow;
mod history;
mod index;
mod logs;
mod query;
pub mod ring;
mod row;
mod search;
mod sweep;
mod view;

use std::{collections::HashSet, sync::Arc, time::Instant};

use agent::Log;
use async_trait::async_trait;
use rusqlite::{Connection, Result};

use self::counters::Head;
pub use self::view::View;
pub use self::{
    counters::Counters,
    index::{complete_snapshot, index, open_left, replay},
    query::{get, log, running},
    sweep::{Retention, Sweep},
};
#[cfg(test)]
pub use self::{
    follow::{end, ended_after},
    search::list,
};
use super::{Durability, PendingWrite, Sqlite, Transaction, Write};
use crate::{
    model::{Amount, Call, CallFilter, CallStatus, Id, Tally, Whose, Window},
    store::{Cursor, Found, Journal, StoreError, journal::SEARCH_TIME, late::Destination},
};

#[async_trait]
impl Journal for Sqlite {
    fn can_record(&self) -> Result<(), StoreError> {
        match self.succession.has_happened() {
            true => Ok(()),
            false => self.writer.check(),
        }
    }

    async fn record(&self, call: Call, log: Log) -> Result<(), StoreError> {
        if self.call_durability == Durability::Buffered && self.writer.append(&call, &log) {
            return Ok(());
        }
        let _here = match self.succession.destination().await {
            Destination::Here(writing) => writing,
            Destination::There(successor) => return Box::pin(successor.record(call, &log)).await,
        };
        // What is slow to write, or must be synced, waits for a commit on the writer's thread.
        let (record, outcome) = Write::record(call, log);
        self.writer
            .submit(PendingWrite::new(record, self.call_durability, 0))?;
        outcome.await.map_err(|_| StoreError::Panicked)?
    }

    async fn get(&self, id: Id) -> Result<Option<Call>, StoreError> {
        self.view(move |view| view.get(id)).await
    }

    async fn log(&self, id: Id) -> Result<Option<Vec<u8>>, StoreError> {
        self.view(move |view| view.log(id)).await
    }

    async fn list(&self, filter: CallFilter, limit: usize) -> Result<Found, StoreError> {
        self.search(move |view, deadline| view.list(&filter, limit, deadline))
            .await
    }

    async fn follow(
        &self,
        filter: CallFilter,
        cursor: Cursor,
        limit: usize,
    ) -> Result<(Found, Cursor), StoreError> {
        self.search(move |view, deadline| view.follow(&filter, cursor, limit, deadline))
            .await
    }

    async fn history(&self, whose: Whose, window: Window) -> Result<Vec<Tally>, StoreError> {
        self.search(move |view, _| view.history(&whose, &window))
            .await
    }

    async fn end(&self) -> Result<Cursor, StoreError> {
        self.view(|view| view.end()).await
    }
}

impl Sqlite {
    /// The first calls to end after `cursor`, each with its log unless that has been removed, and
    /// the cursor to go on from. They stop with the one whose log reaches the `most` bytes.
    pub async fn records_after(
        &self,
        cursor: Cursor,
        most: Amount,
    ) -> Result<(Vec<(Call, Option<Vec<u8>>)>, Cursor), StoreError> {
        self.view(move |view| {
            let (calls, next) = view.ended_after(None, cursor, most.calls as usize)?;
            let (mut records, mut bytes) = (Vec::new(), 0);
            for call in calls {
                if bytes >= most.bytes {
                    let next = view.ended_after(None, cursor, records.len())?.1;
                    return Ok((records, next));
                }
                let log = view.log(call.id)?;
                bytes += log.as_ref().map_or(0, Vec::len) as u64;
                records.push((call, log));
            }
            Ok((records, next))
        })
        .await
    }

    /// The detached calls that have not ended.
    pub async fn running_records(&self) -> Result<Vec<Call>, StoreError> {
        self.query(running).await
    }

    /// [`Self::view`] for a query that may take long. Its time includes the wait for its turn.
    async fn search<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View, Instant) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let deadline = Instant::now() + SEARCH_TIME;
        let turn = self.searches.clone().acquire_owned().await;
        self.view(move |view| {
            let _turn = turn;
            query(view, deadline)
        })
        .await
    }

    /// Runs `query` on every record that has been acknowledged.
    async fn view<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let end = self.writer.ring.waiting().end;
        match self.catch_up().await {
            Ok(()) => self.query(|db| query(&View::of(db))).await,
            Err(cause @ (StoreError::Overloaded | StoreError::Closed)) => Err(cause),
            Err(cause) => {
                let (ring, is_node) = (self.writer.ring.clone(), self.is_node);
                let read = move |db: &Connection| {
                    Ok(query(
                        &View::with_journal(db, &ring, end, is_node)?.ok_or(cause)?,
                    )?)
                };
                self.read(read).await
            }
        }
    }

    /// Has the journal indexed now, if anything waits in it.
    pub(super) async fn catch_up(&self) -> Result<(), StoreError> {
        if self.writer.ring.waiting().is_empty() {
            return Ok(());
        }
        self.write(Durability::Buffered, 0, |_| Ok(())).await
    }
}

/// What the writer keeps in memory of the journal.
pub struct WriteState {
    /// As of the open transaction.
    head: Head,
    pub counters: Arc<Counters>,
    /// Apps that were found to exist, so that a record costs no query.
    known_apps: HashSet<Id>,
    /// The apps are in a shared database, which leaves out the records of those that are gone.
    pub takes_any_app: bool,
}

impl WriteState {
    pub fn read(db: &Connection) -> Result<Self> {
        Head::read(db).map(|head| Self {
            head,
            counters: Arc::new(Counters::new(head)),
            known_apps: HashSet::new(),
            takes_any_app: false,
        })
    }

    pub fn commit(&self) {
        self.counters.advance(self.head);
    }

    /// Takes back what a failed commit counted, or retention would make room for it.
    pub fn roll_back(&mut self) {
        self.head = self.counters.head();
    }
}

/// Writes a call's record and log, unless its app has been deleted meanwhile.
pub fn put(transaction: &mut Transaction, call: &Call, log: &Log) -> Result<()> {
    if has_app(transaction.db, transaction.journal, call.app_id)? {
        replace(transaction, call, log)?;
    }
    Ok(())
}

fn has_app(db: &Connection, state: &mut WriteState, app_id: Id) -> Result<bool> {
    if !state.takes_any_app && !state.known_apps.contains(&app_id) {
        let mut app = db.prepare_cached("SELECT 1 FROM apps WHERE id = ?")?;
        if !app.exists([app_id.to_string()])? {
            return Ok(false);
        }
        state.known_apps.insert(app_id);
    }
    Ok(true)
}

/// Writes in place of any earlier record of the call, except that `running` replaces nothing.
fn replace(transaction: &mut Transaction, call: &Call, log: &Log) -> Result<()> {
    let (db, head) = (transaction.db, &mut transaction.journal.head);
    let mut place = head.place(call);
    if !log.is_empty() {
        place.log = Some(logs::insert(db, head, call.id, log)?);
    }
    if row::insert(db, call, &place)? {
        return Ok(());
    }
    if call.status == CallStatus::Running {
        db.execute("DELETE FROM call_logs WHERE position = ?", [place.log])?;
        return Ok(());
    }
    db.prepare_cached(
        "DELETE FROM call_logs WHERE position = (SELECT log FROM calls WHERE id = ?1) \
         AND call_id = ?1",
    )?
    .execute([call.id])?;
    db.prepare_cached("DELETE FROM calls WHERE id = ?")?
        .execute([call.id])?;
    row::insert(db, call, &place).map(drop)
}

/// Hides an app's records at once. They are removed in the background, a batch at a time.
pub fn forget_app(transaction: &mut Transaction, app_id: Id) -> Result<()> {
    transaction.execute("INSERT OR IGNORE INTO forgotten_apps VALUES (?)", [app_id])?;
    transaction.journal.known_apps.remove(&app_id);
    transaction.journal.head.ask_for_sweep();
    Ok(())
}

/// Ends the calls that a crash left running.
pub fn recover(transaction: &mut Transaction, is_lost: impl Fn(Id) -> bool) -> Result<()> {
    let running = query::running(transaction)?;
    for call in running.into_iter().filter(|call| is_lost(call.id)) {
        let log = log(transaction, call.id)?.unwrap_or_default();
        replace(transaction, &call.lost(), &log.into())?;
    }
    Ok(())
}
