//! The SQLite database: its file, its one writer, its readers and its upkeep.
//! See `docs/storage.md`.

mod access;
mod adoption;
mod backup;
mod definitions;
mod directory;
mod files;
mod health;
mod installation;
mod journal;
mod output;
mod pacing;
mod pending;
mod queue;
mod readers;
mod schema;
mod secrets;
mod sql;
#[cfg(test)]
mod tests;
mod transaction;
mod upkeep;
mod wal;
mod writer;

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicU64},
    thread::{self, JoinHandle},
    time::Instant,
};

pub use backup::{Backup, StoredVolume};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use self::{
    directory::Directory,
    files::Files,
    journal::{
        Retention, WriteState,
        ring::{self, Ring},
    },
    pending::PendingWrite,
    readers::Readers,
    schema::Contents,
    transaction::{Transaction, Write},
    upkeep::Upkeep,
    writer::Writer,
};
use super::{OpenError, SecretsKey, StoreConfig, StoreError, late::Succession};
use crate::model::Id;

/// What a write has survived by the time it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Durability {
    /// The death of the process.
    Buffered,
    /// A loss of power.
    Synced,
}

/// The open database. Dropping it closes it in the background.
pub struct Sqlite {
    pub installation_id: Id,
    /// It holds only the records of one node of several.
    is_node: bool,
    /// For calls' records, and for async calls as they are accepted.
    call_durability: Durability,
    secrets_key: Option<SecretsKey>,
    pub(super) succession: Succession,
    /// The detached and async calls that a predecessor may still be running, if there is one.
    inherited: Option<Arc<Mutex<HashSet<Id>>>>,
    backlog: Arc<AtomicU64>,
    writer: Arc<Writer>,
    readers: Arc<Readers>,
    /// Turns at the readers for lists of calls, which may be long searches.
    searches: Arc<Semaphore>,
    /// The thread that outlives all others, and lets go of the directory.
    upkeep: tokio::sync::Mutex<Option<JoinHandle<()>>>,
}

impl Sqlite {
    /// Locks the data directory, then creates, upgrades or refuses the database. Blocks.
    pub fn open(config: StoreConfig) -> Result<Self, OpenError> {
        let directory = Directory::lock(&config.path)?;
        let path = directory.database().to_owned();
        let failed = |cause: rusqlite::Error| OpenError::failed(&path, StoreError::from(cause));
        let keys = &config.secrets_keys;
        let key_in_use = match schema::inspect(&path)? {
            Contents::Nothing => None,
            Contents::Ours => secrets::key_in_use(&path, keys)?,
            Contents::Fns => {
                adoption::adopt(&path)
                    .map_err(|cause| OpenError::failed(&path, format!("{cause:#}")))?;
                None
            }
        };
        let is_from_backup = !schema::may_have_wal(&path);
        let file = directory
            .open_database()
            .map_err(|cause| OpenError::failed(&path, cause))?;

        let db = writer::connect(&path).map_err(failed)?;
        let (installation_id, journal, start) = prepare(&db, &directory, is_from_backup, &config)?;
        let running = || {
            let detached = journal::running(&db)?.into_iter().map(|call| call.id);
            let queued = queue::running(&db)?.into_iter().map(|call| call.id);
            Ok(Arc::new(Mutex::new(detached.chain(queued).collect())))
        };
        let inherited = (config.has_predecessor.then(running).transpose()).map_err(failed)?;
        secrets::change_key(&db, key_in_use, keys.current.as_ref()).map_err(|cause| {
            OpenError::failed(
                &path,
                format!("cannot rewrite it for its secrets' key: {cause}"),
            )
        })?;
        let ring = ring::path(&path);
        let ring = Ring::create(&ring, start).map_err(|cause| OpenError::failed(&ring, cause))?;
        let files = Files::new(&path).map_err(|cause| OpenError::failed(&path, cause))?;
        let files = Arc::new(files);
        let retention = Retention::new(config.retention, config.max_call_records);
        let writer = Writer::new(db, files.clone(), ring, journal, retention.sweep_interval());
        let writer = Arc::new(writer.map_err(failed)?);
        let readers = Arc::new(Readers::new(files));
        let upkeep = Upkeep {
            db: wal::connect(&path).map_err(failed)?.into(),
            writer: writer.clone(),
            readers: readers.clone(),
            retention,
            file,
            _directory: directory,
        };
        let upkeep = thread::Builder::new()
            .name("store-upkeep".into())
            .spawn(move || upkeep.run())
            .map_err(|cause| OpenError::failed(&path, cause))?;

        Ok(Self {
            installation_id,
            is_node: config.postgres.is_some(),
            call_durability: match config.sync_calls {
                true => Durability::Synced,
                false => Durability::Buffered,
            },
            secrets_key: keys.current.clone(),
            succession: Succession::default(),
            inherited,
            backlog: Arc::default(),
            writer,
            readers,
            searches: Arc::new(Semaphore::new(readers::MAX_SEARCHES)),
            upkeep: Some(upkeep).into(),
        })
    }

