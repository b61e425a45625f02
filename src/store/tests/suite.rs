//! What every database must do.

use std::collections::BTreeSet;

use super::*;
use crate::model::{
    AuditOutcome, AuditRecord, Content, Environment, OutputPiece, Package, Retries, Revision,
    Token, Trigger, Whose, Window, parse_http_statuses,
};

macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Opened::on(None).await).await;
            })+
        }

        mod postgres {
            $(#[tokio::test]
            async fn $name() {
                let server = super::PostgresServer::start().await;
                super::$name(super::Opened::on(Some(&server)).await).await;
            })+
        }
    };
}

on_both!(
    definitions_read_back_whole_and_go_with_their_owners,
    a_call_is_submitted_once_claimed_once_settled_and_trimmed,
    dead_letters_are_counted_replayed_and_bounded,
    records_are_found_by_every_filter_and_go_with_their_app,
    a_follower_sees_each_call_once_and_the_oldest_records_go,
    the_oldest_output_goes_first_and_a_follower_is_told,
    tokens_last_and_no_actor_can_flood_the_audit_log,
);

async fn definitions_read_back_whole_and_go_with_their_owners(mut store: Opened) {
    let fields = json!({
        "name": "n", "config": {"A": "'; --"}, "annotations": {"k": [1.5, "\u{0}"]},
        "secrets": {"S": "1"}, "invoke_key": "key", "image": "i", "type": "http", "source": "/{a}",
        "app_id": "later", "fn_id": "later",
    });
    let app = App::create(input(fields.clone())).unwrap();
    let mut function = Function::create(input(fields.clone()), Duration::MAX).unwrap();
    let mut trigger = Trigger::create(input(fields)).unwrap();
    (function.app_id, trigger.app_id, trigger.fn_id) = (app.id, app.id, function.id);
    let environment = Environment::create(input(json!({"name": "e", "image": "i"}))).unwrap();
    let package = Package {
        id: Id::generate(),
        environment: "e".into(),
        app: None,
        content: Content {
            sha256: "a".repeat(64),
            filename: None,
        },
        size: 1,
        build: None,
        dependencies: None,
        created_at: Time(1),
    };
    let all = store.definitions();
    all.save_environment(environment.clone().into())
        .await
        .unwrap();
    all.save_package(package.clone().into()).await.unwrap();
    all.save_app(app.clone().into()).await.unwrap();
    all.save_function(function.clone().into()).await.unwrap();
    let mut second = Revision::clone(function.latest());
    (second.number, second.settings.memory) = (2, 64);
    function.revisions = [(2, Arc::new(second))].into();
    function.pin(2, "sha256:a".into());
    let (same_app, triggers) = (Some(app.clone().into()), vec![trigger.clone().into()]);
    (all.save_function_with(function.clone().into(), same_app, triggers)
        .await)
        .unwrap();
    assert_eq!(all.changes_of_others().await.unwrap(), Changes::default());

    store.reopen().await;
    let (all, app_id) = (store.definitions(), app.id);
    let saved = DefinitionSet {
        apps: vec![app],
        functions: vec![function],
        triggers: vec![trigger],
        environments: vec![environment],
        packages: vec![package],
    };
    assert_eq!(all.load().await.unwrap(), saved);
    all.delete_app(app_id).await.unwrap();
    all.delete_environment("e".into()).await.unwrap();
    assert_eq!(all.load().await.unwrap(), DefinitionSet::default());
}

async fn a_call_is_submitted_once_claimed_once_settled_and_trimmed(mut store: Opened) {
    let (function, mut ids) = (store.add_function().await, Vec::new());
    for key in ["a", "b", "c"] {
        ids.push(store.submit(&function, key).await.unwrap());
    }
    let refused = store.submit(&function, "d").await;
    assert!(matches!(refused, Err(QueueError::Full(_))));
    assert_eq!(store.submit(&function, "a").await.unwrap(), ids[0]);
    let queue = store.queue();
    assert_eq!(queue.functions_with_work().await.unwrap(), [function.id]);
    assert_eq!(queue.backlog(), 3);

    let (call, request) = store.turn(&function, Vec::new(), 1).await.calls.remove(0);
    assert_eq!((call.id, call.revision), (ids[0], 2));
    assert_eq!(request, payload("request"));
    assert!(matches!(
        queue.delete(call.id).await,
        Err(QueueError::Refused(_))
    ));
    let next = store.turn(&function, succeeded(call, "reply"), 9).await;
    assert_eq!((next.calls.len(), next.next_due), (2, None));
    assert_eq!(queue.result(ids[0]).await.unwrap().1, payload("reply"));
    assert!(matches!(
        queue.request(ids[0]).await,
        Err(QueueError::Refused(_))
    ));

    store.reopen().await;
    let queue = store.queue();
    assert_eq!(queue.recover(Duration::ZERO).await.unwrap().len(), 2);
    let record = store.journal().get(ids[1]).await.unwrap().unwrap();
    assert_eq!(record.status, CallStatus::Lost);
    for (ended_by, expected) in [(4, (0, Some(Time(5)))), (5, (1, None))] {
        let trim = queue.trim(AsyncState::Succeeded, Time(ended_by), BOUNDS.capacity);
        let trimmed = trim.await.unwrap();
        assert_eq!((trimmed.removed, trimmed.oldest), expected);
    }
    store
        .definitions()
        .delete_function(function.id)
        .await
        .unwrap();
    queue.forget_function(function.id).await.unwrap();
    assert_eq!(queue.list(AsyncFilter::default(), 9).await.unwrap(), []);
    assert_eq!(queue.functions().await.unwrap(), []);
}

