//! Takes up the queue where the last run left it, and removes what has expired or has no function.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::sleep;

use super::{AsyncCalls, warn_of};
use crate::{
    events::window::PAUSE,
    model::{AsyncState, Time},
    store::StoreError,
};

/// The least time between sweeps, however many calls end.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The most, where other nodes add and remove dead letters unannounced.
const SHARED_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

impl AsyncCalls {
    pub(super) async fn run_upkeep(self) {
        let draining = self.0.context.draining.clone();
        let work = async {
            let overlap = &self.0.context.overlap.ended;
            if !overlap.is_cancelled() {
                self.0.recovered.cancel();
                // The recovery tries again.
                let _ = self.wake_all().await;
                overlap.run_until_cancelled(self.sweep_when_needed()).await;
            }
            while let Err(cause) = self.recover().await {
                warn_of(&cause, "cannot resume the async queue");
                sleep(PAUSE).await;
            }
            self.0.recovered.cancel();
            self.sweep_when_needed().await;
        };
        let work = async { tokio::join!(work, self.look_for_work_of_others()) };
        draining.run_until_cancelled(work).await;
        self.0.recovered.cancel();
    }

    /// Calls that other nodes have queued, or were running when they died, wake nothing here.
    async fn look_for_work_of_others(&self) {
        while self.0.context.store.shared().is_some() {
            sleep(LOOK_INTERVAL).await;
            if let Err(cause) = self.recover().await {
                warn_of(&cause, "cannot look for other nodes' async calls");
            }
        }
    }

    async fn recover(&self) -> Result<(), StoreError> {
        let calls = self.stored().recover(self.0.context.retry_delay).await?;
        self.report_backlog();
        self.count_dead_letters(&calls);
        if let calls @ 1.. = calls.len() {
            tracing::warn!(calls, "a server that has gone left async calls unfinished");
        }
        self.wake_all().await
    }

    async fn wake_all(&self) -> Result<(), StoreError> {
        for fn_id in self.stored().functions_with_work().await? {
            self.wake(fn_id);
        }
        Ok(())
    }

    async fn sweep_when_needed(&self) {
        let mut changes = self.0.context.catalog.changes();
        let is_shared = self.0.context.store.shared().is_some();
        loop {
            let next_expiry = self.sweep().await.unwrap_or_else(|cause| {
                warn_of(&cause, "cannot remove old async calls");
                Some(Time::now().after(10 * SWEEP_INTERVAL))
            });
            self.report_backlog();
            sleep(SWEEP_INTERVAL).await;
            let wait = next_expiry.map(|at| (at.0 - Time::now().0).max(0).cast_unsigned());
            tokio::select! {
                () = self.0.sweep.notified() => {}
                _ = changes.changed() => {}
                () = sleep(SHARED_SWEEP_INTERVAL), if is_shared => {}
                () = sleep(Duration::from_millis(wait.unwrap_or(0))), if wait.is_some() => {}
            }
        }
    }

    /// Returns when the next call expires.
    async fn sweep(&self) -> Result<Option<Time>, StoreError> {
        for fn_id in self.stored().functions().await? {
            if self.0.context.catalog.function_exists(fn_id) {
                continue;
            }
            self.stored().forget_function(fn_id).await?;
            // Its task may be waiting for a retry.
            if let Some(waker) = self.0.functions.lock().get(&fn_id) {
                let _ = waker.try_send(());
            }
        }
        let config = &self.0.config;
        let results = self.trim(AsyncState::Succeeded, config.result_retention);
        let results = results.await?;
        let dead_letters = self.trim(AsyncState::Dead, config.dead_letter_retention);
        let next_expiry = results.into_iter().chain(dead_letters.await?).min();
        self.report_dead_letters().await?;
        Ok(next_expiry)
    }

    /// Here, so that a scrape need not wait for the store.
    async fn report_dead_letters(&self) -> Result<(), StoreError> {
        let mut total = 0;
        for (fn_id, count) in self.stored().dead_letter_counts().await? {
            if let Some(tally) = self.0.context.catalog.tally(fn_id) {
                tally.kept_dead_letters.store(count, Relaxed);
                total += count;
            }
        }
        metrics::gauge!("fn_dead_letters_kept").set(total as f64);
        Ok(())
    }

    /// Returns when the next call in this state expires.
    async fn trim(&self, state: AsyncState, kept: Duration) -> Result<Option<Time>, StoreError> {
        let ended_by = Time(Time::now().0 - kept.as_millis() as i64);
        let trimmed = self
            .stored()
            .trim(state, ended_by, self.0.config.capacity)
            .await?;
        if state == AsyncState::Dead && trimmed.removed > 0 {
            tracing::warn!(count = trimmed.removed, "removed the oldest dead letters");
        }
        Ok(trimmed.oldest.map(|ended| ended.after(kept)))
    }
}
