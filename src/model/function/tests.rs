use serde_json::{Value, json};

use super::*;
use crate::model::input;

const CEILING: Duration = Duration::from_secs(300);

fn create(fields: Value, ceiling: Duration) -> Result<Function, Refusal> {
    let mut body = json!({"app_id": Id::generate(), "name": "f", "image": "i:1"});
    for (name, value) in fields.as_object().unwrap() {
        body[name] = value.clone();
    }
    Function::create(input(body), ceiling)
}

fn put(function: &Function, body: Value, image_id: Option<&str>) -> Function {
    let (mut function, mut code, settings) = function.updated(input(body), CEILING).unwrap();
    code.pin(image_id);
    function.deploy(code, settings);
    function
}

/// The code and settings of the latest revision, as they are stored and shown.
fn pinned(function: &Function) -> Value {
    let mut revision = json!(function.latest());
    let fields = revision.as_object_mut().unwrap();
    fields.retain(|name, _| name != "revision" && name != "created_at");
    revision
}

fn deployed(fields: Value) -> Function {
    put(&create(fields, CEILING).unwrap(), json!({}), Some("a"))
}

#[test]
fn zero_and_absent_give_the_defaults() {
    let function = create(json!({"memory": 0, "timeout": 0}), CEILING).unwrap();
    assert_eq!(
        pinned(&function),
        json!({
            "image": "i:1", "memory": 128, "timeout": 30, "idle_timeout": 30, "cpus": 0,
            "tmpfs_size": 0, "init_timeout": 0, "standby": 1, "min_containers": 0,
            "max_containers": 0, "concurrency": 1, "retries": 2, "config": {},
            "protocol": "http-stream", "port": 0, "ready_path": "", "command": [], "volumes": [],
            "sandbox": "default", "sleep": false, "freeze": true, "stream_timeout": 0,
            "workers": 1, "preload": false,
            "stop_timeout": 0,
        })
    );
}