async fn dead_letters_are_counted_replayed_and_bounded(store: Opened) {
    let (function, queue, timer) = (store.add_function().await, store.queue(), Id::generate());
    let mut ids = Vec::new();
    for revision in 1..=5 {
        let mut call = AsyncCall {
            pinned: true,
            trigger_id: Some(timer),
            retries: Some(0),
            size: 10,
            ..AsyncCall::new(Id::generate(), function.app_id, function.id, revision)
        };
        call.begin(revision);
        call.fail("a \0 in it".into(), Retries::NONE, Time(revision.into()));
        queue
            .add_dead_letter(call.clone(), payload("x"))
            .await
            .unwrap();
        assert_eq!(queue.get(call.id).await.unwrap().as_ref(), Some(&call));
        ids.push(call.id);
    }
    for (calls, bytes, removed) in [(4, 100, 1), (9, 25, 2)] {
        let trim = queue.trim(AsyncState::Dead, Time(0), Amount { calls, bytes });
        assert_eq!(trim.await.unwrap().removed, removed);
    }
    assert_eq!(
        queue.dead_letter_counts().await.unwrap(),
        [(function.id, 2)]
    );
    let pinned = queue.pinned_revisions(function.id).await.unwrap();
    assert_eq!(pinned, BTreeSet::from([4, 5]));

    assert!(!queue.has_unfinished_tick(timer).await.unwrap());
    queue.replay(ids[4], BOUNDS).await.unwrap();
    assert!(queue.has_unfinished_tick(timer).await.unwrap());
    let filter = AsyncFilter {
        apps: Some(vec![function.app_id]),
        state: Some(AsyncState::Dead),
        fn_id: Some(function.id),
        before: Some(Id::generate()),
    };
    let dead = queue.list(filter, 9).await.unwrap();
    assert_eq!(Vec::from_iter(dead.iter().map(|it| it.id)), [ids[3]]);

    let cancelled = queue.cancel_if_queued(ids[4]).await.unwrap().unwrap();
    let record = store.journal().get(cancelled.attempt_id()).await.unwrap();
    assert_eq!(record.unwrap().status, CallStatus::Cancelled);
    assert_eq!(queue.cancel_if_queued(ids[4]).await.unwrap(), None);
    queue.delete(ids[4]).await.unwrap();
    assert_eq!(
        queue.dead_letter_counts().await.unwrap(),
        [(function.id, 1)]
    );
}

async fn records_are_found_by_every_filter_and_go_with_their_app(store: Opened) {
    let (one, other) = (store.add_function().await, store.add_function().await);
    let journal = store.journal();
    let quiet = store.record(&one, CallStatus::Success, "").await;
    let failed = store
        .record(&one, CallStatus::Error, "a\0\nan Émile\nb")
        .await;
    tokio::time::sleep(Duration::from_millis(3)).await;
    let mut missing = store.record(&other, CallStatus::Running, "").await;
    (missing.status, missing.http_status) = (CallStatus::Success, Some(404));
    journal
        .record(missing.clone(), Vec::from("end").into())
        .await
        .unwrap();

    let filter = |change: &dyn Fn(&mut CallFilter)| {
        let mut filter = CallFilter::default();
        change(&mut filter);
        filter
    };
    for (filter, expected) in [
        (filter(&|_| ()), vec![&missing, &failed, &quiet]),
        (filter(&|it| it.fn_id = Some(one.id)), vec![&failed, &quiet]),
        (
            filter(&|it| it.apps = Some(vec![other.app_id])),
            vec![&missing],
        ),
        (filter(&|it| it.apps = Some(Vec::new())), vec![]),
        (filter(&|it| it.before = Some(failed.id)), vec![&quiet]),
        (
            filter(&|it| it.created_after = Some(failed.created_at)),
            vec![&missing],
        ),
        (
            filter(&|it| it.created_before = Some(missing.created_at)),
            vec![&failed, &quiet],
        ),
        (
            filter(&|it| it.statuses = vec![CallStatus::Error]),
            vec![&failed],
        ),
        (
            filter(&|it| it.http_statuses = parse_http_statuses("4xx").unwrap()),
            vec![&missing],
        ),
        (filter(&|it| it.text = "éMILE".parse().ok()), vec![&failed]),
    ] {
        let found = store.listed(filter.clone()).await;
        assert_eq!(Vec::from_iter(&found), expected, "{filter:?}");
    }
    assert_eq!(journal.log(quiet.id).await.unwrap().unwrap(), b"");
    assert_eq!(journal.log(missing.id).await.unwrap().unwrap(), b"end");
    let window = Window::last(Duration::from_secs(3600), Time::now()).unwrap();
    for (whose, counts) in [
        (Whose::Node, (3, 1)),
        (Whose::Apps(vec![one.app_id]), (2, 1)),
    ] {
        let total = window
            .history(&journal.history(whose, window).await.unwrap())
            .total;
        assert_eq!((total.calls, total.error), counts);
    }

    store.definitions().delete_app(one.app_id).await.unwrap();
    store.record(&one, CallStatus::Success, "late").await;
    assert_eq!(store.listed(CallFilter::default()).await, [missing]);
    assert_eq!(journal.get(failed.id).await.unwrap(), None);
    assert_eq!(journal.log(failed.id).await.unwrap(), None);
}

