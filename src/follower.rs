//! Keeps this node's definitions and tokens up with the changes that other nodes make.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    access::Access,
    catalog::Catalog,
    error::{Error, Result},
    model::Id,
    store::{Postgres, StoreError},
};

/// After this, a request is answered from what the node knows.
const REQUESTS_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Follower {
    database: Arc<Postgres>,
    catalog: Catalog,
    access: Access,
    /// The node has every change up to the one with this stamp.
    seen: Mutex<Option<Id>>,
}

impl Follower {
    /// It follows until the store is closed.
    pub fn start(database: Arc<Postgres>, catalog: Catalog, access: Access) -> Arc<Self> {
        let follower = Arc::new(Self {
            database,
            catalog,
            access,
            seen: Mutex::default(),
        });
        tokio::spawn(follower.clone().follow());
        follower
    }

    /// So that a client sees its own changes, whichever node took them.
    pub async fn before_request(&self) {
        let _ = timeout(REQUESTS_WAIT, self.catch_up()).await;
    }

    async fn follow(self: Arc<Self>) {
        let (mut changes, mut last_failure) = (self.database.changes(), String::new());
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            match self.catch_up().await {
                Ok(()) => last_failure.clear(),
                Err(Error::Store(StoreError::Closed)) => return,
                Err(error) => {
                    let is_known = matches!(error, Error::Store(StoreError::Away(_)));
                    if !is_known && last_failure != error.to_string() {
                        tracing::error!(%error, "this node cannot follow the others' changes");
                        last_failure = error.to_string();
                    }
                    sleep(RETRY_PAUSE).await;
                    changes.mark_changed();
                }
            }
        }
    }

    async fn catch_up(&self) -> Result<()> {
        let stamp = Some(self.database.stamp().await?);
        if stamp != *self.seen.lock() {
            // First, so that a definition which cannot be read holds up no revocation.
            self.access.catch_up().await?;
            self.catalog.catch_up().await?;
            *self.seen.lock() = stamp;
        }
        Ok(())
    }
}
