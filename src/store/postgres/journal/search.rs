//! Lists of records. Each goes through a span of them at a time, so that it can stop when its time is up.

use std::{ops::ControlFlow, time::Instant};

use tokio_postgres::Row;

use super::{COLUMNS, VISIBLE, name_of};
use crate::{
    model::{CallFilter, CallStatus, Id},
    store::{
        Cursor, Found,
        journal::SEARCH_TIME,
        postgres::connection::{Connection, Result, Values, column, first, pair, signed},
    },
};

/// How many records one query may pass over. The logs of a search for text come to this process.
const SPAN: i64 = 20_000;
const SPAN_WITH_LOGS: i64 = 250;

/// What an index can narrow by, as `$1` and `$2`.
const INDEXED: &str = "($1::bytea IS NULL OR fn_id = $1) AND (NOT $2 OR is_notable)";

struct Search<'a> {
    filter: &'a CallFilter,
    limit: usize,
    deadline: Instant,
    found: Found,
    /// The id and the number of the last record that was looked at.
    last: Option<(Id, Option<i64>)>,
}

pub fn cursor_at(number: i64) -> Cursor {
    let newest_millis = 0;
    Cursor {
        number,
        newest_millis,
    }
}

pub async fn list(db: &mut Connection, filter: &CallFilter, limit: usize) -> Result<Found> {
    let mut search = Search::new(filter, limit);
    let (lowest, mut before) = search.ids();
    let span_end = format!(
        "SELECT id FROM calls WHERE {INDEXED} AND id >= $3 AND id < $4 ORDER BY id DESC OFFSET $5 LIMIT 1"
    );
    loop {
        let values: Values = &[
            &filter.fn_id,
            &search.is_notable(),
            &lowest,
            &before,
            &search.span(),
        ];
        let floor = db.optional(&span_end, values, first::<Id>).await?;
        let ids = (floor.unwrap_or(lowest), before);
        let flow = search.visit(db, ids, None, "id DESC").await?;
        match (flow, floor) {
            (ControlFlow::Break(()), _) => return Ok(search.stopped()),
            (_, None) => return Ok(search.found),
            (_, Some(floor)) if Instant::now() >= search.deadline => {
                search.last = Some((floor, None));
                return Ok(search.stopped());
            }
            (_, Some(floor)) => before = floor,
        }
    }
}

pub async fn follow(
    db: &mut Connection,
    filter: &CallFilter,
    cursor: Cursor,
    limit: usize,
) -> Result<(Found, Cursor)> {
    let mut search = Search::new(filter, limit);
    let ends =
        "SELECT coalesce((SELECT min(number) - 1 FROM calls), number), number FROM call_count";
    let (start, end) = db.one(ends, &[], pair::<i64, i64>).await?;
    let mut after = cursor.number.max(start);
    while after < end {
        let up_to = end.min(after + search.span());
        let flow = search
            .visit(db, search.ids(), Some((after, up_to)), "number")
            .await?;
        if flow.is_break() {
            let number = search.last.and_then(|it| it.1).unwrap_or(after);
            return Ok((search.stopped(), cursor_at(number)));
        }
        after = up_to;
        if after < end && Instant::now() >= search.deadline {
            let last =
                "SELECT id, number FROM calls WHERE number <= $1 ORDER BY number DESC LIMIT 1";
            search.last = db.optional(last, &[&after], pair).await?;
            return Ok((search.stopped(), cursor_at(after)));
        }
    }
    Ok((search.found, cursor_at(end)))
}

impl<'a> Search<'a> {
    fn new(filter: &'a CallFilter, limit: usize) -> Self {
        Self {
            filter,
            limit,
            deadline: Instant::now() + SEARCH_TIME,
            found: Found::default(),
            last: None,
        }
    }

    fn span(&self) -> i64 {
        self.filter.text.as_ref().map_or(SPAN, |_| SPAN_WITH_LOGS)
    }

    /// The lowest id that may pass, and the first above those that may. An id holds its call's time.
    fn ids(&self) -> (Id, Id) {
        let first_at = |millis: i64| Id::first_at(millis.max(0).cast_unsigned());
        let filter = self.filter;
        let lowest = filter.created_after.map_or(0, |it| it.0.saturating_add(1));
        let before = first_at(filter.created_before.map_or(i64::MAX, |it| it.0));
        (
            first_at(lowest),
            filter.before.map_or(before, |id| id.min(before)),
        )
    }

    fn is_notable(&self) -> bool {
        let (statuses, codes) = (&self.filter.statuses, &self.filter.http_statuses);
        (!statuses.is_empty() && !statuses.contains(&CallStatus::Success))
            || (!codes.is_empty() && codes.iter().all(|range| *range.start() >= 400))
    }

    /// Breaks once the page is full, or the time is up.
    async fn visit(
        &mut self,
        db: &mut Connection,
        (lowest, before): (Id, Id),
        numbers: Option<(i64, i64)>,
        order: &str,
    ) -> Result<ControlFlow<()>> {
        let select = format!(
            "SELECT {COLUMNS}, number, (SELECT text FROM call_logs WHERE $3 AND id = calls.id)
             FROM calls WHERE {INDEXED} AND {VISIBLE} AND id >= $4 AND id < $5
             AND ($6::bigint IS NULL OR number > $6 AND number <= $7)
             AND ($8::bytea[] IS NULL OR (app_id = ANY($8)) IS TRUE)
             AND (cardinality($9::text[]) = 0 OR status = ANY($9))
             AND (cardinality($10::integer[]) = 0 OR http_status = ANY($10))
             ORDER BY {order} LIMIT $11"
        );
        let filter = self.filter;
        let codes = filter.http_statuses.iter().cloned().flatten();
        let room = filter
            .text
            .is_none()
            .then(|| signed(self.limit - self.found.calls.len()));
        let values: Values = &[
            &filter.fn_id,
            &self.is_notable(),
            &filter.text.is_some(),
            &lowest,
            &before,
            &numbers.map(|it| it.0),
            &numbers.map(|it| it.1),
            &filter.apps,
            &Vec::from_iter(filter.statuses.iter().copied().map(name_of)),
            &Vec::from_iter(codes.map(i32::from)),
            &room,
        ];
        db.each(&select, values, |row| self.add(&row)).await
    }

    fn add(&mut self, row: &Row) -> Result<ControlFlow<()>> {
        let (call, text) = (super::call(row)?, self.filter.text.as_ref());
        self.last = Some((call.id, column(row, 4)?));
        self.found.add(call, text, || column(row, 5))?;
        let is_late = text.is_some() && Instant::now() >= self.deadline;
        Ok(match is_late || self.found.calls.len() >= self.limit {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
    }

    fn stopped(mut self) -> Found {
        let is_full = self.found.calls.len() >= self.limit;
        self.found.stopped_at = self.last.filter(|_| !is_full).map(|it| it.0);
        self.found
    }
}
