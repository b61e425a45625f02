//! Copies this node's records to the shared database, in the order in which their calls ended.
//!
//! The node's own database is the queue, so an outage costs no memory, and a crash loses nothing.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::Record;
use crate::{
    model::{Amount, Id},
    store::{
        Cursor, Journal,
        postgres::{
            Postgres,
            connection::{Result, signed},
        },
        sqlite::Sqlite,
    },
};

const INTERVAL: Duration = Duration::from_millis(250);
const BATCH: Amount = Amount {
    calls: 2000,
    bytes: 4 << 20,
};
/// How long a reader waits for this node's records. It is longer only while a backlog is copied.
const READERS_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Copier {
    wanted: Notify,
    /// The number of the last record that has been copied.
    copied: watch::Sender<i64>,
}

impl Postgres {
    /// Waits a little for what this node has recorded so far.
    pub(in crate::store) async fn await_copy(&self) {
        let (Ok(()), Ok(end)) = (self.pool.check(), self.local.end().await) else {
            return;
        };
        let mut copied = self.copier.copied.subscribe();
        if *copied.borrow() < end.number {
            self.copier.wanted.notify_one();
            let _ = timeout(READERS_WAIT, copied.wait_for(|it| *it >= end.number)).await;
        }
    }

    /// Never ends.
    pub(in crate::store) async fn keep_copying(self: Arc<Self>, mut cursor: Cursor) {
        let description = "Records of this node's calls that the shared database lacks";
        metrics::describe_gauge!("fn_records_to_copy", description);
        self.copier.copied.send_replace(cursor.number);
        let (mut running, mut last_failure) = (HashSet::new(), None);
        loop {
            let failure = self.copy_all(&mut cursor, &mut running).await.err();
            if let Some(cause) = failure.as_ref().filter(|it| !it.is_unavailable())
                && failure != last_failure
            {
                tracing::error!(%cause, "cannot copy calls' records to the shared database");
            }
            last_failure = failure;
            let _ = timeout(INTERVAL, self.copier.wanted.notified()).await;
        }
    }

    /// `running` has the detached calls that have been copied as running.
    async fn copy_all(&self, cursor: &mut Cursor, running: &mut HashSet<Id>) -> Result<()> {
        let end = self.local.end().await?;
        let report = |copied: i64| {
            metrics::gauge!("fn_records_to_copy").set((end.number - copied).max(0) as f64)
        };
        report(cursor.number);
        self.pool.check()?;
        let mut begun = self.local.running_records().await?;
        let now_running = begun.iter().map(|call| call.id).collect();
        begun.retain(|call| !running.contains(&call.id));
        if !begun.is_empty() {
            let records = Vec::from_iter(begun.into_iter().map(Record::without_log));
            let mut db = self.pool.begin().await?;
            super::put(&mut db, self.node(), &records).await?;
            db.commit().await?;
        }
        *running = now_running;

        while cursor.number < end.number {
            let (records, next) = next_batch(&self.local, *cursor).await?;
            let mut db = self.pool.begin().await?;
            // What a crash of the database undoes must not count as copied.
            db.script("SET LOCAL synchronous_commit = on").await?;
            super::put(&mut db, self.node(), &records).await?;
            let advance = "UPDATE nodes SET copied_number = $2, copied_millis = $3 WHERE id = $1";
            let millis = signed(next.newest_millis);
            db.execute(advance, &[&self.node(), &next.number, &millis])
                .await?;
            db.commit().await?;
            *cursor = next;
            self.copier.copied.send_replace(next.number);
            report(next.number);
        }
        Ok(())
    }
}

pub async fn next_batch(from: &Sqlite, cursor: Cursor) -> Result<(Vec<Record>, Cursor)> {
    let (calls, next) = from.records_after(cursor, BATCH).await?;
    let records = calls.into_iter().map(|(call, log)| Record { call, log });
    Ok((records.collect(), next))
}
