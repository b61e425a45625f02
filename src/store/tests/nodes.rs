//! Two nodes on one PostgreSQL database.

use futures_util::{TryStreamExt, future::join_all};

use super::*;

async fn two_nodes() -> (PostgresServer, Opened, Opened) {
    let server = PostgresServer::start().await;
    let (one, other) = tokio::join!(Opened::on(Some(&server)), Opened::on(Some(&server)));
    (server, one, other)
}

/// What the others do to a node that has been silent. Its next heartbeat brings it back.
async fn expire(server: &PostgresServer, node: &Opened) {
    let id = hex::encode(node.installation_id().to_bytes());
    let delete = format!("DELETE FROM fnserver.runs WHERE node = '\\x{id}'");
    server.sql(&delete).await;
}

#[tokio::test]
async fn a_node_changes_nothing_until_it_has_heard_of_the_others_changes() {
    let (_server, one, other) = two_nodes().await;
    let function = one.add_function().await;
    let (first, second) = (one.definitions(), other.definitions());
    let blind = second.delete_function(function.id).await;
    assert_eq!(blind, Err(StoreError::Overtaken));
    let heard = second.changes_of_others().await.unwrap().saved;
    assert_eq!(heard.functions, [Function::clone(&function)]);
    assert_eq!(heard.apps[0].secrets.expose()["S"], "hunter2");

    second.delete_app(function.app_id).await.unwrap();
    let expected = Changes {
        deleted_apps: vec![function.app_id],
        deleted_functions: vec![function.id],
        ..Changes::default()
    };
    assert_eq!(first.changes_of_others().await.unwrap(), expected);
}

#[tokio::test]
async fn a_call_is_claimed_by_one_node_and_taken_over_only_from_one_that_has_gone() {
    let (server, one, mut other) = two_nodes().await;
    let function = one.add_function().await;
    let same = [&one, &other].repeat(4).into_iter();
    let ids = join_all(same.map(|node| node.submit(&function, "key"))).await;
    let ids = Vec::from_iter(ids.into_iter().map(Result::unwrap));
    assert!(ids.iter().all(|id| *id == ids[0]));
    let (call, _) = one.turn(&function, Vec::new(), 9).await.calls.remove(0);
    other.reopen().await;
    assert!(
        other
            .queue()
            .recover(Duration::ZERO)
            .await
            .unwrap()
            .is_empty()
    );
    assert!(other.turn(&function, Vec::new(), 9).await.calls.is_empty());

    eventually("the takeover", async || {
        expire(&server, &one).await;
        other.queue().recover(Duration::ZERO).await.unwrap().len() == 1
    })
    .await;
    // The same node gets it again, and then hears of the end of its first attempt.
    let again = parking_lot::Mutex::new(Vec::new());
    eventually("the node to be back", async || {
        *again.lock() = one.turn(&function, Vec::new(), 9).await.calls;
        !again.lock().is_empty()
    })
    .await;
    one.turn(&function, succeeded(call, "stale"), 0).await;
    let (again, _) = again.into_inner().remove(0);
    assert_eq!(
        one.queue().get(again.id).await.unwrap(),
        Some(again.clone())
    );
    one.turn(&function, succeeded(again, "fresh"), 0).await;
    assert_eq!(other.queue().result(ids[0]).await.unwrap().1.body, "fresh");
}

#[tokio::test]
async fn a_claim_whose_commit_went_unanswered_is_made_again() {
    let (server, one, _other) = two_nodes().await;
    let function = one.add_function().await;
    let id = one.submit(&function, "key").await.unwrap();
    // A commit then waits for a standby that never comes, having been made.
    let standby = async |names: &str| {
        (server.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{names}'"
        )))
        .await;
        server.sql("SELECT pg_reload_conf()").await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    standby("none").await;
    let claim = Claim {
        fn_id: function.id,
        latest_revision: 1,
        limit: 9,
    };
    let cut = async {
        let waiting =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        loop {
            server.sql(waiting).await;
        }
    };
    let unanswered = tokio::select! {
        outcome = one.queue().settle_and_claim(Vec::new(), claim) => outcome.err(),
        never = cut => never,
    };
    assert!(
        matches!(unanswered, Some(StoreError::InDoubt(_))),
        "{unanswered:?}"
    );
    standby("").await;
    assert_eq!(
        one.queue().get(id).await.unwrap().unwrap().state,
        AsyncState::Running
    );
    let (call, _) = one.turn(&function, Vec::new(), 9).await.calls.remove(0);
    assert_eq!((call.id, call.calls), (id, vec![id]));
}

