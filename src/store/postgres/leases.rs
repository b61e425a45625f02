//! Work that only one node may do at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::sleep;

use super::{
    Postgres,
    connection::{Result, first},
};
use crate::{model::Id, store::StoreError};

/// How often a node that waits for a lease asks for it, and one that has it checks.
const INTERVAL: Duration = Duration::from_secs(1);

/// It is held from a successful `take` until it is dropped, or the node's run ends. A node that
/// shares nothing gets every lease.
pub struct Lease {
    shared: Option<Arc<Postgres>>,
    name: String,
    holder: Id,
    may_be_held: AtomicBool,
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
        let take = "
            INSERT INTO leases SELECT $1, $2, id, $4 FROM runs WHERE id = $3
            ON CONFLICT (name) DO UPDATE SET holder = $2, run = $3, mark = $4
            WHERE leases.holder = $2 OR leases.run IS NULL AND ($4 = 0 OR leases.mark < $4)";
        if (db.execute(take, &[&self.name, &self.holder, &shared.run, &mark])).await? == 1 {
            return Ok(Taken::Yes);
        }
        self.may_be_held.store(false, Relaxed);
        let last = "SELECT mark FROM leases WHERE name = $1 AND $2 IN (SELECT id FROM runs)";
        match (db.optional(last, &[&self.name, &shared.run], first::<i64>)).await? {
            None => Err(StoreError::Away("this node's lease has expired".into())),
            Some(last) if mark > 0 && last >= mark => Ok(Taken::Passed),
            Some(_) => Ok(Taken::Held),
        }
    }

    /// Waits for the lease, and does the work. If another node takes the lease meanwhile, the work is
    /// dropped, and begun afresh once the lease is free.
    pub async fn hold<F: Future>(&self, mut work: impl FnMut() -> F) -> F::Output {
        if self.shared.is_none() {
            return work().await;
        }
        loop {
            while self.take(0).await != Ok(Taken::Yes) {
                sleep(INTERVAL).await;
            }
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
