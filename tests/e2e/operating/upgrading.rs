//! The backups and dumps in `testdata/databases`, one in each format, which every later version must open.
//!
//! A change to the schema needs a migration, and then a sample of the new format:
//!
//! ```sh
//! cargo test --test e2e upgrading::store_a_backup -- --ignored    # SQLite
//! cargo test --test e2e upgrading::store_a_dump -- --ignored      # PostgreSQL
//! ```

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use super::specimens::{self, await_state, call, enqueue};
use crate::support::*;

/// A server that lets nothing expire, and reports the same endpoints on any port.
fn timeless() -> Builder {
    Server::builder()
        .env("FN_PUBLIC_LB_URL", "https://fn.example")
        .env("FN_PULL_POLICY", "never")
        .env("FN_DISABLE_TIMERS", true)
        .env("FN_CALL_RETENTION", 0)
        .env("FN_ASYNC_RESULT_RETENTION", 0)
        .env("FN_ASYNC_DEAD_RETENTION", 0)
        .env("FN_PACKAGE_GRACE_PERIOD", 0)
}

fn stored(format: u32, extension: &str) -> PathBuf {
    repository().join(format!("testdata/databases/format-{format}.{extension}"))
}

/// The format's number, and the statements that define its tables, without comments or spacing.
fn schema(database: &Path) -> (u32, Vec<String>) {
    let db = Connection::open(database).unwrap();
    let format = db.pragma_query_value(None, "user_version", |row| row.get(0));
    let select = "SELECT sql FROM sqlite_schema WHERE sql NOT LIKE '%sqlite_stat%' ORDER BY name";
    let mut select = db.prepare(select).unwrap();
    let bare = |sql: String| {
        let code = sql.lines().filter_map(|line| line.split("--").next());
        let words: Vec<_> = code.flat_map(str::split_whitespace).collect();
        words.join(" ")
    };
    let statements = select.query_map([], |row| row.get(0).map(bare)).unwrap();
    (format.unwrap(), statements.map(Result::unwrap).collect())
}

/// The reply's status and body. An object's `status` that is itself an object is about the moment,
/// and is left out.
async fn answer(server: &Api, path: &str) -> Value {
    let reply = server.get(path).await;
    let mut body: Value = serde_json::from_slice(&reply.body).unwrap_or(reply.text().into());
    let items = body.get_mut("items").and_then(Value::as_array_mut);
    for item in items.into_iter().flatten().filter_map(Value::as_object_mut) {
        item.retain(|name, value| name != "status" || !value.is_object());
    }
    json!({"status": reply.status, "body": body})
}

