//! Takes up the queue where the last run left it, and removes what has expired or has no function.

use std::time::Duration;

use tokio::time::sleep;

use super::Queue;
use crate::{
    events::{later, window::PAUSE},
    model::{CallStatus, Time},
    store::{
        Durability, StoreError, calls,
        queue::{self, AsyncState},
    },
};

/// The least time between sweeps, however many calls end.
const REST: Duration = Duration::from_secs(1);

impl Queue {
    pub(super) async fn keep_up(self) {
        let draining = self.0.context.draining.clone();
        let work = async {
            while let Err(cause) = self.recover().await {
                tracing::warn!(%cause, "cannot resume the async queue");
                sleep(PAUSE).await;
            }
            self.0.recovered.cancel();
            self.sweep_when_needed().await;
        };
        draining.run_until_cancelled(work).await;
        self.0.recovered.cancel();
    }

    async fn recover(&self) -> Result<(), StoreError> {
        let first_delay = self.0.context.retry_delay;
        let resume = self.write(Durability::Buffered, move |db| {
            let interrupted = queue::running(db)?;
            let count = interrupted.len();
            for mut call in interrupted {
                call.interrupt(first_delay, Time::now());
                queue::update(db, &call)?;
                if calls::get(db, call.attempt_id())?.is_none() {
                    calls::put(db, &call.record(CallStatus::Lost), &[])?;
                }
            }
            Ok((count, queue::functions(db)?))
        });
        let (interrupted, functions) = resume.await?;
        if interrupted > 0 {
            tracing::warn!(
                calls = interrupted,
                "the last run left async calls unfinished"
            );
        }
        functions.into_iter().for_each(|fn_id| self.wake(fn_id));
        Ok(())
    }

    async fn sweep_when_needed(&self) {
        let mut changes = self.0.context.catalog.changes();
        loop {
            let next_expiry = self.sweep().await.unwrap_or_else(|cause| {
                tracing::warn!(%cause, "cannot remove old async calls");
                Some(later(Time::now(), 10 * REST))
            });
            sleep(REST).await;
            let wait = next_expiry.map(|at| (at.0 - Time::now().0).max(0).cast_unsigned());
            tokio::select! {
                () = self.0.sweep.notified() => {}
                _ = changes.changed() => {}
                () = sleep(Duration::from_millis(wait.unwrap_or(0))), if wait.is_some() => {}
            }
        }
    }

    /// Returns when the next call expires.
    async fn sweep(&self) -> Result<Option<Time>, StoreError> {
        for fn_id in self.read(queue::functions).await? {
            if self.0.context.catalog.function_exists(fn_id) {
                continue;
            }
            let forget = move |db: &_| queue::forget_function(db, fn_id);
            while self.write(Durability::Buffered, forget).await? > 0 {}
            // Its lane may be waiting for a retry.
            if let Some(bell) = self.0.lanes.lock().get(&fn_id) {
                let _ = bell.try_send(());
            }
        }
        let config = &self.0.config;
        let results = self.trim(AsyncState::Succeeded, config.result_retention);
        let results = results.await?;
        let dead_letters = self.trim(AsyncState::Dead, config.dead_letter_retention);
        Ok(results.into_iter().chain(dead_letters.await?).min())
    }

    /// Returns when the next call in this state expires.
    async fn trim(&self, state: AsyncState, kept: Duration) -> Result<Option<Time>, StoreError> {
        let limit = self.0.config.capacity;
        let expired = Time(Time::now().0 - kept.as_millis() as i64);
        let mut removed = 0;
        loop {
            let trim = self.write(Durability::Buffered, move |db| {
                let count = queue::trim(db, state, expired, limit)?;
                Ok((count, queue::oldest(db, state)?))
            });
            let (count, oldest) = trim.await?;
            removed += count;
            if count > 0 {
                continue;
            }
            if state == AsyncState::Dead && removed > 0 {
                tracing::warn!(count = removed, "removed the oldest dead letters");
            }
            return Ok(oldest.map(|ended| later(ended, kept)));
        }
    }
}
