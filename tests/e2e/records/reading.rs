//! The routes that serve records and logs.

use crate::support::*;

fn ids(items: &Value) -> Vec<&str> {
    let items = items.as_array().unwrap().iter();
    items.map(|item| item["id"].as_str().unwrap()).collect()
}

async fn call(server: &Server, function: &Function) -> String {
    let reply = server.invoke(function).await.expect(200);
    reply.call_id().to_owned()
}

#[tokio::test]
async fn a_record_and_its_log_are_there_once_the_reply_is_whole() {
    let server = Server::start().await;
    let function = server.deploy(json!({})).await;
    for n in 0..30 {
        // Replies that are sent in one piece, and ones that stream.
        let body = vec![b'x'; [0, 5, 1 << 20][n % 3]];
        let reply = server.invoke(&function).test("Log", n).body(body).await;
        let id = reply.expect(200).call_id().to_owned();
        assert_eq!(server.call_log(&function, &id).await, format!("{n}\n"));
        let record = server.record(&function, &id).await;
        assert_eq!(record["status"], "success");
        assert_eq!(record["app_id"], function.app_id);
        assert_eq!(record["start"], if n == 0 { "cold" } else { "hot" });
        assert_eq!(server.read(&format!("/v2/calls/{id}")).await, record);
    }
    let silent = call(&server, &function).await;
    assert_eq!(server.call_log(&function, &silent).await, "");

    let reply = server.invoke(&function).test("Log", "<b>hi</b>").await;
    let id = reply.call_id();
    for owner in [function.path().as_str(), "/v2"] {
        let log = |accept| {
            let request = server.get(&format!("{owner}/calls/{id}/log"));
            request.header("Accept", accept)
        };
        for accept in [
            "",
            "*/*",
            "application/json",
            "text/plain, application/json",
        ] {
            let expected = json!({"call_id": id, "log": "<b>hi</b>\n"});
            assert_eq!(log(accept).await.expect(200).json(), expected);
        }
        for accept in ["text/plain", "*/*, TEXT/plain;q=0.5", "text/*"] {
            let reply = log(accept).await.expect(200);
            assert_eq!(reply.text(), "<b>hi</b>\n");
            assert_contains(reply.header("content-type").unwrap(), "text/plain");
            assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        }
        let refused = log("text/html").await;
        refused.expect_error(406, "acceptable response content types");
    }

    let (own, other) = (function.path(), server.deploy(json!({})).await.path());
    for (path, message) in [
        ("/v2/fns/nope/calls".to_owned(), "Fn not found"),
        (format!("/v2/fns/nope/calls/{id}"), "Fn not found"),
        (format!("/v2/fns/nope/calls/{id}/log"), "Fn not found"),
        (format!("{own}/calls/nope"), "Call not found"),
        (format!("{own}/calls/nope/log"), "Call log not found"),
        (format!("{other}/calls/{id}"), "Call not found"),
        (format!("{other}/calls/{id}/log"), "Call log not found"),
        (format!("/v2/calls/{}", function.id), "Call not found"),
    ] {
        server.get(&path).await.expect_error(404, message);
    }
    server.finish().await;
}

#[tokio::test]
async fn a_log_that_is_not_utf8_is_served_as_written() {
    let mut server = Server::start().await;
    let function = server.deploy(json!({})).await;
    let reply = server.invoke(&function).test("Log", "text").await;
    server.stop().await;
    let db = rusqlite::Connection::open(server.database()).unwrap();
    let garble = "UPDATE call_logs SET text = x'61ff00'";
    assert_eq!(db.execute(garble, []), Ok(1));
    drop(db);
    server.start_again().await;

    let id = reply.call_id();
    assert_eq!(server.call_log(&function, id).await, "a\u{fffd}\0");
    let raw = server.get(&format!("/v2/calls/{id}/log"));
    assert_eq!(
        raw.header("Accept", "text/plain").await.body,
        b"a\xff\0"[..]
    );
    server.finish().await;
}

