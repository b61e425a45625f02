//! Work that only one node may do at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Postgres,
    connection::{Result, Values, first},
};
use crate::{model::Id, store::StoreError};

/// How often a node that waits for a lease asks for it, and one that has it checks.
const INTERVAL: Duration = Duration::from_secs(1);

/// It is held from a successful `take` until it is dropped, or the node's run ends. A node that
/// shares nothing gets every lease. A process has one at a time with each name.
pub struct Lease {
    shared: Option<Arc<Postgres>>,
    name: String,
    holder: Id,
    may_be_held: AtomicBool,
    note: Mutex<Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    Yes,
    /// Another holder has it, for an earlier mark if there are marks.
    Held,
    /// It has been taken for this mark already, or for a later one.
    Passed,
}

impl Lease {
    pub(in crate::store) fn new(shared: Option<Arc<Postgres>>, name: String) -> Self {
        Self {
            shared,
            name,
            holder: Id::generate(),
            may_be_held: AtomicBool::new(false),
            note: Mutex::default(),
        }
    }

    /// Each `mark` above 0 is granted once among all nodes, provided that the lease is named as a
    /// definition's key is. After a failure it is safe to ask again.
    pub async fn take(&self, mark: i64) -> Result<Taken> {
        let Some(shared) = &self.shared else {
            return Ok(Taken::Yes);
        };
        let mut db = shared.pool.get().await?;
        self.may_be_held.store(true, Relaxed);
        // If this process has it under another holder, the news of that one's end was lost.
        let take = "
            INSERT INTO leases SELECT $1, $2, id, $4, $5 FROM runs WHERE id = $3
            ON CONFLICT (name) DO UPDATE SET holder = $2, run = $3, mark = $4, note = coalesce($5, leases.note)
            WHERE leases.holder = $2 OR coalesce(leases.run, $3) = $3 AND ($4 = 0 OR leases.mark < $4)
            RETURNING note";
        let note = self.note();
        let values: Values = &[&self.name, &self.holder, &shared.run, &mark, &note];
        if let Some(stored) = db.optional(take, values, first).await? {
            let mut note = self.note.lock();
            *note = note.take().or(stored);
            return Ok(Taken::Yes);
        }
        *self.note.lock() = None;
        self.may_be_held.store(false, Relaxed);
        let last = "SELECT mark FROM leases WHERE name = $1 AND $2 IN (SELECT id FROM runs)";
        match (db.optional(last, &[&self.name, &shared.run], first::<i64>)).await? {
            None => Err(StoreError::Away("this node's lease has expired".into())),
            Some(last) if mark > 0 && last >= mark => Ok(Taken::Passed),
            Some(_) => Ok(Taken::Held),
        }
    }

    /// What this holder has noted, or else an earlier one.
    pub fn note(&self) -> Option<String> {
        self.note.lock().clone()
    }

    /// For whoever holds it next. The next `take` stores it, which `hold` does each second.
    pub fn set_note(&self, note: String) {
        *self.note.lock() = Some(note);
    }

    pub async fn wait(&self) {
        while self.take(0).await != Ok(Taken::Yes) {
            sleep(INTERVAL).await;
        }
    }

    /// Waits for the lease, and does the work. If another node takes the lease meanwhile, the work is
    /// dropped, and begun afresh once the lease is free.
    pub async fn hold<F: Future>(&self, mut work: impl FnMut() -> F) -> F::Output {
        if self.shared.is_none() {
            return work().await;
        }
        loop {
            self.wait().await;
            let lost = async {
                sleep(INTERVAL).await;
                while self.take(0).await != Ok(Taken::Held) {
                    sleep(INTERVAL).await;
                }
            };
            tokio::select! {
                outcome = work() => return outcome,
                () = lost => tracing::warn!(work = self.name, "another node has taken over"),
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(shared) = self
            .shared
            .as_ref()
            .filter(|_| self.may_be_held.load(Relaxed))
        {
            shared.released.lock().push(self.holder);
            shared.beat_now.notify_one();
        }
    }
}
