//! Opening, refusing, locking and copying the database's file.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::store::OpenError;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn refusal(directory: &Path) -> OpenError {
    let before = contents(directory);
    let error = Sqlite::open(config(directory)).err().unwrap();
    assert!(contents(directory) == before, "touched, then: {error}");
    error
}

#[tokio::test]
async fn files_are_private_and_a_clean_close_leaves_one() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new/odd ?name#%20");
    for _ in 0..2 {
        let store = open_with(config(&directory));
        record_all(&store, &[call()], b"").await;
        assert!(count(&store, "calls").await > 0);
        assert_eq!(mode(&directory), 0o700);
        for name in ["fn.db", "fn.db-wal", "fn.db-shm", "fn.db-calls"] {
            assert_eq!(mode(&directory.join(name)), 0o600, "{name}");
        }
        store.close().await;
        assert_eq!(contents(&directory).len(), 1);
        fs::set_permissions(directory.join("fn.db"), PermissionsExt::from_mode(0o644)).unwrap();
    }
}

#[tokio::test]
async fn one_store_at_a_time_uses_a_directory() {
    let (directory, store) = open();
    let error = Sqlite::open(config(directory.path())).err().unwrap();
    assert!(matches!(error, OpenError::InUse(_)), "{error}");
    drop(store);
    let reopened = async || Sqlite::open(config(directory.path())).is_ok();
    eventually("the dropped store lets go", reopened).await;
}

#[tokio::test]
async fn the_installation_id_stays_with_the_directory_and_not_with_a_copy() {
    let (directory, store) = open();
    store.close().await;
    let id_in = |path: &Path| Sqlite::open(config(path)).unwrap().installation_id;
    let copy = copy_of(directory.path());
    assert_ne!(id_in(copy.path()), store.installation_id);
    assert_eq!(id_in(directory.path()), store.installation_id);
}

#[tokio::test]
async fn a_directory_with_volumes_keeps_its_id_when_it_is_moved_and_a_backup_does_not() {
    let (directory, store) = open();
    let mount: crate::model::Mount = input(serde_json::json!({"name": "data", "path": "/data"}));
    let app = App::create(input(serde_json::json!({"name": "blog"}))).unwrap();
    let app = Arc::new(app.with_volumes_for(&[mount], None).unwrap().unwrap());
    let saved = crate::store::Definitions::save_app(&*store, app.clone());
    saved.await.unwrap();
    store.close().await;
    let id_in = |path: &Path| Sqlite::open(config(path)).unwrap().installation_id;

    let restored = tempfile::tempdir().unwrap();
    let archive = restored.path().join("backup.tar");
    let draft = crate::store::Backup::begin(&directory.path().join("fn.db"), &archive).unwrap();
    let held = draft.installation();
    assert_eq!(held.id, Some(store.installation_id));
    let volumes: Vec<_> = held
        .volumes
        .iter()
        .map(|it| (it.app_id, &*it.name))
        .collect();
    assert_eq!(volumes, [(app.id, "data")]);
    draft.finish().unwrap();
    let restore_into = |path: &Path| {
        let mut archive = tar::Archive::new(fs::File::open(&archive).unwrap());
        archive.unpack(path).unwrap();
        assert_ne!(id_in(path), store.installation_id);
    };
    restore_into(restored.path());

    let (moved, linked) = (copy_of(directory.path()), copy_of(directory.path()));
    let refusal = Sqlite::open(config(moved.path())).err().unwrap();
    assert!(refusal.to_string().contains("is a copy of"), "{refusal}");
    for file in fs::read_dir(directory.path()).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    assert_eq!(id_in(moved.path()), store.installation_id);
    restore_into(directory.path());

    fs::remove_dir_all(directory.path()).unwrap();
    std::os::unix::fs::symlink(linked.path(), directory.path()).unwrap();
    assert_eq!(id_in(directory.path()), store.installation_id);
}

#[tokio::test]
async fn a_newer_file_is_refused_untouched_even_after_a_crash() {
    let (directory, store) = open();
    store.close().await;
    let db = Connection::open(directory.path().join("fn.db")).unwrap();
    db.pragma_update(None, "user_version", 99).unwrap();
    // Here only the WAL says so.
    let crashed = copy_of(directory.path());
    let without_index = copy_of(directory.path());
    fs::remove_file(without_index.path().join("fn.db-shm")).unwrap();
    drop(db);
    for directory in [directory, crashed, without_index] {
        let error = refusal(directory.path());
        assert!(
            matches!(error, OpenError::Newer { found: 99, .. }),
            "{error}"
        );
    }
}

#[test]
fn foreign_files_are_refused_untouched() {
    let is_refused = |make: &dyn Fn(&Path)| {
        let directory = tempfile::tempdir().unwrap();
        make(&directory.path().join("fn.db"));
        let error = refusal(directory.path());
        assert!(matches!(error, OpenError::Foreign(_)), "{error}");
    };
    for text in ["x", "notes", &"not a database\n".repeat(500)] {
        is_refused(&|path| fs::write(path, text).unwrap());
    }
    for sql in [
        "CREATE TABLE notes (text)",
        "PRAGMA journal_mode = wal; CREATE TABLE notes (text)",
        "PRAGMA application_id = 7",
        "PRAGMA user_version = 1",
        "CREATE TABLE apps (id); CREATE TABLE schema_migrations (version)",
    ] {
        is_refused(&|path| Connection::open(path).unwrap().execute_batch(sql).unwrap());
    }
}

#[tokio::test]
async fn a_truncated_file_is_refused_untouched() {
    let (directory, store) = open();
    store.close().await;
    let path = directory.path().join("fn.db");
    fs::write(&path, &fs::read(&path).unwrap()[..3000]).unwrap();
    let message = refusal(directory.path()).to_string();
    assert!(message.contains("malformed"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores() {
    let (directory, store) = open();
    let before = call();
    let recorded = store.record_call(before.clone(), b"kept".into());
    recorded.await.unwrap();
    let restored = tempfile::tempdir().unwrap();
    let (from, to) = (
        config(directory.path()).path,
        restored.path().join("all.tar"),
    );

    let copying = tokio::task::spawn_blocking({
        let (from, to) = (from.clone(), to.clone());
        move || backup(&from, &to)
    });
    while !copying.is_finished() {
        record_all(&store, &[call()], b"meanwhile").await;
    }
    assert_eq!(
        copying.await.unwrap().unwrap(),
        to.metadata().unwrap().len()
    );
    assert_eq!((contents(restored.path()).len(), mode(&to)), (1, 0o600));
    assert!(matches!(backup(&from, &to), Err(BackupError::Exists(_))));

    let mut archive = tar::Archive::new(fs::File::open(to).unwrap());
    archive.unpack(restored.path()).unwrap();
    let copy = open_with(config(restored.path()));
    assert_eq!(log(&copy, before.id).await.unwrap(), b"kept");
    assert_eq!(count(&copy, "calls").await, count(&copy, "call_logs").await);
    assert_ne!(copy.installation_id, store.installation_id);
}

#[tokio::test]
async fn a_backup_needs_a_database_but_no_server() {
    let (directory, store) = open();
    store.close().await;
    let path = |name| directory.path().join(name);
    backup(&path("fn.db"), &path("copy")).unwrap();
    fs::write(path("notes"), "notes".repeat(100)).unwrap();
    for source in ["absent", "notes"] {
        let error = backup(&path(source), &path("other")).unwrap_err();
        assert!(matches!(error, BackupError::NoDatabase(_)), "{error}");
    }
    assert_eq!(contents(directory.path()).len(), 3);
}