#[tokio::test]
async fn lists_page_and_filter_and_outlive_a_function_but_not_its_app() {
    let server = Server::start().await;
    let (one, other) = (
        server.deploy(json!({})).await,
        server.deploy(json!({})).await,
    );
    let mut made = Vec::new();
    for function in [&one, &one, &other, &one, &one] {
        made.insert(0, call(&server, function).await);
    }
    let list = format!("{}/calls", one.path());
    let first = server.read(&format!("{list}?per_page=3")).await;
    assert_eq!(ids(&first["items"]), [&made[0], &made[1], &made[3]]);
    let cursor = first["next_cursor"].as_str().unwrap();
    let last = server
        .read(&format!("{list}?per_page=3&cursor={cursor}"))
        .await;
    assert_eq!(ids(&last["items"]), [&made[4]]);
    assert_eq!(last.get("next_cursor"), None);
    let all = server.read("/v2/calls").await;
    assert_eq!(ids(&all["items"]), made);

    let second_of = |index: usize| {
        let text = all["items"][index]["created_at"].as_str().unwrap();
        text.parse::<jiff::Timestamp>().unwrap().as_second()
    };
    let (before, after) = (second_of(4) - 1, second_of(0) + 1);
    for (query, expected) in [
        (format!("from_time={before}&to_time={after}"), 4),
        (format!("from_time={after}"), 0),
        (format!("to_time={before}"), 0),
        (format!("from_time={}&to_time={}", i64::MIN, i64::MAX), 4),
    ] {
        let found = server.list(&format!("{list}?{query}")).await;
        assert_eq!(found.len(), expected, "{query}");
    }
    for (query, message) in [
        ("from_time=today", "from_time is not an epoch time"),
        ("to_time=1.5", "to_time is not an epoch time"),
        ("cursor=bm9wZQ", "Invalid cursor"),
        ("ended_after=soon", "ended_after must be"),
        ("ended_after=now&to_time=1", "cannot be combined"),
    ] {
        let reply = server.get(&format!("{list}?{query}")).await;
        reply.expect_error(400, message);
    }

    server.delete(&other.path()).await.expect(204);
    let app = format!("/v2/apps/{}", one.app_id);
    server.delete(&app).await.expect(204);
    assert_eq!(ids(&server.read("/v2/calls").await["items"]), [&made[2]]);
    server.finish().await;
}

#[tokio::test]
async fn a_follower_gets_a_slow_call_after_newer_ones() {
    let server = Server::start().await;
    let function = server.deploy(json!({})).await;
    let follow = async |point: &str| {
        let path = format!("{}/calls?ended_after={point}", function.path());
        let mut page = server.read(&path).await;
        let cursor = page["next_cursor"].as_str().unwrap().to_owned();
        (page["items"].take(), cursor)
    };
    let earlier = call(&server, &function).await;
    let (items, cursor) = follow("now").await;
    assert_eq!(items, json!([]));

    let held = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;
    let quick = call(&server, &function).await;
    let (items, cursor) = follow(&cursor).await;
    assert_eq!(ids(&items), [&quick]);

    let slow = held.release().await.expect(200).call_id().to_owned();
    assert!(slow < quick);
    let (items, cursor) = follow(&cursor).await;
    assert_eq!(ids(&items), [&slow]);
    assert_eq!(follow(&cursor).await.0, json!([]));
    assert_eq!(ids(&follow("start").await.0), [&earlier, &quick, &slow]);
    server.finish().await;
}

#[tokio::test]
async fn records_go_by_count_and_by_age() {
    let builder = Server::builder().env("FN_MAX_CALL_RECORDS", 3);
    let mut server = builder.start().await;
    let function = server.deploy(json!({})).await;
    let mut made = Vec::new();
    for _ in 0..8 {
        made.insert(0, call(&server, &function).await);
    }
    let newest = async || ids(&server.read("/v2/calls").await["items"]) == made[..3];
    eventually("only the newest three are left", newest).await;

    server.set_env("FN_CALL_RETENTION", "1s");
    server.restart().await;
    let none = async || server.records(&function).await.is_empty();
    eventually("they expire", none).await;
    server.finish().await;
}
