//! Retention. A sweep is planned on a reading connection and applied by the writer, and is small
//! enough that the calls which share its commit hardly notice.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, Row, types::Value};

use super::{Counters, history::Rollup, logs::REMOVAL_WORK};
use crate::{
    model::Time,
    store::{
        journal::MAX_LOG_BYTES,
        sqlite::{Transaction, output},
    },
};

/// A sweep's work, counted in records: this much more than was written since the last one.
const BATCH: u64 = 256;
const MAX_BATCH: u64 = 4096;
/// Slow and running calls gather at the old end, and a sweep looks past this many.
const MAX_KEPT_IN_THE_WAY: usize = 16_384;

pub struct Retention {
    pub age: Duration,
    pub records: u64,
    pub log_bytes: i64,
}

impl Retention {
    pub fn new(age: Duration, records: u64) -> Self {
        Self {
            age,
            records,
            log_bytes: MAX_LOG_BYTES,
        }
    }

    /// How many records may be written between sweeps.
    pub fn sweep_interval(&self) -> u64 {
        (self.records / 16).clamp(1, BATCH)
    }
}

/// It takes keys as they are stored, so that a bad row expires like any other.
pub struct Sweep {
    /// Each with the position of its log, if it has one, and its number.
    records: Vec<(Value, Value, i64)>,
    /// No record is removed before the history has counted it.
    rollup: Option<Rollup>,
    logs_up_to: Option<i64>,
    /// The number of the last piece of output outside calls that has expired.
    output_up_to: Option<i64>,
    /// Forgotten apps that have no records beyond `records`.
    finished_apps: Vec<Value>,
    budget: u64,
}

impl Sweep {
    pub fn plan(
        db: &Connection,
        counters: &Counters,
        limits: &Retention,
        now: Time,
    ) -> Result<Self> {
        let mut sweep = Self {
            records: Vec::new(),
            rollup: None,
            logs_up_to: None,
            output_up_to: None,
            finished_apps: Vec::new(),
            budget: (BATCH + counters.take_unswept()).min(MAX_BATCH),
        };
        let head = counters.head();
        let records = i64::try_from(limits.records).unwrap_or(i64::MAX);
        let age = i64::try_from(limits.age.as_millis()).unwrap_or(i64::MAX);
        let snapshot = db.unchecked_transaction()?;
        sweep.add_logs(&snapshot, head.log_position - limits.log_bytes)?;
        let oldest_kept = Time(now.0.saturating_sub(age));
        sweep.add_expired(&snapshot, head.number - records, oldest_kept)?;
        sweep.add_forgotten(&snapshot)?;
        let pieces = output::expired(&snapshot, oldest_kept, sweep.budget)?;
        sweep.budget -= pieces.len() as u64;
        sweep.output_up_to = pieces.last().copied();
        sweep.add_rollup(&snapshot, head.number, now)?;
        Ok(sweep)
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.rollup.is_none()
            && self.logs_up_to.is_none()
            && self.output_up_to.is_none()
            && self.finished_apps.is_empty()
    }

    /// Whether it left something for the next sweep.
    pub fn is_partial(&self) -> bool {
        self.budget == 0 || self.rollup.as_ref().is_some_and(|it| it.is_partial)
    }

    pub fn apply(self, db: &Transaction) -> Result<()> {
        let mut remove_record = db.prepare_cached("DELETE FROM calls WHERE id = ?")?;
        let mut remove_log =
            db.prepare_cached("DELETE FROM call_logs WHERE position = ? AND call_id = ?")?;
        if let Some(rollup) = self.rollup {
            rollup.apply(db)?;
        }
        for (id, log, _) in self.records {
            remove_record.execute([&id])?;
            if log != Value::Null {
                remove_log.execute((log, id))?;
            }
        }
        if let Some(position) = self.logs_up_to {
            db.prepare_cached("DELETE FROM call_logs WHERE position <= ?")?
                .execute([position])?;
        }
        if let Some(number) = self.output_up_to {
            output::remove_up_to(db, number)?;
        }
        for app_id in self.finished_apps {
            db.execute("DELETE FROM forgotten_apps WHERE id = ?", [app_id])?;
        }
        db.prepare_cached("UPDATE call_count SET number = ?")?
            .execute([db.journal.head.number])
            .map(drop)
    }

