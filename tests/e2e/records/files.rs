//! The data directory: whose it is, and what the server does with what it finds there.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use http::Method;
use rusqlite::Connection;

use crate::support::*;

fn files(server: &Server) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(server.database().parent().unwrap()).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
    paths.filter(|path| path.is_file()).map(read).collect()
}

fn assert_private(server: &Server, expected: &[&str]) {
    let paths: Vec<_> = files(server).into_keys().collect();
    let names: Vec<_> = paths.iter().filter_map(|path| path.file_name()).collect();
    assert_eq!(names, expected);
    for path in paths {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{}", path.display());
    }
}

fn execute(database: &Path, sql: &str) {
    fs::create_dir_all(database.parent().unwrap()).unwrap();
    Connection::open(database)
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

async fn assert_refused_untouched(server: &mut Server, message: &str) {
    let before = files(server);
    assert_contains(server.fail_to_start().await, message);
    assert!(files(server) == before, "the data directory changed");
}

#[tokio::test]
async fn newer_and_foreign_files_are_refused_untouched() {
    let mut server = Server::start().await;
    assert_private(&server, &["fn.db", "fn.db-calls", "fn.db-shm", "fn.db-wal"]);
    server.stop().await;
    assert_private(&server, &["fn.db"]);

    execute(&server.database(), "PRAGMA user_version = 999");
    assert_refused_untouched(&mut server, "written by a newer fnserver (format 999").await;
    execute(&server.database(), "PRAGMA application_id = 1");
    assert_refused_untouched(&mut server, "is not a database of fnserver's").await;
    fs::write(server.database(), "a shopping list").unwrap();
    assert_refused_untouched(&mut server, "is not a database of fnserver's").await;
    server.finish().await;
}

#[tokio::test]
async fn a_second_server_is_refused_the_directory_but_runs_on_a_backup() {
    let server = Server::start().await;
    let function = server.deploy(json!({"idle_timeout": 600})).await;
    let reply = server.invoke(&function).test("Log", "backed up").await;

    let url = format!("sqlite3://{}", server.database().display());
    let said = Server::builder()
        .env("FN_DB_URL", url)
        .fail_to_start()
        .await;
    assert_contains(said, "another fnserver is using the data directory");

    let mut restored = Server::builder().prepare();
    let backup = restored.home().join("backup.tar");
    let arguments = ["backup", backup.to_str().unwrap()];
    server.cli(&arguments).await.success();
    let mut archive = tar::Archive::new(fs::File::open(backup).unwrap());
    archive.unpack(restored.home().join("data")).unwrap();
    restored.start_again().await;
    let log = restored.call_log(&function, reply.call_id()).await;
    assert_eq!(log, "backed up\n");
    restored.invoke(&function).await.expect(200);
    assert_ne!(restored.installation(), server.installation());
    restored.finish().await;

    // The copy neither removed the original's container nor wrote to its database.
    server.invoke(&function).await.expect(200);
    let records = server.records(&function).await;
    assert_eq!((records.len(), &records[0]["start"]), (2, &json!("hot")));
    server.finish().await;
}

#[tokio::test]
async fn fns_database_is_adopted_and_its_urls_work() {
    let mut server = Server::builder().prepare();
    let sql = include_str!("../../../testdata/databases/fn-26.sql");
    let sql = sql.replace("checkout:0.0.7", &test_image().await);
    execute(&server.database(), &sql);
    let original = fs::read(server.database()).unwrap();

    server.start_again().await;
    for row in ["same-source", "dangling", "across"] {
        assert_contains(server.output(), row);
    }
    for path in ["/invoke/01HZ00000000000000000000F1", "/t/shop/cart/pay"] {
        let reply = server.anonymous(Method::POST, path).body("hello").await;
        assert_eq!(reply.expect(200).text(), "hello");
    }
    let calls = server.list("/v2/calls").await;
    assert_eq!(calls[0]["trigger_id"], "01HZ00000000000000000000T1");

    server.restart().await;
    assert_eq!(server.list("/v2/apps").await.len(), 2);
    assert_eq!(server.list("/v2/calls").await, calls);
    assert_private(
        &server,
        &[
            "fn.db",
            "fn.db-calls",
            "fn.db-shm",
            "fn.db-wal",
            "fn.db.fn-backup",
        ],
    );
    assert!(files(&server)[&server.database().with_extension("db.fn-backup")] == original);
    server.finish().await;
}
