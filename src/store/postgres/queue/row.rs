//! An async call and its payload as rows.

use tokio_postgres::Row;

use crate::{
    model::{AsyncCall, AsyncState, Id, Payload, Time},
    store::postgres::connection::{Connection, Result, Values, column, from_json, signed, to_json},
};

/// What [`call`] reads. [`with_payload`] reads `headers, body` after them.
pub const COLUMNS: &str = "id, app_id, fn_id, document";

/// One that cannot be read is a dead letter that says so, since it must not hold up the others.
pub fn call(row: &Row) -> Result<AsyncCall> {
    let id: Id = column(row, 0)?;
    from_json("async_calls", id, column(row, 3)?).or_else(|cause| {
        Ok(AsyncCall {
            state: AsyncState::Dead,
            error: Some(cause.to_string()),
            due_at: None,
            completed_at: Some(Time::now()),
            ..AsyncCall::new(id, column(row, 1)?, column(row, 2)?, 0)
        })
    })
}

pub fn with_payload(row: &Row) -> Result<(AsyncCall, Option<Payload>)> {
    let parts = column::<Option<&[u8]>>(row, 4)?.zip(column::<Option<Vec<u8>>>(row, 5)?);
    let payload = parts.map(|(lines, body)| Payload::from_lines(lines, body.into()));
    Ok((call(row)?, payload))
}

fn at(call: &AsyncCall) -> i64 {
    call.completed_at
        .or(call.due_at)
        .unwrap_or(call.created_at)
        .0
}

/// Returns false, and writes nothing, if its id or its idempotency key is taken.
pub async fn insert(db: &mut Connection, call: &AsyncCall, payload: &Payload) -> Result<bool> {
    let insert = "
        WITH added AS (
            INSERT INTO async_calls VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, $11)
            ON CONFLICT DO NOTHING RETURNING id
        )
        INSERT INTO async_payloads SELECT id, $12, $13 FROM added";
    let values: Values = &[
        &call.id,
        &call.app_id,
        &call.fn_id,
        &call.idempotency_key.as_ref().map(String::as_bytes),
        &call.pinned.then_some(i64::from(call.revision)),
        &call.retries.and(call.trigger_id),
        &(call.state as i16),
        &at(call),
        &i64::from(call.interruptions),
        &signed(call.size),
        &to_json(call)?,
        &payload.header_lines(),
        &&*payload.body,
    ];
    Ok(db.execute(insert, values).await? == 1)
}

/// Writes what can change of calls whose rows the transaction has locked.
pub async fn update(db: &mut Connection, run: Id, calls: &[&AsyncCall]) -> Result<()> {
    if calls.is_empty() {
        return Ok(());
    }
    let update = "
        UPDATE async_calls SET run = $1, state = next.state, at = next.at, bytes = next.bytes,
            interruptions = next.interruptions, document = next.document
        FROM unnest($2::bytea[], $3::smallint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::text[])
            AS next (id, state, at, bytes, interruptions, document)
        WHERE async_calls.id = next.id";
    let each = || calls.iter().copied();
    let values: Values = &[
        &run,
        &Vec::from_iter(each().map(|it| it.id)),
        &Vec::from_iter(each().map(|it| it.state as i16)),
        &Vec::from_iter(each().map(at)),
        &Vec::from_iter(each().map(|it| signed(it.size))),
        &Vec::from_iter(each().map(|it| i64::from(it.interruptions))),
        &each().map(to_json).collect::<Result<Vec<_>>>()?,
    ];
    db.execute(update, values).await.map(drop)
}

pub async fn replace_payloads(db: &mut Connection, replies: &[(Id, &Payload)]) -> Result<()> {
    if replies.is_empty() {
        return Ok(());
    }
    let update = "
        UPDATE async_payloads SET headers = reply.headers, body = reply.body
        FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) AS reply (id, headers, body)
        WHERE async_payloads.id = reply.id";
    let values: Values = &[
        &Vec::from_iter(replies.iter().map(|it| it.0)),
        &Vec::from_iter(replies.iter().map(|it| it.1.header_lines())),
        &Vec::from_iter(replies.iter().map(|it| &*it.1.body)),
    ];
    db.execute(update, values).await.map(drop)
}
