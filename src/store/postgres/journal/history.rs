//! The history of calls, as counts for each period. Records are counted as they are added.

use std::{collections::BTreeMap, ops::ControlFlow};

use tokio_postgres::Row;

use super::Record;
use crate::{
    model::{CallStatus, Ending, Id, Resolution, Tally, Time, Whose, Window},
    store::postgres::connection::{Connection, Result, Values, column, pair, to_json},
};

fn everyone() -> Id {
    Id::from_bytes([0; 16])
}

/// The caller has locked `call_count`, so no other node is adding to the same rows.
pub async fn count(db: &mut Connection, records: &[&Record]) -> Result<()> {
    let mut tallies = BTreeMap::<(i64, i64, Id, Id), Tally>::new();
    let ended = records.iter().map(|it| &it.call);
    for call in ended.filter(|call| call.status != CallStatus::Running) {
        let ending = Ending {
            status: call.status,
            queue_us: call.queue_us,
            startup_us: call.startup_us,
            run_us: call.start.map(|_| call.run_us),
        };
        for resolution in [Resolution::FINE, Resolution::COARSE] {
            let start = resolution.start_of(call.completed_at.unwrap_or(call.created_at));
            for (app_id, fn_id) in [(call.app_id, call.fn_id), (everyone(), everyone())] {
                let key = (resolution.period, start.0, app_id, fn_id);
                tallies.entry(key).or_default().count(&ending);
            }
        }
    }
    let keys = tallies.keys().map(|it| ((it.0, it.1), (it.2, it.3)));
    let ((periods, starts), (apps, functions)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) = keys.unzip();
    let select = "
        SELECT period, start, app_id, fn_id, tally FROM call_history
        JOIN unnest($1::bigint[], $2::bigint[], $3::bytea[], $4::bytea[])
            AS it (period, start, app_id, fn_id) USING (period, start, app_id, fn_id)";
    let read = |row: &Row| {
        let key = (
            column(row, 0)?,
            column(row, 1)?,
            column(row, 2)?,
            column(row, 3)?,
        );
        Ok((key, tally(column(row, 4)?)))
    };
    for (key, stored) in db
        .all(select, &[&periods, &starts, &apps, &functions], read)
        .await?
    {
        tallies.entry(key).and_modify(|it| it.merge(&stored));
    }
    let put = "
        INSERT INTO call_history
        SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[], $4::bytea[], $5::text[])
        ON CONFLICT (period, app_id, fn_id, start) DO UPDATE SET tally = excluded.tally";
    let texts = tallies.values().map(to_json).collect::<Result<Vec<_>>>()?;
    (db.execute(put, &[&periods, &starts, &apps, &functions, &texts])
        .await)
        .map(drop)
}

/// One that cannot be read counts as empty, since it must not hold up the records.
fn tally(text: &str) -> Tally {
    serde_json::from_str(text).unwrap_or_default()
}

pub async fn read(db: &mut Connection, whose: &Whose, window: &Window) -> Result<Vec<Tally>> {
    let (apps, fn_id) = match whose {
        Whose::Node => (vec![everyone()], None),
        Whose::Apps(apps) => (apps.clone(), None),
        Whose::Function { app_id, fn_id } => (vec![*app_id], Some(*fn_id)),
    };
    let select = "SELECT start, tally FROM call_history WHERE period = $1 AND app_id = ANY($2)
                  AND ($3::bytea IS NULL OR fn_id = $3) AND start >= $4";
    let values: Values = &[&window.resolution.period, &apps, &fn_id, &window.start.0];
    let mut steps = vec![Tally::default(); window.steps()];
    let add = |row: Row| {
        let (start, text) = pair::<i64, String>(&row)?;
        if let Some(step) = window.step_of(Time(start)).and_then(|it| steps.get_mut(it)) {
            step.merge(&tally(&text));
        }
        Ok(ControlFlow::Continue(()))
    };
    let _whole = db.each(select, values, add).await?;
    Ok(steps)
}
