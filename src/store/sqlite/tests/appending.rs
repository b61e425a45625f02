//! Records that have been acknowledged, and are only in the journal so far.

use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    faults::{await_health, outsider},
    writing::hold_writer,
    *,
};
use crate::store::{Cursor, Definitions, OpenError};

/// Fails if the record had to wait for anything.
fn append(store: &Sqlite, call: &Call, log: &[u8]) {
    let record = store.record_call(call.clone(), log.to_vec());
    assert_eq!(record.now_or_never(), Some(Ok(())));
}

async fn follow(store: &Sqlite, cursor: Cursor) -> (Vec<Call>, Cursor) {
    let page = store.follow(CallFilter::default(), cursor, usize::from(u16::MAX));
    let (found, next) = page.await.unwrap();
    (found.calls, next)
}

/// The files after a crash with these calls in the journal alone.
async fn crash_with(directory: &TempDir, store: &Sqlite, calls: &[Call]) -> TempDir {
    let _held = hold_writer(store).await;
    calls.iter().for_each(|call| append(store, call, b"log"));
    copy_of(directory.path())
}

#[tokio::test]
async fn records_are_indexed_unasked_in_few_pages_and_then_the_writer_rests() {
    let (_directory, store) = open();
    append(&store, &call(), b"");
    eventually("a lone one", async || count(&store, "calls").await == 1).await;

    let (held, before) = (hold_writer(&store).await, store.writer.wal.frames());
    (0..1000).for_each(|_| append(&store, &call(), b""));
    drop(held);
    eventually("a batch", async || count(&store, "calls").await == 1001).await;
    let frames = store.writer.wal.frames() - before;
    assert!(frames < 120, "{frames} pages for 1,000 calls");
    eventually("rest", async || store.writer.ring.waiting().is_empty()).await;
}

#[tokio::test]
async fn every_way_of_reading_sees_a_record_at_once() {
    let (_directory, store) = open();
    let next = || {
        let call = call();
        append(&store, &call, b"log");
        call
    };
    let call = next();
    assert_eq!(get(&store, call.id).await, Some(call));
    assert_eq!(log(&store, next().id).await.unwrap(), b"log");
    let call = next();
    assert_eq!(newest(&store, 1).await, [call]);
    next();
    let cursor = store.end().await.unwrap();
    let call = next();
    assert_eq!(follow(&store, cursor).await.0, [call]);
}

#[tokio::test]
async fn any_later_write_is_stored_with_the_records_before_it() {
    let (_directory, store) = open();
    let first = call();
    append(&store, &first, b"");
    let sees = move |db: &mut Transaction| journal::get(db, first.id).map_err(StoreError::from);
    let seen = store.write(Durability::Buffered, 0, sees).await;
    assert!(seen.unwrap().is_some());

    let second = call();
    append(&store, &second, b"");
    store.record_large().await.unwrap();
    let (calls, _) = follow(&store, Cursor::default()).await;
    assert_eq!((calls.len(), &calls[1]), (3, &second));
}

#[tokio::test]
async fn a_crash_is_replayed_once_and_before_calls_are_marked_lost() {
    let (directory, store) = open();
    let [first, ends, hangs] = [(); 3].map(|()| call());
    record_all(&store, &[first, running(&ends)], b"").await;
    let cursor = store.end().await.unwrap();
    let crashed = crash_with(&directory, &store, &[running(&hangs), ends.clone()]).await;
    let journal = crashed.path().join("fn.db-calls");
    let left = fs::read(&journal).unwrap();

    // The second start is one after a crash between the replay's commit and the new journal.
    let mut ends_of_follows = Vec::new();
    for _ in 0..2 {
        fs::write(&journal, &left).unwrap();
        let store = open_with(config(crashed.path()));
        let (calls, end) = follow(&store, cursor).await;
        let statuses: Vec<_> = calls.iter().map(|call| (call.id, call.status)).collect();
        let expected = [(ends.id, CallStatus::Success), (hangs.id, CallStatus::Lost)];
        assert_eq!(statuses, expected);
        assert_eq!(log(&store, ends.id).await.unwrap(), b"log");
        ends_of_follows.push(end);
        store.close().await;
    }
    assert_eq!(ends_of_follows[0], ends_of_follows[1]);
}

