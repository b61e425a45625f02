//! Output outside calls. A piece's cursor is its place among its function's bytes.

use std::collections::HashMap;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::{
    Postgres,
    connection::{Result, Values, column, first, signed},
};
use crate::{
    model::{Id, OutputPiece, Time},
    store::{
        Outputs,
        output::{BOUNDS, REMOVED, ROW_BYTES},
    },
};

#[async_trait]
impl Outputs for Postgres {
    async fn append(&self, pieces: HashMap<Id, Vec<OutputPiece>>) -> Result<()> {
        let mut db = self.pool.begin().await?;
        let mut pieces = Vec::from_iter(pieces);
        // Every node takes the functions' locks in the same order.
        pieces.sort_by_key(|(fn_id, _)| *fn_id);
        for (fn_id, pieces) in pieces {
            let sizes = Vec::from_iter(pieces.iter().map(|it| signed(ROW_BYTES + it.text.len())));
            let added: i64 = sizes.iter().sum();
            let grow = "
                INSERT INTO output_totals SELECT id, $2 FROM definitions WHERE id = $1
                ON CONFLICT (fn_id) DO UPDATE SET bytes = output_totals.bytes + $2 RETURNING bytes";
            let Some(end) = db.optional(grow, &[&fn_id, &added], first::<i64>).await? else {
                continue;
            };
            let insert = "
                INSERT INTO output
                SELECT $1, $2::bigint + sum(size) OVER (ORDER BY place), size, time, revision, text
                FROM unnest($3::bigint[], $4::bigint[], $5::bigint[], $6::bytea[])
                WITH ORDINALITY AS piece (size, time, revision, text, place)";
            let times = Vec::from_iter(pieces.iter().map(|it| it.time.0));
            let revisions = Vec::from_iter(pieces.iter().map(|it| i64::from(it.revision)));
            let texts = Vec::from_iter(pieces.iter().map(|it| it.text.as_bytes()));
            let values: Values = &[&fn_id, &(end - added), &sizes, &times, &revisions, &texts];
            db.execute(insert, values).await?;
            let trim = "DELETE FROM output WHERE fn_id = $1 AND position - size < $2";
            (db.execute(trim, &[&fn_id, &(end - BOUNDS.each_function)])).await?;
        }
        db.commit().await
    }

    async fn pieces(
        &self,
        fn_id: Id,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<OutputPiece>, u64)> {
        let mut db = self.pool.snapshot().await?;
        let select = format!(
            "SELECT position, size, time, revision, text FROM output
             WHERE fn_id = $1 AND position > $2 ORDER BY position {} LIMIT $3",
            after.map_or("DESC", |_| "ASC")
        );
        let from = signed(after.unwrap_or(0));
        let mut rows = (db.all(&select, &[&fn_id, &from, &signed(limit)], piece)).await?;
        rows.sort_by_key(|(place, _)| place.end);
        let cursor = match (rows.last(), after) {
            (Some((last, _)), _) => last.end,
            (None, Some(_)) => from,
            (None, None) => {
                let end = "SELECT bytes FROM output_totals WHERE fn_id = $1";
                db.optional(end, &[&fn_id], first).await?.unwrap_or(0)
            }
        };
        let gap = (rows.first()).filter(|(place, _)| after.is_some() && place.start > from);
        let remark = gap.map(|(_, first)| first.remark(REMOVED));
        let pieces = remark.into_iter().chain(rows.into_iter().map(|it| it.1));
        Ok((pieces.collect(), cursor.cast_unsigned()))
    }
}

fn piece(row: &Row) -> Result<(std::ops::Range<i64>, OutputPiece)> {
    let (end, size): (i64, i64) = (column(row, 0)?, column(row, 1)?);
    let piece = OutputPiece {
        time: Time(column(row, 2)?),
        revision: column::<i64>(row, 3)?.try_into().unwrap_or(0),
        text: String::from_utf8_lossy(column(row, 4)?).into_owned(),
    };
    Ok((end - size..end, piece))
}
