//! Other processes at the database's files, and rows that cannot be read.

use std::pin::pin;

use futures_util::poll;
use serde_json::json;

use super::*;
use crate::store::{Cursor, Definitions, OpenError};

pub fn outsider(directory: &TempDir, sql: &str) -> Connection {
    let db = Connection::open(directory.path().join("fn.db")).unwrap();
    db.execute_batch(sql).unwrap();
    db
}

async fn save_new_app(store: &Sqlite) -> Result<(), StoreError> {
    let app = App::create(input(json!({"name": Id::generate()}))).unwrap();
    store.save_app(Arc::new(app)).await
}

pub async fn await_health(store: &Sqlite, wanted: Result<(), StoreError>) {
    let what = format!("its health is {wanted:?}");
    eventually(&what, async || store.can_record() == wanted).await;
}

/// On one thread, so that a wait inside SQLite would stall all of it.
#[tokio::test]
async fn a_lock_refuses_changes_and_keeps_the_records_of_calls_that_ran() {
    let (directory, store) = open();
    let lock = outsider(&directory, "BEGIN IMMEDIATE");
    let mut record = pin!(store.record_large());
    assert!(poll!(&mut record).is_pending());
    assert_eq!(save_new_app(&store).await, Err(StoreError::Locked));
    assert_eq!(store.can_record(), Err(StoreError::Locked));
    assert_eq!(count(&store, "calls").await, 0);
    assert!(poll!(&mut record).is_pending());

    drop(lock);
    assert_eq!(record.await, Ok(()));
    await_health(&store, Ok(())).await;
    assert_eq!(
        (count(&store, "calls").await, count(&store, "apps").await),
        (1, 1)
    );
}

#[tokio::test]
async fn a_lock_is_found_and_outlived_with_no_write_and_does_not_hold_up_a_close() {
    let (directory, store) = open();
    let lock = outsider(&directory, "BEGIN IMMEDIATE");
    assert_eq!(store.check().await, Err(StoreError::Locked));
    drop(lock);
    await_health(&store, Ok(())).await;

    let _lock = outsider(&directory, "BEGIN IMMEDIATE");
    let mut record = pin!(store.record_large());
    assert!(poll!(&mut record).is_pending());
    store.close().await;
    assert_eq!(record.await, Err(StoreError::Locked));
}

#[tokio::test]
async fn writes_are_refused_while_a_file_is_away_and_resume_when_it_is_back() {
    for (moved, missed) in [
        ("data", "fn.db"),
        ("data/fn.db", "fn.db"),
        ("data/fn.db-wal", "fn.db-wal"),
        ("data/fn.db-calls", "fn.db-calls"),
    ] {
        let home = tempfile::tempdir().unwrap();
        let (here, away) = (home.path().join(moved), home.path().join("away"));
        let store = open_with(config(&home.path().join("data")));
        let missing = Err(StoreError::Missing(missed.into()));
        fs::rename(&here, &away).unwrap();
        assert_eq!(save_new_app(&store).await, missing);
        assert_eq!(store.record_call(call(), Vec::new()).await, missing);
        assert_eq!(store.can_record(), missing);

        fs::rename(&away, &here).unwrap();
        await_health(&store, Ok(())).await;
        save_new_app(&store).await.unwrap();
        let crashed = copy_of(&home.path().join("data"));
        let store = open_with(config(crashed.path()));
        assert_eq!(
            (count(&store, "apps").await, count(&store, "calls").await),
            (2, 0)
        );
    }
}

#[tokio::test]
async fn what_was_acknowledged_survives_the_loss_of_the_wal() {
    let (directory, store) = open();
    save_new_app(&store).await.unwrap();
    fs::remove_file(directory.path().join("fn.db-wal")).unwrap();
    assert!(save_new_app(&store).await.is_err());
    eventually("the database has it all", async || {
        store.writer.wal.frames() == 0
    })
    .await;
    let crashed = copy_of(directory.path());
    assert_eq!(count(&open_with(config(crashed.path())), "apps").await, 2);
}

#[tokio::test]
async fn a_close_leaves_whole_both_a_moved_database_and_the_one_in_its_place() {
    let ((directory, store), (other, replacement)) = (open(), open());
    replacement.close().await;
    save_new_app(&store).await.unwrap();
    let (ours, theirs) = (directory.path().join("fn.db"), other.path().join("fn.db"));
    let away = tempfile::tempdir().unwrap();
    fs::rename(&ours, away.path().join("fn.db")).unwrap();
    fs::rename(theirs, ours).unwrap();
    store.close().await;
    for (directory, apps) in [(away, 2), (directory, 1)] {
        assert_eq!(
            count(&open_with(config(directory.path())), "apps").await,
            apps
        );
    }
}

