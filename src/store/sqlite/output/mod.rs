//! Output outside calls, as rows.

use std::collections::HashMap;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result};

use super::{Durability, Sqlite};
use crate::{
    model::{Id, OutputPiece, Time},
    store::{
        LateWrite, Outputs, StoreError,
        late::Destination,
        output::{BOUNDS, Bounds, REMOVED, ROW_BYTES},
    },
};

#[async_trait]
impl Outputs for Sqlite {
    async fn append(&self, pieces: HashMap<Id, Vec<OutputPiece>>) -> Result<(), StoreError> {
        let _here = match self.succession.destination().await {
            Destination::Here(writing) => writing,
            Destination::There(it) => return it.send(LateWrite::Output(pieces)).await.map(drop),
        };
        // Calls wait for the same writer, so output does not add to its troubles.
        self.writer.check()?;
        let bytes = pieces.values().flatten().map(|it| it.text.len()).sum();
        self.write(Durability::Buffered, bytes, move |db| {
            Ok(append(db, &pieces, BOUNDS)?)
        })
        .await
    }

    async fn pieces(
        &self,
        fn_id: Id,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<OutputPiece>, u64), StoreError> {
        let after = after.map(|cursor| i64::try_from(cursor).unwrap_or(i64::MAX));
        self.query(move |db| read(db, fn_id, after, limit)).await
    }
}

pub fn append(
    db: &Connection,
    output: &HashMap<Id, Vec<OutputPiece>>,
    bounds: Bounds,
) -> Result<()> {
    for (fn_id, pieces) in output {
        let fn_id = fn_id.to_string();
        let mut function = db.prepare_cached("SELECT 1 FROM functions WHERE id = ?")?;
        if !function.exists([&fn_id])? {
            continue;
        }
        db.prepare_cached("INSERT OR IGNORE INTO output_totals (fn_id) VALUES (?)")?
            .execute([&fn_id])?;
        let mut insert = db.prepare_cached("INSERT INTO output VALUES (NULL, ?, ?, ?, ?, ?)")?;
        for piece in pieces {
            let size = (ROW_BYTES + piece.text.len()) as i64;
            insert.execute((&fn_id, piece.time, piece.revision, size, &piece.text))?;
        }
        trim(db, Some(&fn_id), bounds.each_function)?;
    }
    trim(db, None, bounds.all)
}

/// Removes the oldest pieces of one function, or of all, until the rest fit.
fn trim(db: &Connection, fn_id: Option<&str>, max_bytes: i64) -> Result<()> {
    let whose = fn_id.map_or("?1 IS NULL", |_| "fn_id = ?1");
    let total = format!("SELECT coalesce(sum(bytes), 0) FROM output_totals WHERE {whose}");
    let mut bytes: i64 = (db.prepare_cached(&total)?).query_row([fn_id], |row| row.get(0))?;
    let mut remove_oldest = db.prepare_cached(&format!(
        "DELETE FROM output
         WHERE number = (SELECT number FROM output WHERE {whose} ORDER BY number LIMIT 1)
         RETURNING size"
    ))?;
    while bytes > max_bytes {
        let size = remove_oldest.query_row([fn_id], |row| row.get(0));
        bytes -= size.optional()?.unwrap_or(bytes);
    }
    Ok(())
}

fn read(
    db: &Connection,
    fn_id: Id,
    after: Option<i64>,
    limit: usize,
) -> Result<(Vec<OutputPiece>, u64)> {
    let fn_id = fn_id.to_string();
    let removed_up_to = db
        .prepare_cached("SELECT removed_up_to FROM output_totals WHERE fn_id = ?")?
        .query_row([&fn_id], |row| row.get(0));
    let removed_up_to: i64 = removed_up_to.optional()?.unwrap_or(0);
    let mut select = db.prepare_cached(&format!(
        "SELECT number, time, revision, CAST(text AS BLOB) FROM output
         WHERE fn_id = ? AND number > ? ORDER BY number {} LIMIT {limit}",
        after.map_or("DESC", |_| "ASC")
    ))?;
    let mut cursor = after.unwrap_or(removed_up_to);
    let rows = select.query_map((&fn_id, cursor), |row| {
        cursor = cursor.max(row.get(0)?);
        Ok(OutputPiece {
            time: row.get(1)?,
            revision: row.get(2)?,
            text: String::from_utf8_lossy(&row.get::<_, Vec<u8>>(3)?).into_owned(),
        })
    })?;
    let mut pieces = rows.collect::<Result<Vec<_>>>()?;
    match (after, pieces.first()) {
        (None, _) => pieces.reverse(),
        (Some(after), Some(first)) if after < removed_up_to => {
            pieces.insert(0, first.remark(REMOVED));
        }
        (Some(_), _) => {}
    }
    Ok((pieces, cursor.cast_unsigned()))
}

/// Of the oldest `limit` pieces, the numbers of those that come before any that is to be kept.
pub fn expired(db: &Connection, oldest_kept: Time, limit: u64) -> Result<Vec<i64>> {
    let mut select = db.prepare_cached("SELECT number, time FROM output ORDER BY number")?;
    let (mut rows, mut numbers) = (select.query([])?, Vec::new());
    while (numbers.len() as u64) < limit
        && let Some(row) = rows.next()?
        && row.get::<_, Time>(1)? < oldest_kept
    {
        numbers.push(row.get(0)?);
    }
    Ok(numbers)
}

pub fn remove_up_to(db: &Connection, number: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM output WHERE number <= ?")?
        .execute([number])
        .map(drop)
}