#[tokio::test]
async fn a_torn_tail_loses_only_itself() {
    let (directory, store) = open();
    let calls = [(); 3].map(|()| call());
    let crashed = crash_with(&directory, &store, &calls).await;
    let whole = fs::read(crashed.path().join("fn.db-calls")).unwrap();
    let entry = whole.len() / 3;
    for length in [0, 5, entry, 2 * entry + 20, whole.len() - 1, whole.len()] {
        let torn = copy_of(crashed.path());
        fs::write(torn.path().join("fn.db-calls"), &whole[..length]).unwrap();
        let store = open_with(config(torn.path()));
        let after = call();
        append(&store, &after, b"");
        let expected = [&calls[..length / entry], &[after]].concat();
        assert_eq!(follow(&store, Cursor::default()).await.0, expected);
    }
}

#[tokio::test]
async fn a_crash_after_several_laps_replays_nothing_old() {
    let (directory, store) = open();
    let old = [(); 300].map(|()| call());
    record_all(&store, &old, &[b'x'; 30 << 10]).await;
    let (cursor, new) = (store.end().await.unwrap(), [call()]);
    let crashed = crash_with(&directory, &store, &new).await;
    let journal = crashed.path().join("fn.db-calls");
    assert_eq!(journal.metadata().unwrap().len(), 4 << 20);
    let store = open_with(config(crashed.path()));
    assert_eq!(follow(&store, cursor).await.0, new);
}

#[tokio::test]
async fn a_backup_has_the_journal_while_the_server_runs_and_after_a_crash() {
    let (directory, store) = open();
    let _held = hold_writer(&store).await;
    let calls = [call()];
    append(&store, &calls[0], b"log");
    for source in [&directory, &copy_of(directory.path())] {
        let restored = tempfile::tempdir().unwrap();
        let archive = restored.path().join("all.tar");
        backup(&source.path().join("fn.db"), &archive).unwrap();
        let mut archive = tar::Archive::new(fs::File::open(archive).unwrap());
        archive.unpack(restored.path()).unwrap();
        assert_eq!(contents(restored.path()).len(), 2);
        let copy = open_with(config(restored.path()));
        assert_eq!(follow(&copy, Cursor::default()).await.0, calls);
        assert_eq!(log(&copy, calls[0].id).await.unwrap(), b"log");
    }
}

#[tokio::test]
async fn reads_under_a_lock_give_what_they_will_give_after_it() {
    let mut random = StdRng::seed_from_u64(1);
    let (directory, store) = open();
    let now = Time::now().0;
    let mut calls: Vec<_> = (0..24)
        .map(|i| call_at(now + i * 50 - random.random_range(0..300)))
        .collect();
    calls[15].app_id = Id::generate();
    calls[16].fn_id = app();
    record_all(&store, &calls[..10], b"early").await;
    record_all(&store, &[running(&calls[20])], b"").await;

    let lock = outsider(&directory, "BEGIN IMMEDIATE");
    append(&store, &running(&calls[0]), b"");
    append(&store, &running(&calls[23]), b"");
    calls[10..23]
        .iter()
        .for_each(|it| append(&store, it, b"late"));
    await_health(&store, Err(StoreError::Locked)).await;
    let everything = async || {
        let (mut records, mut logs, mut cursor) = (Vec::new(), Vec::new(), Cursor::default());
        for call in &calls {
            records.push(Vec::from_iter(get(&store, call.id).await));
            logs.push(log(&store, call.id).await);
        }
        for fn_id in [None, Some(app())] {
            for limit in [5, 30] {
                let filter = CallFilter {
                    fn_id,
                    ..CallFilter::default()
                };
                records.push(store.list(filter, limit).await.unwrap().calls);
            }
        }
        for _ in 0..8 {
            let page = store
                .follow(CallFilter::default(), cursor, 4)
                .await
                .unwrap();
            records.push(page.0.calls);
            cursor = page.1;
        }
        (records, logs, cursor, store.end().await.unwrap())
    };
    let locked = everything().await;
    assert_eq!(count(&store, "calls").await, 11);

    drop(lock);
    await_health(&store, Ok(())).await;
    assert_eq!(count(&store, "calls").await, 23);
    assert_eq!(locked, everything().await);
}

