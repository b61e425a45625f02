//! The journal: a record and a log for every call.

use std::{cmp::Reverse, collections::BTreeMap, fmt, str::FromStr, time::Duration};

use agent::Log;
use async_trait::async_trait;

use super::StoreError;
use crate::model::{Call, CallFilter, CallStatus, Id, SoughtText, Tally, Whose, Window};

/// How long a list may look for its calls, so that every reply comes within a second.
pub const SEARCH_TIME: Duration = Duration::from_millis(850);

/// Of all calls together. The oldest logs go first, and their records stay.
pub(super) const MAX_LOG_BYTES: i64 = 1 << 30;

/// Every read sees every record whose [`Journal::record`] has returned on this node. A record that cannot be
/// read appears as a failed call whose error says why.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Why a call that began now could not be recorded, and so should not run. It never waits.
    fn can_record(&self) -> Result<(), StoreError>;

    /// Stores a call's record and log, unless its app has been deleted. It replaces an earlier
    /// record of the call, except that `running` replaces nothing.
    ///
    /// Whatever is written to the store afterwards is never kept without it. Once polled, the write
    /// goes ahead even if the future is dropped.
    async fn record(&self, call: Call, log: Log) -> Result<(), StoreError>;

    async fn get(&self, id: Id) -> Result<Option<Call>, StoreError>;

    /// `None` if there is no such call, or its log was removed to make room for newer ones.
    async fn log(&self, id: Id) -> Result<Option<Vec<u8>>, StoreError>;

    /// Up to `limit` records, newest first, or as many as are found in [`SEARCH_TIME`].
    async fn list(&self, filter: CallFilter, limit: usize) -> Result<Found, StoreError>;

    /// The same for the first calls to end after `cursor`, with the cursor to go on from.
    async fn follow(
        &self,
        filter: CallFilter,
        cursor: Cursor,
        limit: usize,
    ) -> Result<(Found, Cursor), StoreError>;

    /// A tally for each step of the window. It counts calls whose records have been removed, too.
    async fn history(&self, whose: Whose, window: Window) -> Result<Vec<Tally>, StoreError>;

    /// The point after every call that has ended so far.
    async fn end(&self) -> Result<Cursor, StoreError>;
}

#[derive(Debug, Default, PartialEq)]
pub struct Found {
    pub calls: Vec<Call>,
    /// In a search for text, the line of each call that has it.
    pub lines: BTreeMap<Id, String>,
    /// The last call that was looked at, if time ran out before the page was full.
    pub stopped_at: Option<Id>,
}

impl Found {
    /// Adds a call, unless it lacks the text. Only for that is its log read.
    pub fn add<E>(
        &mut self,
        call: Call,
        text: Option<&SoughtText>,
        log: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        if let Some(text) = text {
            let Some(line) = text.line_of(&call, &log()?.unwrap_or_default()) else {
                return Ok(());
            };
            self.lines.insert(call.id, line);
        }
        self.calls.push(call);
        Ok(())
    }

    /// Joins two pages of up to `limit` calls, newest first. Of a call that is in both, the record
    /// of its end counts, or else the `later` one.
    pub fn join(&mut self, mut later: Self, limit: usize) {
        self.stopped_at = self.stopped_at.max(later.stopped_at);
        self.lines.append(&mut later.lines);
        let calls = &mut self.calls;
        calls.splice(..0, later.calls);
        // The next page begins there.
        calls.retain(|call| Some(call.id) >= self.stopped_at);
        calls.sort_by_key(|call| (Reverse(call.id), call.status == CallStatus::Running));
        calls.dedup_by_key(|call| call.id);
        calls.truncate(limit);
        (self.lines).retain(|id, _| calls.iter().any(|call| call.id == *id));
        self.stopped_at.take_if(|_| calls.len() == limit);
    }
}

/// A point in the order in which calls end. The default is before every call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Counts calls as they end.
    pub(super) number: i64,
    /// The time in the greatest id known to have ended by then.
    pub(super) newest_millis: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a cursor")]
pub struct InvalidCursor;

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.number, self.newest_millis)
    }
}

impl FromStr for Cursor {
    type Err = InvalidCursor;

    fn from_str(text: &str) -> Result<Self, InvalidCursor> {
        let (number, millis) = text.split_once('-').ok_or(InvalidCursor)?;
        Ok(Self {
            number: number.parse().map_err(|_| InvalidCursor)?,
            newest_millis: millis.parse().map_err(|_| InvalidCursor)?,
        })
    }
}