    fn add_rollup(&mut self, db: &Connection, last: i64, now: Time) -> Result<()> {
        let leaving = self.records.iter().map(|record| record.2.min(last)).max();
        self.rollup = Rollup::plan(db, last, leaving.unwrap_or(0), now)?;
        if let Some(rollup) = self.rollup.as_ref().filter(|it| it.is_partial) {
            self.records.retain(|record| record.2 <= rollup.up_to());
            self.finished_apps.clear();
        }
        Ok(())
    }

    /// Takes a row of `id, log, work, number`.
    fn add_record(&mut self, row: &Row<'_>) -> Result<()> {
        let number = row.get(3).unwrap_or(0);
        self.records.push((row.get(0)?, row.get(1)?, number));
        self.spend(row.get(2)?);
        Ok(())
    }

    fn spend(&mut self, log_work: Option<u32>) {
        let work = 1 + u64::from(log_work.unwrap_or(0));
        self.budget = self.budget.saturating_sub(work);
    }

    fn add_logs(&mut self, db: &Connection, up_to: i64) -> Result<()> {
        let mut select = db.prepare_cached(&format!(
            "SELECT position, {REMOVAL_WORK} FROM call_logs WHERE position <= ? ORDER BY position"
        ))?;
        let mut rows = select.query([up_to])?;
        while !self.is_partial()
            && let Some(row) = rows.next()?
        {
            self.logs_up_to = row.get(0)?;
            self.spend(row.get(1)?);
        }
        Ok(())
    }

    fn add_expired(&mut self, db: &Connection, up_to_number: i64, oldest_kept: Time) -> Result<()> {
        let mut select = db.prepare_cached(&format!(
            "SELECT id, log, {REMOVAL_WORK}, number,
                 number > 0 AND (number <= ? OR coalesce(completed_at, created_at) < ?),
                 number > 0 AND NOT overtaken
             FROM calls LEFT JOIN call_logs ON position = log ORDER BY id"
        ))?;
        let mut rows = select.query((up_to_number, oldest_kept))?;
        let mut kept = 0;
        while !self.is_partial()
            && let Some(row) = rows.next()?
        {
            let (expired, ended_in_turn): (bool, bool) = (row.get(4)?, row.get(5)?);
            if expired {
                self.add_record(row)?;
            } else if ended_in_turn || kept == MAX_KEPT_IN_THE_WAY {
                break;
            } else {
                kept += 1;
            }
        }
        Ok(())
    }

    /// There is no index by app, so this steps through the functions that have records.
    fn add_forgotten(&mut self, db: &Connection) -> Result<()> {
        let apps: Vec<Value> = db
            .prepare_cached("SELECT id FROM forgotten_apps")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_>>()?;
        if apps.is_empty() {
            return Ok(());
        }
        let mut next_function = db.prepare_cached(
            "SELECT fn_id, app_id IN forgotten_apps FROM calls
             WHERE fn_id > coalesce(?, x'') ORDER BY fn_id LIMIT 1",
        )?;
        let mut previous = Value::Null;
        while !self.is_partial() {
            let next = next_function.query_row([&previous], |row| Ok((row.get(0)?, row.get(1)?)));
            let Some((fn_id, forgotten)) = next.optional()? else {
                self.finished_apps = apps;
                break;
            };
            if forgotten {
                self.add_function(db, &fn_id)?;
            }
            previous = fn_id;
        }
        Ok(())
    }

    fn add_function(&mut self, db: &Connection, fn_id: &Value) -> Result<()> {
        let mut select = db.prepare_cached(&format!(
            "SELECT id, log, {REMOVAL_WORK}, number
             FROM calls LEFT JOIN call_logs ON position = log WHERE fn_id = ?"
        ))?;
        let mut rows = select.query([fn_id])?;
        while !self.is_partial()
            && let Some(row) = rows.next()?
        {
            self.add_record(row)?;
        }
        Ok(())
    }
}
