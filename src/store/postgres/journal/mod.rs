//! The records of all nodes' calls. Each node commits its own, and copies them here.

mod copier;
mod history;
mod search;

use std::collections::HashSet;

use agent::Log;
use async_trait::async_trait;
use tokio_postgres::Row;

pub use self::copier::{Copier, next_batch};
use super::{
    Postgres,
    connection::{Connection, Result, Values, column, first, from_json, pair, signed, to_json},
};
use crate::{
    model::{Call, CallFilter, CallKind, CallStatus, Id, Tally, Whose, Window},
    store::{Cursor, Found, Journal},
};

/// What [`call`] reads.
pub const COLUMNS: &str = "id, app_id, fn_id, document";
/// `IS TRUE` keeps the planner off `calls_by_app`, which it would read whole for each span of a search.
const VISIBLE: &str = "(app_id IN (SELECT id FROM definitions WHERE key LIKE 'app/%')) IS TRUE";

pub struct Record {
    pub call: Call,
    /// `None` if it has been removed.
    pub log: Option<Vec<u8>>,
}

impl Record {
    pub fn without_log(call: Call) -> Self {
        let log = Some(Vec::new());
        Self { call, log }
    }
}

/// A node answers for its own calls without asking the database, so that no call waits for it.
#[async_trait]
impl Journal for Postgres {
    fn can_record(&self) -> Result<()> {
        self.local.can_record()
    }

    async fn record(&self, call: Call, log: Log) -> Result<()> {
        self.local.record(call, log).await
    }

    async fn get(&self, id: Id) -> Result<Option<Call>> {
        if let Some(own) = self.own_record(id).await? {
            return Ok(Some(own));
        }
        let select = format!("SELECT {COLUMNS} FROM calls WHERE id = $1 AND {VISIBLE}");
        self.pool.get().await?.optional(&select, &[&id], call).await
    }

    async fn log(&self, id: Id) -> Result<Option<Vec<u8>>> {
        if self.own_record(id).await?.is_some() {
            return self.local.log(id).await;
        }
        let select = format!(
            "SELECT CASE WHEN has_log THEN text ELSE '' END FROM calls LEFT JOIN call_logs USING (id)
             WHERE id = $1 AND {VISIBLE}"
        );
        let log = self
            .pool
            .get()
            .await?
            .optional(&select, &[&id], first)
            .await?;
        Ok(log.flatten())
    }

    async fn list(&self, filter: CallFilter, limit: usize) -> Result<Found> {
        search::list(&mut self.reader().await?, &filter, limit).await
    }

    async fn follow(
        &self,
        filter: CallFilter,
        cursor: Cursor,
        limit: usize,
    ) -> Result<(Found, Cursor)> {
        search::follow(&mut self.reader().await?, &filter, cursor, limit).await
    }

    async fn history(&self, whose: Whose, window: Window) -> Result<Vec<Tally>> {
        history::read(&mut self.reader().await?, &whose, &window).await
    }

    async fn end(&self) -> Result<Cursor> {
        let last = "SELECT number FROM call_count";
        (self.reader().await?.one(last, &[], first).await).map(search::cursor_at)
    }
}

impl Postgres {
    async fn own_record(&self, id: Id) -> Result<Option<Call>> {
        if self.handed_over.is_cancelled() {
            return Ok(None);
        }
        Ok((self.local.get(id).await?).filter(|call| self.knows_app(call.app_id)))
    }

    /// A connection that sees what this node has recorded.
    async fn reader(&self) -> Result<Connection> {
        self.await_copy().await;
        self.pool.get().await
    }
}

/// If the document cannot be read, the record says so.
pub fn call(row: &Row) -> Result<Call> {
    let id: Id = column(row, 0)?;
    from_json("calls", id, column(row, 3)?).or_else(|cause| {
        Ok(Call {
            status: CallStatus::Error,
            error: Some(cause.to_string()),
            ..Call::new(id, column(row, 1)?, column(row, 2)?, 0, CallKind::Sync)
        })
    })
}

fn name_of(status: CallStatus) -> String {
    serde_json::json!(status)
        .as_str()
        .unwrap_or_default()
        .into()
}

/// Adds records, which have different ids, inside the caller's transaction, and counts them in the
/// history. A record replaces only a guess at its call's end, so to put it again changes nothing.
pub async fn put(db: &mut Connection, node: Id, records: &[Record]) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let log_bytes = |record: &Record| signed(record.log.as_ref().map_or(0, Vec::len));
    let (count, bytes) = (
        signed(records.len()),
        records.iter().map(log_bytes).sum::<i64>(),
    );
    let reserve = "UPDATE call_count SET number = number + $1, log_bytes = log_bytes + $2
                   RETURNING number - $1, log_bytes - $2";
    let (number, position) = db.one(reserve, &[&count, &bytes], pair::<i64, i64>).await?;

    let insert = format!(
        "INSERT INTO calls
         SELECT id, app_id, fn_id, $1, CASE WHEN status != 'running' THEN $2 + place END, ended_at,
             status, http_status, status != 'success' OR coalesce(http_status, 0) >= 400, has_log, document
         FROM unnest($3::bytea[], $4::bytea[], $5::bytea[], $6::bigint[], $7::text[], $8::integer[],
             $9::boolean[], $10::text[]) WITH ORDINALITY
             AS it (id, app_id, fn_id, ended_at, status, http_status, has_log, document, place)
         WHERE {VISIBLE}
         ON CONFLICT (id) DO UPDATE SET
             (node, number, ended_at, status, http_status, is_notable, has_log, document) =
             (excluded.node, excluded.number, excluded.ended_at, excluded.status,
              excluded.http_status, excluded.is_notable, excluded.has_log, excluded.document)
         WHERE calls.status IN ('running', 'lost') AND excluded.status NOT IN ('running', calls.status)
         RETURNING id"
    );
    let calls = || records.iter().map(|it| &it.call);
    let values: Values = &[
        &node,
        &number,
        &Vec::from_iter(calls().map(|it| it.id)),
        &Vec::from_iter(calls().map(|it| it.app_id)),
        &Vec::from_iter(calls().map(|it| it.fn_id)),
        &Vec::from_iter(calls().map(|it| it.completed_at.unwrap_or(it.created_at).0)),
        &Vec::from_iter(calls().map(|it| name_of(it.status))),
        &Vec::from_iter(calls().map(|it| it.http_status.map(i32::from))),
        &Vec::from_iter(records.iter().map(|it| it.log.as_deref() != Some(&[]))),
        &calls().map(to_json).collect::<Result<Vec<_>>>()?,
    ];
    let added = HashSet::<Id>::from_iter(db.all(&insert, values, first).await?);
    let added = Vec::from_iter(records.iter().filter(|it| added.contains(&it.call.id)));

    let logs = added.iter().filter(|it| log_bytes(it) > 0);
    let (ids, texts): (Vec<_>, Vec<_>) = logs.map(|it| (it.call.id, it.log.as_deref())).unzip();
    if !ids.is_empty() {
        let insert = "
            INSERT INTO call_logs SELECT id, $1::bigint + sum(length(text)) OVER (ORDER BY place), text
            FROM unnest($2::bytea[], $3::bytea[]) WITH ORDINALITY AS it (id, text, place)
            ON CONFLICT (id) DO UPDATE SET position = excluded.position, text = excluded.text";
        db.execute(insert, &[&position, &ids, &texts]).await?;
    }
    history::count(db, &added).await
}
