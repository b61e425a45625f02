//! An async call and its payload as rows.

use rusqlite::{
    Result, Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use crate::{
    model::{AsyncCall, AsyncState, Id, Payload, Time},
    store::sqlite::sql::describe,
};

/// Reads a row of `SELECT * FROM async_calls` that has an id. If the rest cannot be read, the call
/// is a dead letter that says so.
pub fn call(row: &Row<'_>) -> Result<AsyncCall> {
    strictly(row).or_else(|cause| {
        let id = |column| row.get(column).unwrap_or(Id::from_bytes([0; 16]));
        let cause = describe(row, &cause);
        Ok(AsyncCall {
            state: AsyncState::Dead,
            error: Some(format!(
                "its row in the table async_calls cannot be read: {cause}"
            )),
            due_at: None,
            completed_at: Some(row.get(7).unwrap_or(Time::now())),
            size: row.get(13).map_or(0, i64::cast_unsigned),
            ..AsyncCall::new(row.get(0)?, id(1), id(2), row.get(5).unwrap_or(0))
        })
    })
}

fn strictly(row: &Row<'_>) -> Result<AsyncCall> {
    let (id, state, at): (Id, AsyncState, Time) = (row.get(0)?, row.get(6)?, row.get(7)?);
    let ended = matches!(state, AsyncState::Succeeded | AsyncState::Dead);
    let calls: Vec<u8> = row.get(10)?;
    let calls = calls.as_chunks().0.iter().copied().map(Id::from_bytes);
    Ok(AsyncCall {
        id,
        app_id: row.get(1)?,
        fn_id: row.get(2)?,
        pinned: row.get(3)?,
        trigger_id: row.get(14)?,
        retries: row.get(15)?,
        idempotency_key: row.get(4)?,
        revision: row.get(5)?,
        state,
        attempts: row.get(8)?,
        interruptions: row.get(9)?,
        calls: calls.collect(),
        error: row.get(11)?,
        result_truncated: row.get(12)?,
        size: row.get(13).map(i64::cast_unsigned)?,
        created_at: Time(id.unix_millis().cast_signed()),
        due_at: (!ended).then_some(at),
        completed_at: ended.then_some(at),
    })
}

/// Reads a row of `SELECT headers, body`.
pub fn payload(row: &Row<'_>) -> Result<Payload> {
    let (lines, body): (Vec<u8>, Vec<u8>) = (row.get(0)?, row.get(1)?);
    Ok(Payload::from_lines(&lines, body.into()))
}

impl ToSql for AsyncState {
    fn to_sql(&self, to: Assign) -> Result<()> {
        to.assign_int(*self as i64)
    }
}

impl FromSql for AsyncState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value.as_i64()? {
            0 => Ok(Self::Queued),
            1 => Ok(Self::Running),
            2 => Ok(Self::Succeeded),
            3 => Ok(Self::Dead),
            other => Err(FromSqlError::OutOfRange(other)),
        }
    }
}