async fn a_follower_sees_each_call_once_and_the_oldest_records_go(mut store: Opened) {
    let (function, journal) = (store.add_function().await, store.journal());
    store.record(&function, CallStatus::Success, "").await;
    let (mut cursor, mut made, mut seen) = (journal.end().await.unwrap(), Vec::new(), Vec::new());
    for number in 0..600 {
        let log = if number % 3 == 0 { "wanted" } else { "other" };
        made.push(store.record(&function, CallStatus::Success, log).await);
    }
    let filter = CallFilter {
        text: "wanted".parse().ok(),
        ..CallFilter::default()
    };
    while cursor != journal.end().await.unwrap() {
        let found;
        (found, cursor) = journal.follow(filter.clone(), cursor, 90).await.unwrap();
        seen.extend(found.calls);
    }
    assert_eq!(seen, Vec::from_iter(made.iter().step_by(3).cloned()));

    store.config.max_call_records = 5;
    store.reopen().await;
    let newest = Vec::from_iter(made.into_iter().rev().take(5));
    let is_trimmed = async || store.listed(CallFilter::default()).await == newest;
    eventually("five are left", is_trimmed).await;
}

async fn the_oldest_output_goes_first_and_a_follower_is_told(store: Opened) {
    let (function, outputs) = (store.add_function().await, store.outputs());
    let initials = async |after, limit| {
        let (pieces, cursor) = outputs.pieces(function.id, after, limit).await.unwrap();
        let initials = pieces.iter().filter_map(|it| it.text.trim().chars().next());
        (String::from_iter(initials), cursor)
    };
    let (_, at_first) = initials(None, 9).await;
    // Three fit.
    let pieces = "abcd\0".chars().map(|letter| OutputPiece {
        time: Time::now(),
        revision: 1,
        text: letter.to_string().repeat(300_000),
    });
    let pieces = Vec::from_iter(pieces);
    let both = [(function.id, pieces.clone()), (Id::generate(), pieces)];
    outputs.append(both.into()).await.unwrap();
    assert_eq!(initials(None, 2).await.0, "d\0");
    let (first, cursor) = initials(Some(at_first), 2).await;
    let (rest, cursor) = initials(Some(cursor), 2).await;
    assert_eq!([first, rest], ["[cd", "\0"]);
    assert_eq!(initials(Some(cursor), 2).await, (String::new(), cursor));
    store
        .definitions()
        .delete_function(function.id)
        .await
        .unwrap();
    assert_eq!(initials(None, 9).await.0, "");
}

async fn tokens_last_and_no_actor_can_flood_the_audit_log(mut store: Opened) {
    let token = Token::create(input(json!({"name": "ci", "scopes": ["read"]})), "me").unwrap();
    store.tokens().add([7; 32], token.clone()).await.unwrap();
    let (key, mut records) = (store.tokens().issuer_key().await.unwrap(), Vec::new());
    for actor in ["quiet", "loud", "loud", "loud"] {
        let mut record = AuditRecord {
            id: Id::generate(),
            time: Time::now(),
            actor: actor.into(),
            address: None,
            action: "app.create".into(),
            app: Some(format!("{actor}\0")),
            subject: None,
            fields: Vec::new(),
            outcome: AuditOutcome::Started,
            http_status: None,
        };
        drop(futures_util::FutureExt::now_or_never(
            store.audit().put(record.clone()),
        ));
        record.outcome = AuditOutcome::Success;
        store.audit().put(record.clone()).await.unwrap();
        records.insert(0, record);
    }

    store.reopen().await;
    let (tokens, audit) = (store.tokens(), store.audit());
    assert_eq!(tokens.issuer_key().await.unwrap(), key);
    assert_eq!(
        json!(tokens.all().await.unwrap()),
        json!([(vec![7; 32], &token)])
    );
    tokens.remove(token.id).await.unwrap();
    assert!(tokens.all().await.unwrap().is_empty());
    let filter = AuditFilter {
        actor: Some("loud".into()),
        apps: Some(vec!["loud\0".into()]),
        before: Some(records[0].id),
        since: Some(records[1].id),
    };
    assert_eq!(audit.list(filter, 9).await.unwrap(), records[1..2]);
    while audit.trim(Id::first_at(0), 2).await.unwrap() {}
    records.drain(1..3);
    assert_eq!(
        audit.list(AuditFilter::default(), 9).await.unwrap(),
        records
    );
}