#[tokio::test]
async fn records_that_cannot_become_rows_stay_readable_and_stop_further_calls() {
    let full = (
        "PRAGMA max_page_count = 1",
        "PRAGMA max_page_count = 100000",
    );
    let refusing = (
        "CREATE TRIGGER t BEFORE INSERT ON calls BEGIN SELECT raise(ABORT, 'no'); END",
        "DROP TRIGGER t",
    );
    for (fault, repair) in [full, refusing] {
        let (_directory, store) = open();
        let run = |sql| store.writer.pause(|db| Ok(db.execute_batch(sql)?)).unwrap();
        run(fault);
        let call = call();
        append(&store, &call, &[b'x'; 20_000]);
        eventually("a refusal", async || store.can_record().is_err()).await;
        assert_eq!(log(&store, call.id).await.unwrap().len(), 20_000);
        run(repair);
        await_health(&store, Ok(())).await;
        assert_eq!(count(&store, "calls").await, 1);
    }
}

#[tokio::test]
async fn a_stop_under_a_lock_leaves_the_journal_for_its_own_database_alone() {
    let (directory, store) = open();
    let lock = outsider(&directory, "BEGIN IMMEDIATE");
    append(&store, &call(), b"");
    store.close().await;
    drop(lock);

    let orphaned = copy_of(directory.path());
    fs::remove_file(orphaned.path().join("fn.db")).unwrap();
    let before = contents(orphaned.path());
    let error = Sqlite::open(config(orphaned.path())).err().unwrap();
    assert!(matches!(error, OpenError::OrphanedJournal(_)), "{error}");
    assert!(contents(orphaned.path()) == before);
    assert_eq!(
        count(&open_with(config(directory.path())), "calls").await,
        1
    );
}

#[tokio::test]
async fn what_was_acknowledged_follows_a_moved_database_and_outlives_a_deleted_journal() {
    for moved in ["fn.db", "fn.db-calls"] {
        let ((directory, store), away) = (open(), tempfile::tempdir().unwrap());
        let held = hold_writer(&store).await;
        append(&store, &call(), b"");
        fs::rename(directory.path().join(moved), away.path().join(moved)).unwrap();
        drop(held);
        await_health(&store, Err(StoreError::Missing(moved.into()))).await;
        let [home, journal] = match moved {
            "fn.db" => [&away, &directory],
            _ => [&directory, &away],
        };
        let journal = journal.path().join("fn.db-calls");
        eventually("evacuation", async || {
            journal.metadata().unwrap().len() == 0
        })
        .await;
        let crashed = copy_of(home.path());
        assert_eq!(count(&open_with(config(crashed.path())), "calls").await, 1);
    }
}

#[tokio::test]
async fn a_deleted_apps_entries_are_not_replayed() {
    let (directory, store) = open();
    append(&store, &call(), b"log");
    store.delete_app(app()).await.unwrap();
    let crashed = crash_with(&directory, &store, &[call()]).await;
    let store = Sqlite::open(config(crashed.path())).unwrap();
    assert_eq!(newest(&store, 9).await, []);
    eventually("no rows", async || count(&store, "calls").await == 0).await;
}
