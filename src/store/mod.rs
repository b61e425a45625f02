//! What the server keeps, behind interfaces that are named by their operations.
//! See `docs/storage.md`.

mod access;
mod adoption;
mod definitions;
mod error;
mod journal;
mod late;
mod output;
mod postgres;
mod queue;
mod secrets_key;
mod sqlite;
#[cfg(test)]
mod tests;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

pub use self::{
    access::{AuditFilter, AuditLog, IssuerKey, TokenHash, Tokens},
    definitions::{Changes, DefinitionSet, Definitions, Turn},
    error::{OpenError, StoreError},
    journal::{Cursor, Found, Journal},
    late::{LateOutcome, LateWrite, LateWrites, QueueChange},
    output::{OutputWriter, Outputs},
    postgres::{
        Lease, Move, Node, Postgres, PostgresConfig, PostgresUrl, Taken, image_blob, package_blob,
    },
    queue::{AsyncFilter, Claim, Claimed, Queue, QueueError, Settlement, Trimmed},
    secrets_key::{SecretsKey, SecretsKeys},
    sqlite::{Backup, StoredVolume},
};
use self::{output::Collector, sqlite::Sqlite};
use crate::model::Id;

/// In the data directory of a node that shares PostgreSQL.
pub const NODE_FILE: &str = "node.db";

#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// The database file. Its directory is created if need be.
    pub path: PathBuf,
    /// With it, the file keeps only this node's records.
    pub postgres: Option<PostgresConfig>,
    /// Whether calls' records, and accepted async calls, must survive a loss of power.
    pub sync_calls: bool,
    /// How long a call's record is kept after the call ends.
    pub retention: Duration,
    pub max_call_records: u64,
    pub secrets_keys: SecretsKeys,
    /// The server that had the store is still running its calls, so they are not lost yet.
    pub has_predecessor: bool,
}

/// A handle to the open store. Dropping the last one closes it in the background.
#[derive(Clone)]
pub struct Store {
    sqlite: Arc<Sqlite>,
    shared: Option<Arc<Postgres>>,
    /// One of those two.
    database: Arc<dyn Database>,
    collector: Arc<Collector>,
}

trait Database: Definitions + Tokens + AuditLog + Queue + Journal + Outputs {}

impl Database for Sqlite {}
impl Database for Postgres {}

impl Store {
    /// Locks the data directory, then creates, upgrades or refuses the database.
    pub async fn open(config: StoreConfig) -> Result<Self, OpenError> {
        let mut own = config.clone();
        if own.postgres.is_some() {
            own.secrets_keys = SecretsKeys::default();
        }
        let opening = tokio::task::spawn_blocking(|| Sqlite::open(own)).await;
        let sqlite = Arc::new(opening.map_err(|cause| OpenError::failed(&config.path, cause))??);
        let mut shared = None;
        if let Some(postgres) = &config.postgres {
            match Postgres::open(postgres.clone(), &config, sqlite.clone()).await {
                Ok(opened) => shared = Some(opened),
                Err(cause) => {
                    sqlite.close().await;
                    let url = postgres.url.to_string();
                    return Err(OpenError::failed(url.as_ref(), format!("{cause:#}")));
                }
            }
        }
        let database: Arc<dyn Database> = match &shared {
            Some(postgres) => postgres.clone(),
            None => sqlite.clone(),
        };
        Ok(Self {
            collector: Collector::new(database.clone()),
            sqlite,
            shared,
            database,
        })
    }

    pub fn definitions(&self) -> &dyn Definitions {
        &*self.database
    }

    pub fn tokens(&self) -> &dyn Tokens {
        &*self.database
    }

    pub fn audit(&self) -> &dyn AuditLog {
        &*self.database
    }

    pub fn queue(&self) -> &dyn Queue {
        &*self.database
    }

    pub fn journal(&self) -> &dyn Journal {
        &*self.database
    }

    pub fn outputs(&self) -> &dyn Outputs {
        &*self.database
    }

    /// The database that other nodes use too, if there is one.
    pub fn shared(&self) -> Option<&Arc<Postgres>> {
        self.shared.as_ref()
    }

    /// It is not held until it is taken.
    pub fn lease(&self, name: String) -> Lease {
        Lease::new(self.shared.clone(), name)
    }

    /// What it is given can be read from [`Self::outputs`] a moment later.
    pub fn output_writer(&self, fn_id: Id, revision: u32) -> OutputWriter {
        OutputWriter::new(self.collector.clone(), fn_id, revision)
    }

    /// Names this data directory. A copy of the directory gets an id of its own.
    pub fn installation_id(&self) -> Id {
        self.sqlite.installation_id
    }

    /// Tries an empty write, and so finds a fault that no other write has met yet.
    pub async fn check(&self) -> Result<(), StoreError> {
        self.sqlite.check().await
    }

    /// Keeps records that wait for another process's lock from holding up a stop past its deadline.
    pub fn end_lock_waits_at(&self, deadline: Instant) {
        self.sqlite.end_lock_waits_at(deadline);
    }

    /// Closes the store for another server to open. What calls go on to write comes out of the
    /// result, and each waits for its answer.
    pub async fn hand_over(&self) -> LateWrites {
        self.shared.iter().for_each(|shared| shared.hand_over());
        let writes = self.sqlite.succession.begin().await;
        self.sqlite.close().await;
        writes
    }

    /// Notes a call that the old server has begun since, which is lost if that one dies.
    pub fn inherit(&self, call: Id) {
        self.sqlite.inherit(call);
    }

    /// Finishes the writes that have begun, and unlocks the directory. Later operations fail with
    /// [`StoreError::Closed`].
    pub async fn close(&self) {
        match self.collector.flush().await {
            Ok(()) | Err(StoreError::Closed) => {}
            Err(cause) => tracing::warn!(%cause, "cannot store functions' last output"),
        }
        if let Some(shared) = &self.shared {
            shared.close().await;
        }
        self.sqlite.close().await;
    }
}