/// Equal, except that a later version may add fields.
fn assert_kept(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            for (name, then) in then {
                assert_kept(&now[name], then, &format!("{place} .{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (now, then) in now.iter().zip(then) {
                assert_kept(now, then, place);
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[tokio::test]
#[ignore = "writes to testdata/databases"]
async fn store_a_backup_in_the_current_format() {
    let mut server = timeless().start().await;
    let mut answers = json!({});
    // That app has no function, so nothing connects to its endpoint.
    for path in specimens::create(&mut server, "udp://logs.invalid").await {
        answers[&path] = answer(&server, &path).await;
    }
    let (format, _) = schema(&server.database());
    // This fails if the file exists: a stored format never changes.
    let archive = stored(format, "tar");
    let backup = server.cli(&["backup", archive.to_str().unwrap()]).await;
    backup.success();
    fs::write(stored(format, "json"), format!("{answers:#}\n")).unwrap();
    server.finish().await;
}

#[tokio::test]
async fn every_stored_format_opens_whole_and_ends_with_todays_schema() {
    let mut fresh = Server::start().await;
    fresh.stop().await;
    let today = schema(&fresh.database());
    fresh.finish().await;

    for format in 1..=today.0 {
        let mut server = timeless().env("FN_ASYNC_CONCURRENCY", 0).prepare();
        let archive = fs::File::open(stored(format, "tar"));
        let mut archive = tar::Archive::new(archive.expect("each format has a stored backup"));
        archive.unpack(server.home().join("data")).unwrap();
        server.start_again().await;
        let cause = "the schema changed without a migration in src/store/sqlite/schema.rs";
        assert_eq!(schema(&server.database()), today, "{cause}");

        assert_all_kept(&server, &answers(format)).await;
        assert_it_all_runs(&mut server).await;
        if format >= 2 {
            assert_the_volume_has_its_file(&server).await;
        }
        server.finish().await;
    }
}

/// The backup that the samples of PostgreSQL's formats were made from.
const MOVED_FORMAT: u32 = 3;

/// A server on PostgreSQL, in the directory of one that has restored that backup.
async fn moved_to(database: &PostgresServer) -> Server {
    let mut server = timeless().env("FN_ASYNC_CONCURRENCY", 0).prepare();
    let mut archive = tar::Archive::new(fs::File::open(stored(MOVED_FORMAT, "tar")).unwrap());
    archive.unpack(server.home().join("data")).unwrap();
    server.start_again().await;
    let mut migrate = server.command();
    migrate.arg("migrate").env("FN_DB_URL", database.url());
    migrate.env("FN_CALL_RETENTION", "0");
    assert_contains(run(&mut migrate).await.failure(), "stop it");
    server.stop().await;
    assert_contains(run(&mut migrate).await.success(), "Moved ");
    server.set_env("FN_DB_URL", database.url());
    server
}

async fn dump(database: &PostgresServer, options: &[&str]) -> String {
    let mut dump = postgres_script();
    dump.args([
        "run",
        "pg_dump",
        "--no-owner",
        "--schema=fnserver",
        &database.url(),
    ]);
    dump.args(options);
    let text = run(&mut dump.into()).await.success();
    // Comments name the day's version, and a backslash begins a command for psql.
    let is_sql =
        |line: &&str| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\');
    text.lines()
        .filter(is_sql)
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn stored_dump(format: &str) -> PathBuf {
    repository().join(format!("testdata/databases/postgres-{format}.sql"))
}

#[tokio::test]
#[ignore = "writes to testdata/databases"]
async fn store_a_dump_in_the_current_format_of_postgresql() {
    let database = PostgresServer::start().await;
    moved_to(&database).await.finish().await;
    // The images of the day are large.
    (database.sql("DELETE FROM fnserver.blobs WHERE name LIKE 'image/%'")).await;
    let format = database
        .sql("SELECT format FROM fnserver.installation")
        .await;
    // This fails if the file exists: a stored format never changes.
    let mut file = fs::File::create_new(stored_dump(&format[0])).unwrap();
    (file.write_all(dump(&database, &["--inserts"]).await.as_bytes())).unwrap();
}

#[tokio::test]
async fn an_installation_moves_to_postgresql_whole_and_every_stored_format_of_that_opens() {
    let database = PostgresServer::start().await;
    let mut moved = answers(MOVED_FORMAT);
    // A cursor belongs to its database.
    for answer in moved.as_object_mut().unwrap().values_mut() {
        (answer["body"].as_object_mut()).map(|body| body.remove("next_cursor"));
    }
    let mut server = moved_to(&database).await;
    server.start_again().await;
    assert_all_kept(&server, &moved).await;
    assert_it_all_runs(&mut server).await;
    assert_the_volume_has_its_file(&server).await;
    server.finish().await;

    let today = dump(&database, &["--schema-only"]).await;
    let newest = database
        .sql("SELECT format FROM fnserver.installation")
        .await;
    for format in 1..=newest[0].parse().unwrap() {
        let stored = fs::read_to_string(stored_dump(&u32::to_string(&format)));
        database.sql("DROP SCHEMA fnserver CASCADE").await;
        database
            .sql(&stored.expect("each format has a stored dump"))
            .await;
        let node = timeless().env("FN_DB_URL", database.url());
        let mut server = node.env("FN_ASYNC_CONCURRENCY", 0).start().await;
        let cause = "the schema changed without a migration in src/store/postgres/schema.rs";
        assert_eq!(dump(&database, &["--schema-only"]).await, today, "{cause}");
        assert_all_kept(&server, &moved).await;
        assert_it_all_runs(&mut server).await;
        server.stop().await;
        server.finish().await;
    }
}

fn answers(format: u32) -> Value {
    serde_json::from_slice(&fs::read(stored(format, "json")).unwrap()).unwrap()
}

async fn assert_all_kept(server: &Server, answers: &Value) {
    for (path, then) in answers.as_object().unwrap() {
        assert_kept(&answer(server, path).await, then, path);
    }
}

async fn assert_the_volume_has_its_file(server: &Server) {
    let app = &server.list("/v2/apps?name=blog").await[0];
    let functions = format!("/v2/fns?app_id={}", app["id"].as_str().unwrap());
    let site = &server.list(&functions).await[0];
    let path = format!("/v2/fns/{}", site["id"].as_str().unwrap());
    let image = json!({"image": test_image().await});
    server.put(&path, image).await.expect(200);
    let post = server.get("/t/blog/").test("Read", "/data/post").await;
    assert_eq!(post.expect(200).text(), "a post");
}

/// Reaches what no route shows: secrets, keys, packages' files and queued requests.
async fn assert_it_all_runs(server: &mut Server) {
    let id = |object: &Value| object["id"].as_str().unwrap().to_owned();
    let first = async |server: &Api, list: &str| id(&server.list(list).await[0]);
    // The images of the day are gone.
    let app = first(server, "/v2/apps?name=shop").await;
    let echo = first(server, &format!("/v2/fns?app_id={app}&name=echo")).await;
    let shell = first(server, "/v2/environments").await;
    for (path, image) in [
        (format!("/v2/fns/{echo}"), test_image().await),
        (
            format!("/v2/environments/{shell}"),
            image("images/env-binary").await,
        ),
    ] {
        server.put(&path, json!({"image": image})).await.expect(200);
    }
    let queued = first(server, "/v2/async?state=queued").await;
    server.set_env("FN_ASYNC_CONCURRENCY", 1);
    server.restart().await;

    await_state(server, &queued, "succeeded").await;
    let result = server.get(&format!("/v2/async/{queued}/result")).await;
    assert_eq!(result.text(), "queued");
    let repeated = call(server, "echo").header("Idempotency-Key", "once");
    let path = format!("/v2/async/{}/result", enqueue(repeated).await);
    assert_eq!(server.get(&path).await.text(), "result");
    let report = call(server, "echo").test("Report", 1).await;
    let variables = &report.expect(200).json()["env"];
    assert_eq!(variables["SECRET"], "secret");
    assert_eq!(variables["APP_SECRET"], "app secret");
    server.get("/t/shop/files/a").await.expect(401);
    for name in ["given", "built"] {
        assert_eq!(call(server, name).await.expect(200).text().trim(), name);
    }
}
