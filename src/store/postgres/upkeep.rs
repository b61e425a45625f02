//! Removes what has expired or is no longer needed. One node does it for all.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    Lease, Postgres,
    connection::{Result, Values, signed},
    journal::{self, Record},
};
use crate::{
    model::{Resolution, Time},
    store::{journal::MAX_LOG_BYTES, output::BOUNDS},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// The rest is looked at once in so many rounds.
const SLOW_ROUND: u64 = 30;

const RECORDS: &str = "
    DELETE FROM calls WHERE id IN (
        SELECT id FROM (SELECT * FROM calls WHERE number > 0 ORDER BY number LIMIT 2000) AS oldest
        WHERE ended_at < $1 OR number <= (SELECT number - $2 FROM call_count)
    )";
const LOGS: &str = "
    DELETE FROM call_logs WHERE id IN (
        SELECT id FROM call_logs WHERE position <= (SELECT log_bytes - $1 FROM call_count) LIMIT 500
    )";
const FORGOTTEN: &str = "
    DELETE FROM calls WHERE id IN (
        SELECT id FROM calls WHERE app_id IN (SELECT id FROM forgotten_apps) LIMIT 2000
    )";
const OUTPUT: &str = "
    DELETE FROM output WHERE (fn_id, position) IN (
        SELECT fn_id, position FROM output
        WHERE time < $1 OR (SELECT sum(size) FROM output) > $2::bigint ORDER BY time LIMIT 2000
    )";
/// What a deploy has stored is kept for an hour, in which its definition is saved.
const UNUSED: [&str; 8] = [
    "UPDATE blobs SET name = NULL WHERE wanted_at < now() - interval '1 hour'
     AND name IS NOT NULL AND name NOT IN (SELECT unnest(blobs) FROM definitions)",
    "DELETE FROM blob_chunks WHERE (blob, number) IN (
         SELECT blob, number FROM blob_chunks JOIN blobs ON id = blob
         WHERE name IS NULL AND wanted_at < now() - interval '1 hour' LIMIT 32
     )",
    "DELETE FROM blobs WHERE name IS NULL AND wanted_at < now() - interval '1 hour'
     AND NOT EXISTS (SELECT FROM blob_chunks WHERE blob = id)",
    "DELETE FROM images WHERE wanted_at < now() - interval '1 hour'
     AND 'image/' || id NOT IN (SELECT unnest(blobs) FROM definitions)",
    "DELETE FROM leases WHERE run IS NULL AND name NOT IN (SELECT key FROM definitions)",
    "DELETE FROM forgotten_apps WHERE NOT EXISTS (SELECT FROM calls WHERE app_id = forgotten_apps.id)",
    "UPDATE nodes SET seen_at = now()
     WHERE id IN (SELECT node FROM runs) AND seen_at < now() - interval '1 hour'",
    "DELETE FROM nodes WHERE seen_at < now() - interval '30 days' AND id NOT IN (SELECT node FROM runs)",
];

impl Postgres {
    /// Never ends.
    pub(super) async fn keep_bounded(self: Arc<Self>, retention: Duration, max_records: u64) {
        let work = || async {
            for round in 0.. {
                let oldest = Time::now().0.saturating_sub(signed(retention.as_millis()));
                let swept = self.sweep(oldest, signed(max_records), round % SLOW_ROUND == 0);
                if let Some(cause) = swept.await.err().filter(|it| !it.is_unavailable()) {
                    tracing::warn!(%cause, "cannot remove old records from the shared database");
                }
                sleep(INTERVAL).await;
            }
        };
        Lease::new(Some(self.clone()), "upkeep".into())
            .hold(work)
            .await;
    }

    pub(in crate::store) async fn sweep(
        &self,
        oldest: i64,
        max_records: i64,
        is_thorough: bool,
    ) -> Result<()> {
        // One step that fails keeps no other from its turn.
        let mut outcomes = vec![
            self.end_lost_calls().await,
            self.repeat(RECORDS, &[&oldest, &max_records]).await,
            self.repeat(LOGS, &[&MAX_LOG_BYTES]).await,
        ];
        if is_thorough {
            outcomes.push(self.repeat(FORGOTTEN, &[]).await);
            outcomes.push(self.repeat(OUTPUT, &[&oldest, &BOUNDS.all]).await);
            for Resolution { period, kept } in [Resolution::FINE, Resolution::COARSE] {
                let history = "DELETE FROM call_history WHERE period = $1 AND start < $2";
                let before = Time::now().0 - kept - period;
                outcomes.push(self.repeat(history, &[&period, &before]).await);
            }
            for statement in UNUSED {
                outcomes.push(self.repeat(statement, &[]).await);
            }
        }
        outcomes.into_iter().collect()
    }

    /// Until it changes no more rows.
    async fn repeat(&self, statement: &str, values: Values<'_>) -> Result<()> {
        while self.pool.get().await?.execute(statement, values).await? > 0 {}
        Ok(())
    }

    /// The detached calls of nodes that have died. If one was only silent, its own record replaces this.
    async fn end_lost_calls(&self) -> Result<()> {
        let select = format!(
            "SELECT {} FROM calls WHERE number IS NULL AND node NOT IN (SELECT node FROM runs) LIMIT 1000",
            journal::COLUMNS
        );
        let mut db = self.pool.begin().await?;
        let running = db.all(&select, &[], journal::call).await?;
        let lost = running
            .into_iter()
            .map(|call| Record::without_log(call.lost()));
        journal::put(&mut db, self.node(), &Vec::from_iter(lost)).await?;
        db.commit().await
    }
}