#[test]
fn bad_functions_are_refused_with_the_cause() {
    for (fields, start) in [
        (json!({"id": "x"}), "ID cannot be provided for Fn creation"),
        (json!({"app_id": ""}), "Missing AppID on Fn"),
        (json!({"name": null}), "Missing Fn name"),
        (json!({"name": "a".repeat(256)}), "Fn name must be 255"),
        (json!({"name": "a/b"}), "name must be a valid string"),
        (json!({"image": ""}), "Missing image on Fn"),
        (json!({"image": "a b"}), "Invalid image"),
        (json!({"image": "a:1?"}), "Invalid image"),
        (json!({"memory": 5}), "memory value is out of range"),
        (json!({"timeout": -1}), "timeout value is out of range"),
        (json!({"idle_timeout": 3601}), "idle_timeout value is out"),
        (json!({"memory": 8193}), "memory value is out of range. It"),
        (json!({"memory": (1u64 << 32) + 1}), "memory value is out"),
        (json!({"standby": -1}), "standby value is out of range"),
        (json!({"cpus": 2}), "cpus is in millicpus"),
        (
            json!({"min_containers": 2, "max_containers": 1}),
            "min_containers must not",
        ),
        (
            json!({"protocol": "h2"}),
            "protocol must be http-stream, http, lambda or fission,",
        ),
        (
            json!({"sandbox": "none"}),
            "sandbox must be default or docker,",
        ),
        (json!({"port": 80}), "port is only for a function whose"),
        (json!({"ready_path": "/up"}), "ready_path is only for"),
        (
            json!({"ready_path": "up"}),
            "ready_path must be a URL's path",
        ),
        (
            json!({"ready_path": "/a b"}),
            "ready_path must be a URL's path",
        ),
        (
            json!({"ready_path": "/a#b"}),
            "ready_path must be a URL's path",
        ),
        (json!({"command": ["a\0"]}), "command must not contain NUL"),
        (
            json!({"command": vec!["a"; 257]}),
            "command may have at most",
        ),
        (
            json!({"min_containers": 2, "volumes": [{"name": "a", "path": "/a"}]}),
            "min_containers must be 0 or 1",
        ),
        (
            json!({"image": "", "environment": "e", "package": "p", "command": ["a"]}),
            "command is only for a function with an image",
        ),
    ] {
        let message = create(fields, CEILING).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn the_ceiling_bounds_the_timeout_and_its_default() {
    let timeout = |fields, ceiling| {
        create(fields, Duration::from_secs(ceiling)).map(|f| f.latest().settings.timeout)
    };
    assert_eq!(timeout(json!({"timeout": 900}), 900), Ok(900));
    assert_eq!(timeout(json!({}), 10), Ok(10));
    let message = "timeout value is out of range, must be between 0 and 10 (FN_MAX_TIMEOUT)";
    let refused = timeout(json!({"timeout": 11}), 10);
    assert_eq!(refused, Err(Refusal::invalid(message)));
}

#[test]
fn zero_resets_the_extra_fields_and_leaves_fns() {
    let fields = |n: u32| {
        json!({
            "memory": n, "timeout": n, "idle_timeout": n, "cpus": n, "tmpfs_size": n,
            "init_timeout": n, "standby": n, "min_containers": n, "max_containers": n,
            "concurrency": n,
        })
    };
    let function = deployed(fields(50));
    assert_eq!(put(&function, json!({"name": "g"}), Some("a")), function);
    assert_eq!(
        pinned(&put(&function, fields(0), Some("a"))),
        json!({
            "image": "i:1", "image_id": "a", "memory": 50, "timeout": 50, "idle_timeout": 50,
            "cpus": 0, "tmpfs_size": 0, "init_timeout": 0, "standby": 0, "min_containers": 0,
            "max_containers": 0, "concurrency": 1, "retries": 2, "config": {},
            "protocol": "http-stream", "port": 0, "ready_path": "", "command": [], "volumes": [],
            "sandbox": "default", "sleep": false, "freeze": true, "stream_timeout": 0,
            "workers": 1, "preload": false,
            "stop_timeout": 0,
        })
    );
}

fn settings(function: &Function) -> &RevisionSettings {
    &function.latest().settings
}

#[test]
fn a_protocol_brings_its_defaults_for_what_the_request_leaves_out() {
    let web = deployed(json!({"protocol": "http"}));
    assert_eq!(
        *settings(&web),
        RevisionSettings::defaults_of(Protocol::Http)
    );
    let shown = pinned(&web);
    for (name, value) in [
        ("concurrency", 100),
        ("timeout", 300),
        ("init_timeout", 60),
        ("standby", 0),
        ("stream_timeout", 3600),
        ("stop_timeout", 10),
    ] {
        assert_eq!(shown[name], value, "{name}");
    }
    assert!(settings(&web).sleep && settings(&web).freeze);
    let capped = create(json!({"protocol": "http"}), Duration::from_secs(10));
    assert_eq!(settings(&capped.unwrap()).timeout, 10);

    let plain = deployed(json!({"memory": 64, "timeout": 5, "concurrency": 2}));
    let change = json!({"protocol": "http", "port": 80, "concurrency": 7});
    let web = put(&plain, change, Some("a"));
    let RevisionSettings {
        memory,
        timeout,
        concurrency,
        ..
    } = *settings(&web);
    assert_eq!((memory, timeout, concurrency), (64, 300, 7));
    assert_eq!(put(&web, json!({"protocol": "http"}), Some("a")), web);
    let restored = put(&web, json!({"concurrency": 0}), Some("a"));
    assert_eq!(settings(&restored).concurrency, 100);
    let back = put(&web, json!({"protocol": "http-stream"}), Some("a"));
    assert_eq!(settings(&back), settings(&deployed(json!({"memory": 64}))));
}

fn with_every_new_setting() -> Function {
    deployed(json!({
        "protocol": "http", "port": 81, "ready_path": "/up?deep=1", "command": ["serve", ""],
        "volumes": [{"name": "a", "path": "/a", "read_only": true}], "sandbox": "docker",
        "sleep": false, "freeze": false, "stream_timeout": 0, "stop_timeout": 0, "timeout": 9,
        "min_containers": 2,
    }))
}

#[test]
fn putting_back_what_is_shown_changes_nothing() {
    for function in [deployed(json!({})), with_every_new_setting()] {
        assert_eq!(put(&function, pinned(&function), Some("a")), function);
    }
}

#[test]
fn reset_restores_the_defaults_of_the_protocol_that_results() {
    let (web, all) = (with_every_new_setting(), FUNCTION_FIELDS.iter());
    let all: Vec<_> = all.map(|field| field.name).chain(["unknown"]).collect();
    for protocol in [None, Some(Protocol::Http)] {
        let change = json!({"reset": all, "protocol": protocol, "retries": 5});
        let expected = RevisionSettings {
            retries: 5,
            ..RevisionSettings::defaults_of(protocol.unwrap_or(Protocol::HttpStream))
        };
        assert_eq!(*settings(&put(&web, change, Some("a"))), expected);
    }
    let one = put(&web, json!({"reset": ["timeout"]}), Some("a"));
    assert_eq!((settings(&one).timeout, settings(&one).port), (300, 81));
}

#[test]
fn only_settings_and_the_image_id_make_a_revision() {
    let function = deployed(json!({}));
    assert_eq!(function.updated_at, function.created_at);
    for (body, image_id, revision) in [
        (json!({"annotations": {"k": 1}}), Some("a"), 1),
        (json!({"secrets": {"S": "1"}}), Some("a"), 1),
        (json!({"config": {"K": "1"}}), Some("a"), 2),
        (json!({}), Some("moved"), 2),
        (json!({}), None, 2),
    ] {
        let new = put(&function, body, image_id);
        assert_eq!(new.latest().number, revision);
        assert_eq!(new.latest().code.image_id(), image_id);
        assert_eq!(new.revisions[&1], function.revisions[&1]);
        assert!(new.updated_at > function.updated_at);
    }
}

#[test]
fn a_rollback_copies_a_revision_with_its_image_id() {
    let mut function = deployed(json!({"config": {"A": "1"}}));
    assert!(matches!(
        function.roll_back(None),
        Err(Refusal::Conflict(_))
    ));
    function = put(&function, json!({"config": {"B": "2"}}), Some("b"));
    assert_eq!(function.roll_back(Some(9)), Err(Refusal::no_revision(9)));
    function.roll_back(None).unwrap();
    function.roll_back(Some(1)).unwrap();
    let latest = function.latest();
    assert_eq!((latest.number, latest.restored_from), (3, Some(1)));
    assert_eq!(latest.code, function.revisions[&1].code);
    assert_eq!(latest.settings, function.revisions[&1].settings);
}

#[test]
fn history_keeps_the_newest_revisions_and_those_in_use() {
    let mut function = deployed(json!({}));
    for memory in 12..=40 {
        function = put(&function, json!({"memory": memory}), Some("a"));
        function.trim_history(&BTreeSet::from([3]));
    }
    let expected: Vec<u32> = [3].into_iter().chain(11..=30).collect();
    assert_eq!(function.revisions.into_keys().collect::<Vec<_>>(), expected);
}

#[test]
fn a_revision_stored_before_a_setting_existed_has_its_default() {
    let at = "2026-01-01T00:00:00.000Z";
    let stored: Revision = input(json!({"revision": 1, "image": "i:1", "created_at": at}));
    let created = create(json!({}), CEILING).unwrap();
    assert_eq!(stored.settings, created.latest().settings);
}

#[test]
fn each_declared_number_is_taken_bounded_and_shown() {
    for field in FUNCTION_FIELDS {
        let FieldKind::Number(number) = field.kind else {
            continue;
        };
        let protocol = (field.name == "port").then_some("http");
        let fields = |value: Value| json!({field.name: value, "protocol": protocol});
        let with = |value| create(fields(value), Duration::MAX);
        let shown = |value| pinned(&with(value).unwrap())[field.name].clone();
        assert_eq!(shown(Value::Null), number.default);
        assert_eq!(shown(json!(number.max)), number.max);
        let refusal = with(json!(u64::from(number.max) + 1)).unwrap_err();
        assert!(refusal.to_string().starts_with(field.name), "{refusal}");
    }
}

#[test]
fn the_manual_gives_each_declared_numbers_default_and_maximum() {
    let manual = include_str!("../../../docs/api.md");
    for field in FUNCTION_FIELDS {
        let FieldKind::Number(number) = field.kind else {
            continue;
        };
        let start = format!("| `{}` | {} |", field.name, number.default);
        let row = manual.lines().find(|line| line.starts_with(&start));
        let row = row.unwrap_or_else(|| panic!("docs/api.md needs a row that starts {start}"));
        let range = format!("–{} |", number.max);
        assert!(number.max == u32::MAX || row.contains(&range), "{row}");
    }
}
