//! The queue as rows. No bad row fails a query, since it would hold up all the others.

mod operations;
mod row;
mod totals;

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, Result, ToSql, params};

use super::sql::HAS_ID;
use crate::{
    model::{AsyncCall, Id, Payload, Time},
    store::AsyncFilter,
};

/// Adds a call that has had no attempt yet.
fn insert(db: &Connection, call: &AsyncCall, request: &Payload) -> Result<()> {
    db.prepare_cached("INSERT INTO async_calls VALUES (?,?,?,?,?,?,0,?,0,0,x'',NULL,0,?,?,?)")?
        .execute(params![
            call.id,
            call.app_id,
            call.fn_id,
            call.pinned,
            call.idempotency_key,
            call.revision,
            call.due_at.or(call.completed_at),
            call.size.cast_signed(),
            call.trigger_id,
            call.retries,
        ])?;
    db.prepare_cached("INSERT INTO async_payloads VALUES (?, ?, ?)")?
        .execute((call.id, request.header_lines(), &*request.body))
        .map(drop)
}

/// Writes what can change of a call. One that has been removed stays so.
fn update(db: &Connection, call: &AsyncCall) -> Result<()> {
    let calls: Vec<u8> = call.calls.iter().flat_map(|id| id.to_bytes()).collect();
    db.prepare_cached(
        "UPDATE async_calls SET revision = ?, state = ?, at = ?, attempts = ?, interruptions = ?,
         calls = ?, error = ?, truncated = ?, bytes = ? WHERE id = ?",
    )?
    .execute(params![
        call.revision,
        call.state,
        call.completed_at.or(call.due_at),
        call.attempts,
        call.interruptions,
        calls,
        call.error,
        call.result_truncated,
        call.size.cast_signed(),
        call.id,
    ])
    .map(drop)
}

fn replace_payload(db: &Connection, id: Id, reply: &Payload) -> Result<()> {
    db.prepare_cached("UPDATE async_payloads SET headers = ?, body = ? WHERE id = ?")?
        .execute((reply.header_lines(), &*reply.body, id))
        .map(drop)
}

fn remove(db: &Connection, id: impl ToSql) -> Result<()> {
    db.prepare_cached("DELETE FROM async_calls WHERE id = ?")?
        .execute([id])
        .map(drop)
}

fn get(db: &Connection, id: Id) -> Result<Option<AsyncCall>> {
    db.prepare_cached("SELECT * FROM async_calls WHERE id = ?")?
        .query_row([id], row::call)
        .optional()
}

fn payload(db: &Connection, id: Id) -> Result<Option<Payload>> {
    db.prepare_cached(
        "SELECT CAST(headers AS BLOB), CAST(body AS BLOB) FROM async_payloads WHERE id = ?",
    )?
    .query_row([id], row::payload)
    .optional()
}

fn with_key(db: &Connection, fn_id: Id, key: &str) -> Result<Option<Id>> {
    db.prepare_cached("SELECT id FROM async_calls WHERE fn_id = ? AND idempotency_key = ?")?
        .query_row((fn_id, key), |row| row.get(0))
        .optional()
}

fn has_unfinished_tick(db: &Connection, trigger_id: Id) -> Result<bool> {
    db.prepare_cached(
        "SELECT 1 FROM async_calls INDEXED BY async_ticks
         WHERE trigger_id = ? AND retries IS NOT NULL AND state < 2",
    )?
    .exists([trigger_id])
}

/// Up to `limit` of a function's queued calls that are due, the longest due first.
fn due(db: &Connection, fn_id: Id, now: Time, limit: usize) -> Result<Vec<AsyncCall>> {
    db.prepare_cached(&format!(
        "SELECT * FROM async_calls INDEXED BY async_by_function
         WHERE fn_id = ? AND state = 0 AND at <= ? AND {HAS_ID} ORDER BY at, id"
    ))?
    .query_map((fn_id, now), row::call)?
    .take(limit)
    .collect()
}

/// When the first of a function's queued calls is due.
fn next_due(db: &Connection, fn_id: Id) -> Result<Option<Time>> {
    db.prepare_cached(&format!(
        "SELECT min(at) FROM async_calls INDEXED BY async_by_function
         WHERE fn_id = ? AND state = 0 AND typeof(at) = 'integer' AND {HAS_ID}"
    ))?
    .query_row([fn_id], |row| row.get(0))
}

/// The revisions that a function's unfinished calls and dead letters name by number.
fn pinned_revisions(db: &Connection, fn_id: Id) -> Result<BTreeSet<u32>> {
    db.prepare_cached(
        "SELECT DISTINCT revision FROM async_calls INDEXED BY async_pins
         WHERE fn_id = ? AND pinned AND state != 2
         AND typeof(revision) = 'integer' AND revision BETWEEN 0 AND 0xffffffff",
    )?
    .query_map([fn_id], |row| row.get(0))?
    .collect()
}

pub(super) fn running(db: &Connection) -> Result<Vec<AsyncCall>> {
    db.prepare(&format!(
        "SELECT * FROM async_calls WHERE state = 1 AND {HAS_ID}"
    ))?
    .query_map([], row::call)?
    .collect()
}

/// Up to `limit` calls, newest first.
fn list(db: &Connection, filter: AsyncFilter, limit: usize) -> Result<Vec<AsyncCall>> {
    // Spelled out, so that the inner query reads nothing but the index that fits.
    let state = filter.state.map_or("?1 IS NULL", |_| "state = ?1");
    let function = filter.fn_id.map_or("?2 IS NULL", |_| "fn_id = ?2");
    let apps = match filter.apps {
        Some(_) => "app_id IN (SELECT unhex(value) FROM json_each(?4))",
        None => "?4 IS NULL",
    };
    let app_ids = filter.apps.map(|ids| {
        let ids = ids.iter().map(|id| hex::encode(id.to_bytes()));
        serde_json::Value::from_iter(ids).to_string()
    });
    let before = filter.before.unwrap_or(Id::from_bytes([0xff; 16]));
    db.prepare_cached(&format!(
        "SELECT * FROM async_calls WHERE id IN (
             SELECT id FROM async_calls WHERE {state} AND {function} AND {apps} AND id < ?3
             AND {HAS_ID} ORDER BY id DESC LIMIT {limit}
         ) ORDER BY id DESC"
    ))?
    .query_map((filter.state, filter.fn_id, before, app_ids), row::call)?
    .collect()
}
