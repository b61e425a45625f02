//! The store on real SQLite files.

mod adoption;
mod appending;
mod entries;
mod faults;
mod files;
mod history;
mod logs;
mod output;
mod queue;
mod records;
mod retention;
mod searching;
mod writing;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use rusqlite::Connection;
use tempfile::TempDir;

use super::{
    Backup, Durability, Sqlite, StoreConfig, StoreError, Transaction, backup::BackupError, journal,
};
use crate::{
    model::{App, Call, CallFilter, CallKind, CallStatus, Id, Time, input},
    store::Journal,
};

static LARGE_LOG: [u8; 40 << 10] = [b'x'; 40 << 10];

fn app() -> Id {
    Id::from_bytes([1; 16])
}

fn function() -> Id {
    Id::from_bytes([2; 16])
}

fn backup(database: &Path, to: &Path) -> Result<u64, BackupError> {
    Backup::begin(database, to)?.finish()
}

fn config(directory: &Path) -> StoreConfig {
    StoreConfig {
        secrets_keys: Default::default(),
        path: directory.join("fn.db"),
        postgres: None,
        sync_calls: false,
        has_predecessor: false,
        retention: Duration::from_secs(86_400),
        max_call_records: 1_000_000,
    }
}

/// Adds [`app`] if it is not there, since only an app that exists has records.
fn open_with(config: StoreConfig) -> Arc<Sqlite> {
    let store = Sqlite::open(config).unwrap();
    add_app(&store, app());
    Arc::new(store)
}

fn add_app(store: &Sqlite, id: Id) {
    let app = App::create(input(serde_json::json!({"name": id}))).unwrap();
    let save = |db: &Connection| Ok(super::definitions::save_app(db, &App { id, ..app }, None)?);
    store.writer.pause(save).unwrap();
}

impl Sqlite {
    async fn record_call(&self, call: Call, log: Vec<u8>) -> Result<(), StoreError> {
        self.record(call, log.into()).await
    }

    /// Its log is too long for the journal, so it waits for a commit.
    async fn record_large(&self) -> Result<(), StoreError> {
        self.record_call(call(), LARGE_LOG.to_vec()).await
    }
}

fn open() -> (TempDir, Arc<Sqlite>) {
    let directory = tempfile::tempdir().unwrap();
    let store = open_with(config(directory.path()));
    (directory, store)
}

pub fn call() -> Call {
    call_with(Id::generate())
}

/// A call made, and ended, at this time.
fn call_at(millis: i64) -> Call {
    let mut id = Id::generate().to_bytes();
    id[..6].copy_from_slice(&millis.to_be_bytes()[2..]);
    call_with(Id::from_bytes(id))
}

fn call_with(id: Id) -> Call {
    let created_at = Time(id.unix_millis().cast_signed());
    Call {
        status: CallStatus::Success,
        created_at,
        completed_at: Some(created_at),
        ..Call::new(id, app(), function(), 1, CallKind::Sync)
    }
}

pub fn running(call: &Call) -> Call {
    Call {
        status: CallStatus::Running,
        completed_at: None,
        ..call.clone()
    }
}

/// Records the calls in order, and has them indexed.
async fn record_all(store: &Sqlite, calls: &[Call], log: &[u8]) {
    for chunk in calls.chunks(25) {
        let record = |call: &Call| store.record_call(call.clone(), log.to_vec());
        try_join_all(chunk.iter().map(record)).await.unwrap();
    }
    store.catch_up().await.unwrap();
}

/// Reads the rows, which lack what waits in the journal.
async fn read<T: Send + 'static>(
    store: &Sqlite,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> T {
    let query = |db: &Connection| query(db).map_err(StoreError::from);
    store.read(query).await.unwrap()
}

async fn execute(store: &Sqlite, sql: &str) -> Result<(), StoreError> {
    let sql = sql.to_owned();
    let change = move |db: &mut Transaction| Ok(db.execute_batch(&sql)?);
    store.write(Durability::Synced, 0, change).await
}

async fn get(store: &Sqlite, id: Id) -> Option<Call> {
    store.get(id).await.unwrap()
}

async fn newest(store: &Sqlite, limit: usize) -> Vec<Call> {
    store
        .list(CallFilter::default(), limit)
        .await
        .unwrap()
        .calls
}

/// With all the time that it needs.
fn list(db: &Connection, filter: &CallFilter, limit: usize) -> rusqlite::Result<Vec<Call>> {
    let deadline = Instant::now() + Duration::from_secs(3600);
    Ok(journal::list(db, filter, limit, deadline)?.calls)
}

async fn log(store: &Sqlite, id: Id) -> Option<Vec<u8>> {
    store.log(id).await.unwrap()
}

async fn count(store: &Sqlite, table: &str) -> u32 {
    let sql = format!("SELECT count(*) FROM {table}");
    read(store, move |db| db.query_row(&sql, [], |row| row.get(0))).await
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Every file in a directory, with its bytes.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap();
    let paths = paths.map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap()))
        .collect()
}

/// The files as a crash at this moment would leave them.
fn copy_of(directory: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for (name, bytes) in contents(directory) {
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    copy
}