#[tokio::test]
async fn each_mark_of_a_lease_is_granted_once() {
    let (server, one, other) = two_nodes().await;
    let name = format!("function/{}", one.add_function().await.id);
    let (first, second) = (one.lease(name.clone()), other.lease(name.clone()));
    assert_eq!(
        [first.take(5).await, first.take(5).await],
        [Ok(Taken::Yes), Ok(Taken::Yes)]
    );
    assert_eq!(second.take(5).await, Ok(Taken::Passed));
    assert_eq!(second.take(6).await, Ok(Taken::Held));
    first.set_note("so far".into());
    first.take(5).await.unwrap();
    drop(first);
    eventually("its return", async || {
        second.take(7).await == Ok(Taken::Yes)
    })
    .await;
    assert_eq!(second.note().unwrap(), "so far");
    expire(&server, &other).await;
    assert_eq!(one.lease(name.clone()).take(7).await, Ok(Taken::Passed));
    assert_eq!(one.lease(name).take(8).await, Ok(Taken::Yes));
}

#[tokio::test]
async fn records_wait_on_their_node_while_the_database_is_away() {
    let (mut server, mut one, other) = two_nodes().await;
    let function = one.add_function().await;
    let before = one.record(&function, CallStatus::Success, "before").await;
    assert_eq!(one.listed(CallFilter::default()).await[0], before);
    server.crash();
    let during = one.record(&function, CallStatus::Success, "during").await;
    assert_eq!(
        one.journal().log(during.id).await.unwrap().unwrap(),
        b"during"
    );
    let refused = one.submit(&function, "key").await;
    assert!(matches!(
        refused,
        Err(QueueError::Store(StoreError::Away(_)))
    ));
    one.close().await;

    server.start_with(&[]).await;
    one.reopen().await;
    let running = one.record(&function, CallStatus::Running, "").await;
    let shows = async |expected: &[Call]| {
        let found = other.journal().list(CallFilter::default(), 9).await;
        found.is_ok_and(|found| found.calls == expected)
    };
    let mut expected = [running.clone(), during.clone(), before];
    eventually("the copy", async || shows(&expected).await).await;
    assert_eq!(
        other.journal().log(during.id).await.unwrap().unwrap(),
        b"during"
    );
    one.close().await;
    expected[0] = running.lost();
    eventually("the running call to be lost", async || {
        shows(&expected).await
    })
    .await;
}

#[tokio::test]
async fn a_blob_reaches_another_node_and_stays_while_a_definition_needs_it() {
    let (server, one, other) = two_nodes().await;
    let mut function = Function::clone(&*one.add_function().await);
    function.pin(1, "used".into());
    one.definitions()
        .save_function(function.into())
        .await
        .unwrap();
    let (first, second) = (one.shared().unwrap(), other.shared().unwrap());
    let bytes = Vec::from_iter((0..2_500_000_u32).map(|number| (number % 251) as u8));
    for name in ["used", "used", "unused"] {
        first.put_blob(&image_blob(name), &bytes[..]).await.unwrap();
    }
    (server.sql("UPDATE fnserver.blobs SET wanted_at = now() - interval '2 hours'")).await;
    first.sweep(0, i64::MAX, true).await.unwrap();
    assert_eq!(
        server
            .sql("SELECT count(*) FROM fnserver.blob_chunks")
            .await,
        ["3"]
    );
    let chunks = second.blob(&image_blob("used")).await.unwrap().unwrap();
    assert!(chunks.try_collect::<Vec<_>>().await.unwrap().concat() == bytes);
    assert!(second.blob(&image_blob("unused")).await.unwrap().is_none());
}
