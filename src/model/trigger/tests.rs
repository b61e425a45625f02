use serde_json::{Value, json};

use super::*;
use crate::model::input;

fn create(fields: Value) -> Result<Trigger, Refusal> {
    let mut body = json!({
        "app_id": "a", "fn_id": Id::generate(), "name": "t", "type": "http", "source": "/t",
        "created_at": "0001-01-01T00:00:00.000Z", "updated_at": "0001-01-01T00:00:00.000Z",
    });
    for (name, value) in fields.as_object().unwrap() {
        body[name] = value.clone();
    }
    Trigger::create(input(body))
}

#[test]
fn bad_triggers_are_refused_with_the_cause() {
    let one = json!({"weight": 1});
    for (fields, start) in [
        (json!({"id": "x"}), "ID cannot be provided for Trigger"),
        (json!({"created_at": Time::now()}), "Trigger Created At"),
        (json!({"updated_at": Time::now()}), "Trigger ID Provided"),
        (json!({"app_id": ""}), "Missing App ID on Trigger"),
        (json!({"name": ""}), "Missing name on Trigger"),
        (json!({"name": "a".repeat(256)}), "Trigger name must be 255"),
        (json!({"name": "a b"}), "Invalid name for Trigger"),
        (json!({"fn_id": ""}), "Missing Fn ID on Trigger"),
        (json!({"type": "ftp"}), "Trigger Type Not Supported"),
        (json!({"source": ""}), "Missing Trigger Source"),
        (json!({"source": "a"}), "Missing Trigger Source Prefix '/'"),
        (
            json!({"source": "/".repeat(2049)}),
            "Invalid Trigger Source",
        ),
        (json!({"methods": ["FETCH"]}), "Invalid methods: \"FETCH\""),
        (json!({"revision": 1, "split": [one]}), "A trigger takes"),
        (json!({"split": vec![&one; 11]}), "Invalid split: it may"),
        (json!({"split": [{"weight": 0}]}), "Invalid split: every"),
        (
            json!({"split": [{"weight": u32::MAX}]}),
            "Invalid split: a w",
        ),
        (
            json!({"split": [one, {"revision": 0, "weight": 1}]}),
            "Invalid split: a revision",
        ),
    ] {
        let message = create(fields).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn putting_back_what_is_there_changes_nothing() {
    let fields = json!({"methods": ["post", "GET", "get"], "split": [{"weight": 1}]});
    let trigger = create(fields).unwrap();
    assert_eq!(trigger.http().unwrap().methods, ["GET", "POST"]);
    let ignored = json!({"type": "x", "app_id": Id::generate(), "name": "", "revision": 0});
    for body in [json!({}), json!(trigger), ignored] {
        assert_eq!(trigger.updated(input(body)).unwrap(), trigger);
    }
}

#[test]
fn a_pin_and_a_split_replace_each_other() {
    let split = json!([{"revision": 2, "weight": 1}, {"revision": 3, "weight": 1}]);
    let mut trigger = create(json!({})).unwrap();
    for (body, pinned) in [
        (json!({"revision": 1}), vec![1]),
        (json!({"split": []}), vec![1]),
        (json!({"split": split}), vec![2, 3]),
        (json!({"revision": 4}), vec![4]),
        (json!({"revision": 0}), vec![]),
        (json!({"split": split}), vec![2, 3]),
        (json!({"split": []}), vec![]),
        (json!({"revision": 1}), vec![1]),
        (json!({"fn_id": Id::generate()}), vec![]),
    ] {
        trigger = trigger.updated(input(body.clone())).unwrap();
        let found: Vec<_> = trigger.pinned_revisions().collect();
        assert_eq!(found, pinned, "{body}");
    }
}

#[test]
fn a_split_gives_each_revision_its_weight_of_the_draws() {
    let split = json!([{"revision": 1, "weight": 3}, {"revision": 2, "weight": 0}, {"weight": 1}]);
    let trigger = create(json!({"split": split})).unwrap();
    let chosen = [0, 1, 2, 3].map(|drawn| {
        trigger.choose_revision(|total| {
            assert_eq!(total, 4);
            drawn
        })
    });
    assert_eq!(chosen, [Some(1), Some(1), Some(1), None]);
}

#[test]
fn triggers_collide_on_the_same_paths_and_a_shared_method() {
    let at = |source, methods: &[&str]| create(json!({"source": source, "methods": methods}));
    let trigger = at("/a/{id}", &["GET", "PUT"]).unwrap();
    for (other, collides) in [
        (at("/a/{name}", &[]), true),
        (at("/a/{id}", &["PUT"]), true),
        (at("/a/{id}", &["POST"]), false),
        (at("/a/id", &[]), false),
        (at("/a/{*id}", &[]), false),
        (at("/a/{id}/", &[]), false),
        (
            create(json!({"source": "/a/{id}", "host": "a.test"})),
            false,
        ),
    ] {
        let other = other.unwrap();
        assert_eq!(trigger.collides_with(&other), collides, "{other:?}");
    }
}

#[test]
fn each_type_of_trigger_checks_its_own_fields() {
    let (cron, nats) = (("cron", "@daily"), ("nats", "in.*.>"));
    let watch = ("watch", "container");
    for ((kind, source), field, value, part) in [
        (("http", "/t"), "body", json!("x"), "type cron"),
        (("http", "/*"), "no_wake", json!(["up"]), "exact path"),
        (("http", "/*"), "no_wake", json!(["/up?x"]), "exact path"),
        (("http", "/*"), "no_wake", json!(["/up/*"]), "exact path"),
        (("http", "/*"), "no_wake", json!(vec!["/"; 33]), "at most"),
        (cron, "host", json!("a.test"), "type http"),
        (cron, "methods", json!(["GET"]), "type http"),
        (("http", "/*"), "retries", json!(1), "type cron or nats"),
        (cron, "retries", json!(101), "between"),
        (cron, "time_zone", json!("Mars/Olympus"), "not a name"),
        (cron, "body", json!("x".repeat(65537)), "longer"),
        (cron, "source", json!("0 0 30 2 *"), "never comes"),
        (nats, "source", json!("a..b"), "joined by dots"),
        (nats, "source", json!("a.>.b"), "joined by dots"),
        (nats, "error_subject", json!("a\r\nPUB"), "joined by dots"),
        (nats, "error_subject", json!("out.*"), "wildcards"),
        (nats, "error_subject", json!("$JS.API"), "broker's own"),
        (nats, "response_subject", json!("in.a.b.c"), "feed itself"),
        (nats, "retries", json!(101), "between"),
        (nats, "retries", json!(-2), "between"),
        (nats, "filter", json!(["event=die"]), "type watch"),
        (watch, "source", json!("../secrets"), "kind of object"),
        (watch, "filter", json!(["die"]), "NAME=VALUE"),
        (watch, "filter", json!(["event="]), "NAME=VALUE"),
        (watch, "filter", json!(["label=a\nb"]), "NAME=VALUE"),
        (watch, "filter", json!(["a=".repeat(513)]), "longer"),
        (watch, "filter", json!(vec!["a=b"; 33]), "at most"),
        (watch, "retries", json!(101), "between"),
    ] {
        let trigger = create(json!({"type": kind, "source": source})).unwrap();
        let refusal = trigger.updated(input(json!({field: value}))).unwrap_err();
        let message = refusal.to_string();
        let names_field = message.starts_with(&format!("Invalid {field}:"));
        assert!(names_field && message.contains(part), "{message}");
    }
}

#[test]
fn an_update_keeps_the_fields_it_leaves_out_and_drops_the_empty() {
    let fields = json!({"type": "nats", "source": "in.*.>", "error_subject": "in.a", "retries": 0});
    let trigger = create(fields).unwrap();
    for body in [json!({"source": "in.*.>"}), json!(trigger)] {
        assert_eq!(trigger.updated(input(body)).unwrap(), trigger);
    }
    let cleared = input(json!({"error_subject": "", "retries": -1}));
    let cleared = trigger.updated(cleared).unwrap();
    assert_eq!(cleared.options, TriggerKind::Nats.without_options());
}

#[test]
fn the_json_of_each_kind_is_flat_and_reads_back_the_same() {
    let id = "01JFX2Q8M7E9Y8T3B6K1V0ZR5C";
    for own in [
        r#""type":"http","source":"/t""#,
        r#""type":"http","source":"/t","methods":["GET"],"revision":2"#,
        r#""type":"cron","source":"@daily","time_zone":"Asia/Tokyo","body":" x ""#,
        r#""type":"nats","source":"a","response_subject":"b","error_subject":"c","retries":0"#,
        r#""type":"watch","source":"container","filter":["event=die"],"retries":1"#,
    ] {
        let time = r#""2027-01-01T00:00:00.000Z""#;
        let json = format!(
            r#"{{"id":"{id}","name":"t","app_id":"{id}","fn_id":"{id}",{own},"annotations":{{"k":1.10}},"created_at":{time},"updated_at":{time}}}"#
        );
        let trigger: Trigger = serde_json::from_str(&json).unwrap();
        assert_eq!(serde_json::to_string(&trigger).unwrap(), json);
    }
}

#[test]
fn the_clearing_value_of_each_option_takes_it_off() {
    let clearing = TriggerOptions::ALL.iter();
    let clearing: Value = clearing
        .map(|o| (o.name, o.form.clearing_value()))
        .collect();
    for fields in [
        json!({"methods": ["GET"]}),
        json!({"type": "cron", "source": "@daily", "time_zone": "UTC", "body": "x"}),
        json!({"type": "nats", "source": "a", "response_subject": "b", "retries": 0}),
        json!({"type": "watch", "source": "container", "filter": ["event=die"]}),
    ] {
        let trigger = create(fields).unwrap();
        let cleared = trigger.updated(input(clearing.clone())).unwrap();
        assert_ne!(cleared.options, trigger.options);
        assert_eq!(cleared.options, trigger.options.kind().without_options());
    }
}

#[test]
fn the_description_names_each_kind_and_option() {
    use utoipa::PartialSchema;
    let kinds = TriggerKind::ALL.iter().map(|kind| kind.name());
    assert_eq!(
        json!(TriggerKind::schema())["enum"],
        kinds.collect::<Value>()
    );
    for schema in [TriggerJson::schema(), TriggerInput::schema()] {
        let properties = &json!(schema)["properties"];
        for option in TriggerOptions::ALL {
            assert!(properties[option.name]["description"].is_string());
        }
    }
}