#[tokio::test]
async fn files_that_are_written_over_are_refused_but_anothers_checkpoint_is_not() {
    for name in ["fn.db", "fn.db-wal"] {
        let (directory, store) = open();
        record_all(&store, &[(); 50].map(|()| call()), &[b'x'; 5000]).await;
        outsider(&directory, "VACUUM; PRAGMA wal_checkpoint(truncate)");
        save_new_app(&store).await.unwrap();
        store.check().await.unwrap();

        fs::write(directory.path().join(name), "notes").unwrap();
        let refused = save_new_app(&store).await;
        assert!(
            matches!(refused, Err(StoreError::Damaged(_))),
            "{name}: {refused:?}"
        );
        assert_eq!(store.can_record(), refused);
        let before = fs::read(directory.path().join("fn.db")).unwrap();
        store.close().await;
        assert!(fs::read(directory.path().join("fn.db")).unwrap() == before);
    }
}

#[tokio::test]
async fn an_emptied_database_is_made_again_if_the_wal_has_all_of_it() {
    let (directory, store) = open();
    // Once it has planned a sweep, the upkeep thread has opened the WAL too.
    store.delete_app(Id::generate()).await.unwrap();
    eventually("a sweep", async || {
        count(&store, "forgotten_apps").await == 0
    })
    .await;
    fs::write(directory.path().join("fn.db"), "").unwrap();
    save_new_app(&store).await.unwrap();
    let crashed = copy_of(directory.path());
    assert_eq!(count(&open_with(config(crashed.path())), "apps").await, 2);
}

#[tokio::test]
async fn a_wal_without_its_database_is_refused_untouched() {
    let (directory, _store) = open();
    let elsewhere = tempfile::tempdir().unwrap();
    let archive = elsewhere.path().join("backup.tar");
    backup(&directory.path().join("fn.db"), &archive).unwrap();
    let restore = |database: &Path| {
        let mut archive = tar::Archive::new(fs::File::open(&archive).unwrap());
        archive.unpack(database.parent().unwrap())
    };
    type Change<'a> = &'a dyn Fn(&Path) -> std::io::Result<()>;
    let changes: [Change; 3] = [
        &|path| fs::remove_file(path),
        &|path| fs::write(path, ""),
        &restore,
    ];
    for change in changes {
        let crashed = copy_of(directory.path());
        change(&crashed.path().join("fn.db")).unwrap();
        let before = contents(crashed.path());
        let error = Sqlite::open(config(crashed.path())).err().unwrap();
        assert!(matches!(error, OpenError::OrphanedWal(_)), "{error}");
        assert!(contents(crashed.path()) == before);
    }
}

#[tokio::test]
async fn a_call_that_ends_after_its_app_leaves_nothing() {
    let (directory, store) = open();
    let (detached, sync) = (call(), call());
    record_all(&store, &[running(&detached)], b"").await;
    store.delete_app(app()).await.unwrap();
    eventually("the sweep", async || {
        count(&store, "forgotten_apps").await == 0
    })
    .await;
    record_all(&store, &[detached, sync], b"log").await;
    store.close().await;

    let store = Sqlite::open(config(directory.path())).unwrap();
    record_all(&store, &[call()], b"log").await;
    assert_eq!(
        count(&store, "calls").await + count(&store, "call_logs").await,
        0
    );
}

#[tokio::test]
async fn a_bad_record_says_so_and_holds_up_neither_lists_nor_a_start_nor_retention() {
    let columns = "id fn_id app_id revision kind status created_at number overtaken log error";
    for (column, is_running) in columns
        .split(' ')
        .flat_map(|column| [(column, false), (column, true)])
    {
        let (directory, store) = open();
        let [first, bad, last] = [(); 3].map(|()| call());
        let stored = if is_running {
            running(&bad)
        } else {
            bad.clone()
        };
        record_all(&store, &[first.clone(), stored, last.clone()], b"log").await;
        store.close().await;
        let spoil = format!("UPDATE calls SET {column} = x'ff' WHERE id = ?");
        assert_eq!(outsider(&directory, "").execute(&spoil, [bad.id]), Ok(1));

        let store = open_with(config(directory.path()));
        let listed = newest(&store, 10).await;
        let followed = store.follow(CallFilter::default(), Cursor::default(), 10);
        let followed = followed.await.unwrap().0.calls;
        for calls in [listed, followed] {
            assert!(calls.contains(&first) && calls.contains(&last), "{column}");
        }
        if ["revision", "kind", "status"].contains(&column) {
            let error = get(&store, bad.id).await.unwrap().error.unwrap();
            assert!(
                error.contains(&format!("table calls cannot be read: column {column}")),
                "{error}"
            );
        }
        store.delete_app(app()).await.unwrap();
        eventually(column, async || count(&store, "forgotten_apps").await == 0).await;
        assert!(count(&store, "calls").await <= 1, "{column}");
    }
}
