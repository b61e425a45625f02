//! What a reader sees: every record that has been acknowledged.
//!
//! A reader first has the journal indexed. If the database cannot be written, it indexes what waits
//! into one of its own in memory, asks both the same question, and joins the answers.

use std::time::Instant;

use rusqlite::{Connection, Result};

use super::{
    WriteState, follow, has_app, history,
    index::position,
    query, replace,
    ring::{self, Ring},
    search,
};
use crate::{
    model::{Call, CallFilter, CallStatus, Id, Tally, Whose, Window},
    store::{
        Cursor, Found, StoreError,
        sqlite::{Transaction, schema},
    },
};

/// How many calls a follower's filter is tried on at once, after a page that had too few.
const FOLLOW_BATCH: usize = 1000;

pub struct View<'a> {
    indexed: &'a Connection,
    waiting: Option<Connection>,
}

impl<'a> View<'a> {
    pub fn of(indexed: &'a Connection) -> Self {
        let waiting = None;
        Self { indexed, waiting }
    }

    /// Adds the entries before `end` that the snapshot lacks, or gives `None` if some have left the
    /// ring meanwhile. They get the numbers that they will keep, provided that every transaction
    /// which began before the head reached `end` has ended.
    pub fn with_journal(
        indexed: &'a Connection,
        ring: &Ring,
        end: u64,
        takes_any_app: bool,
    ) -> Result<Option<Self>, StoreError> {
        let near = |from: &u64| end.saturating_sub(*from) <= ring::CAPACITY;
        let Some(from) = position(indexed)?.filter(near) else {
            return Ok(None);
        };
        let db = Connection::open_in_memory()?;
        schema::migrate(&db)?;
        let mut state = WriteState::read(indexed)?;
        state.takes_any_app = takes_any_app;
        let mut rows = Transaction::begin(&db, &mut state)?;
        let found = ring::read(&ring.file, from..end, |call, log| {
            if has_app(indexed, rows.journal, call.app_id)? {
                replace(&mut rows, &call, &log)?;
            }
            Ok(())
        })?;
        let waiting = Some(db);
        Ok((from + found.bytes >= end).then_some(Self { indexed, waiting }))
    }

    pub fn get(&self, id: Id) -> Result<Option<Call>> {
        query::get(self.holder(id)?, id)
    }

    pub fn log(&self, id: Id) -> Result<Option<Vec<u8>>> {
        query::log(self.holder(id)?, id)
    }

    /// The database with the record that counts: the later, except that `running` replaces nothing.
    fn holder(&self, id: Id) -> Result<&Connection> {
        if let Some(waiting) = &self.waiting
            && let Some(later) = query::get(waiting, id)?
            && (later.status != CallStatus::Running || query::get(self.indexed, id)?.is_none())
        {
            return Ok(waiting);
        }
        Ok(self.indexed)
    }

    pub fn list(&self, filter: &CallFilter, limit: usize, deadline: Instant) -> Result<Found> {
        let list = |db| search::list(db, filter, limit, deadline);
        let later = self.waiting.as_ref().map(list).transpose()?;
        let mut found = list(self.indexed)?;
        if let Some(later) = later {
            found.join(later, limit);
        }
        Ok(found)
    }

    /// While the database cannot be written, it lacks the calls that wait in the journal.
    pub fn history(&self, whose: &Whose, window: &Window) -> Result<Vec<Tally>> {
        history::read(self.indexed, whose, window)
    }

    pub fn follow(
        &self,
        filter: &CallFilter,
        mut cursor: Cursor,
        limit: usize,
        deadline: Instant,
    ) -> Result<(Found, Cursor)> {
        let (mut found, mut batch) = (Found::default(), limit);
        loop {
            let (calls, next) = self.ended_after(filter.fn_id, cursor, batch)?;
            let count = calls.len();
            for (call, seen) in calls.into_iter().zip(1..) {
                let id = call.id;
                if filter.admits(&call) {
                    found.add(call, filter.text.as_ref(), || self.log(id))?;
                }
                let is_full = found.calls.len() == limit;
                // Only logs can make one batch slow.
                let may_stop = filter.text.is_some() || seen == batch;
                if is_full || (may_stop && Instant::now() >= deadline) {
                    found.stopped_at = (!is_full).then_some(id);
                    let next = match seen == count {
                        true => next,
                        false => self.ended_after(filter.fn_id, cursor, seen)?.1,
                    };
                    return Ok((found, next));
                }
            }
            if count < batch || batch == 0 {
                return Ok((found, next));
            }
            (cursor, batch) = (next, FOLLOW_BATCH);
        }
    }

    pub(super) fn ended_after(
        &self,
        fn_id: Option<Id>,
        cursor: Cursor,
        limit: usize,
    ) -> Result<(Vec<Call>, Cursor)> {
        let (mut calls, mut next) = follow::ended_after(self.indexed, fn_id, cursor, limit)?;
        if let Some(waiting) = &self.waiting
            && calls.len() < limit
        {
            let (later, end) = follow::ended_after(waiting, fn_id, cursor, limit - calls.len())?;
            calls.extend(later);
            next = further(next, end);
        }
        Ok((calls, next))
    }

    pub fn end(&self) -> Result<Cursor> {
        let waiting = self.waiting.as_ref().map(follow::end).transpose()?;
        let indexed = follow::end(self.indexed)?;
        Ok(further(indexed, waiting.unwrap_or_default()))
    }
}

fn further(one: Cursor, other: Cursor) -> Cursor {
    Cursor {
        number: one.number.max(other.number),
        newest_millis: one.newest_millis.max(other.newest_millis),
    }
}
