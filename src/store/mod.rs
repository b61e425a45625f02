//! What the server keeps, behind interfaces that are named by their operations.
//! See `docs/storage.md`.

mod access;
mod definitions;
mod error;
mod journal;
mod late;
mod output;
mod queue;
mod secrets_key;
mod sqlite;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

pub use self::{
    access::{AuditFilter, AuditLog, IssuerKey, TokenHash, Tokens},
    definitions::{DefinitionSet, Definitions},
    error::{OpenError, StoreError},
    journal::{Cursor, Found, Journal},
    late::{LateOutcome, LateWrite, LateWrites, QueueChange},
    output::{OutputWriter, Outputs},
    queue::{AsyncFilter, Claim, Claimed, Queue, QueueError, Settlement, Trimmed},
    secrets_key::{SecretsKey, SecretsKeys},
    sqlite::{Backup, StoredVolume, backup},
};
use self::{output::Collector, sqlite::Sqlite};
use crate::model::Id;

#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// The database file. Its directory is created if need be.
    pub path: PathBuf,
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
    collector: Arc<Collector>,
}

impl Store {
    /// Locks the data directory, then creates, upgrades or refuses the database. Blocks.
    pub fn open(config: StoreConfig) -> Result<Self, OpenError> {
        let sqlite = Arc::new(Sqlite::open(config)?);
        let collector = Collector::new(sqlite.clone());
        Ok(Self { sqlite, collector })
    }

    pub fn definitions(&self) -> &dyn Definitions {
        &*self.sqlite
    }

    pub fn tokens(&self) -> &dyn Tokens {
        &*self.sqlite
    }

    pub fn audit(&self) -> &dyn AuditLog {
        &*self.sqlite
    }

    pub fn queue(&self) -> &dyn Queue {
        &*self.sqlite
    }

    pub fn journal(&self) -> &dyn Journal {
        &*self.sqlite
    }

    pub fn outputs(&self) -> &dyn Outputs {
        &*self.sqlite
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
        self.sqlite.close().await;
    }
}