    pub async fn check(&self) -> Result<(), StoreError> {
        // The new server makes this one's writes.
        if self.succession.has_happened() {
            return Ok(());
        }
        self.writer.check()?;
        self.write(Durability::Buffered, 0, |_| Ok(())).await
    }

    /// From the next opening on.
    pub async fn take_installation_id(&self, id: Id) -> Result<(), StoreError> {
        self.define(move |db| db.execute("UPDATE installation SET id = ?", [id]).map(drop))
            .await
    }

    pub fn inherit(&self, call: Id) {
        if let Some(inherited) = &self.inherited {
            inherited.lock().insert(call);
        }
    }

    pub fn end_lock_waits_at(&self, deadline: Instant) {
        self.writer.end_lock_waits_at(deadline);
    }

    /// Runs `change` inside a transaction that other writes may share, so it must be quick. If it
    /// fails, its changes alone are undone. Once polled, it goes ahead even if this future is dropped.
    async fn write<T, E, F>(
        &self,
        durability: Durability,
        payload_bytes: usize,
        change: F,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: FnOnce(&mut Transaction) -> Result<T, E> + Send + 'static,
    {
        let (write, outcome) = Write::change(change);
        self.writer
            .submit(PendingWrite::new(write, durability, payload_bytes))?;
        outcome.await.map_err(|_| StoreError::Panicked)?
    }

    /// Runs `query` on one snapshot, which holds every change that has been answered.
    async fn read<T, E, F>(&self, query: F) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    {
        self.readers.clone().read(query).await
    }

    /// [`Self::read`], for a query that only the database can fail.
    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.read(|db| Ok(query(db)?)).await
    }

    /// Finishes the queued writes, folds the WAL into the database and unlocks the directory.
    /// Later reads and writes fail with [`StoreError::Closed`].
    pub async fn close(&self) {
        let mut upkeep = self.upkeep.lock().await;
        self.writer.stop();
        if let Some(thread) = upkeep.take() {
            // A panic of the thread's has been printed already.
            let _ = tokio::task::spawn_blocking(move || thread.join()).await;
        }
    }
}

/// Brings the database up to date, and ends what the last run left open. Also returns where the new
/// journal begins. The connection still waits for another process's lock, for rusqlite's five seconds.
fn prepare(
    db: &Connection,
    directory: &Directory,
    is_from_backup: bool,
    config: &StoreConfig,
) -> Result<(Id, WriteState, u64), OpenError> {
    let path = directory.database();
    let failed = |cause: rusqlite::Error| OpenError::failed(path, StoreError::from(cause));
    db.execute_batch("BEGIN IMMEDIATE").map_err(failed)?;
    schema::migrate(db).map_err(failed)?;
    let is_node = config.postgres.is_some();
    let installation_id =
        installation::id(db, directory, is_from_backup, is_node).map_err(failed)??;
    let mut state = WriteState::read(db).map_err(failed)?;
    state.takes_any_app = is_node;
    let transaction = &mut Transaction {
        db,
        journal: &mut state,
    };
    // First, since a call that the database has as running may have ended in the journal.
    let journal = ring::path(path);
    let left = journal::open_left(path).map_err(|cause| OpenError::failed(&journal, cause))?;
    let start = journal::replay(transaction, left.as_ref())
        .map_err(|cause| OpenError::failed(&journal, cause))?;
    if !config.has_predecessor {
        journal::recover(transaction, |_| true).map_err(failed)?;
    }
    db.execute_batch("COMMIT").map_err(failed)?;
    state.commit();
    Ok((installation_id, state, start))
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.writer.stop();
    }
}
