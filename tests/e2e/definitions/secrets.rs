//! Secrets and invoke keys go in, and never come out.

use std::fs;

use http::Method;

use super::{path_of, report};
use crate::support::*;

#[tokio::test]
async fn secrets_reach_the_function_and_nothing_else() {
    let mut server = Server::builder().env("FN_LOG_LEVEL", "debug").start().await;
    let secrets = json!({"SHARED": "hush-app", "OWN": "hush-hidden"});
    let app = server.create_app(json!({"secrets": secrets})).await;
    assert_eq!(app["secret_names"], json!(["OWN", "SHARED"]));
    let own = "hush-fn\nsecond line";
    let function = server
        .deploy_in(&app, json!({"secrets": {"OWN": own}}))
        .await;

    let mut shown = vec![app.to_string()];
    for path in [path_of("apps", &app), function.path()] {
        let fetched = server.read(&path).await;
        let put_back = server.put(&path, fetched.clone()).await.expect(200).json();
        assert_eq!(put_back["secret_names"], fetched["secret_names"]);
        let mistyped = server.put(&path, json!({"secrets": "hush-typo"})).await;
        shown.extend([
            fetched.to_string(),
            put_back.to_string(),
            mistyped.expect(400).text(),
        ]);
    }
    server.restart().await;

    let env = server.report(&function).await["env"].take();
    assert_eq!(
        (&env["SHARED"], &env["OWN"]),
        (&json!("hush-app"), &json!(own))
    );
    let file = format!("{}/OWN", env["FN_SECRETS_DIR"].as_str().unwrap());
    assert_eq!(
        server.invoke(&function).test("Read", file).await.text(),
        own
    );
    let label = format!("fnserver.function={}", function.id);
    shown.push(
        inspect(&server.containers_labelled(&label).await[0])
            .await
            .to_string(),
    );

    // A rotation reaches a revision that is no longer the latest.
    let rotation = json!({"memory": 64, "secrets": {"OWN": "", "NEW": "hush-new"}});
    assert_eq!(
        server.update(&function, rotation).await["secret_names"],
        json!(["NEW"])
    );
    let first = server.anonymous(Method::POST, &format!("/invoke/{}@1", function.id));
    let env = report(first).await["env"].take();
    assert_eq!(
        (&env["NEW"], &env["OWN"]),
        (&json!("hush-new"), &json!("hush-hidden"))
    );

    for path in [
        "/v2/apps",
        "/v2/calls",
        "/v2/containers",
        &format!("/v2/fns?app_id={}", function.app_id),
        &format!("{}/revisions", function.path()),
    ] {
        shown.push(server.read(path).await.to_string());
    }
    shown.push(server.output());
    for text in shown {
        assert!(!text.contains("hush-"), "{text}");
    }
    server.finish().await;
}

#[tokio::test]
async fn an_invoke_key_guards_every_way_to_call() {
    const KEY: &str = "open-sesame-0123456789";
    let mut server = Server::builder().env("FN_LOG_LEVEL", "debug").start().await;
    let app = server.create_app(json!({"invoke_key": KEY})).await;
    assert_eq!(app["has_invoke_key"], true);
    let app_path = path_of("apps", &app);
    server.put(&app_path, app.clone()).await.expect(200);
    let function = server.deploy_in(&app, json!({})).await;
    let trigger = server.create_trigger(&function, "/hook").await;
    server.restart().await;

    let by_name = format!("/invoke/{}/{}@1", function.app_name, function.name);
    for path in [format!("/invoke/{}", function.id), by_name, trigger] {
        let call = || server.anonymous(Method::POST, &path);
        call().await.expect(401);
        call().header("Fn-Invoke-Key", &KEY[1..]).await.expect(401);
        call().header("Authorization", "Bearer ").await.expect(401);
        for keyed in [
            call().header("Fn-Invoke-Key", KEY),
            call().header("Authorization", format!("Bearer {KEY}")),
        ] {
            let seen = report(keyed).await.to_string();
            assert!(!seen.contains(KEY), "{seen}");
        }
    }

    let with = |key| server.invoke(&function).header("Fn-Invoke-Key", key);
    server
        .put(&app_path, json!({"invoke_key": "other"}))
        .await
        .expect(200);
    with(KEY).await.expect(401);
    with("other").await.expect(200);
    let open = server.put(&app_path, json!({"invoke_key": ""})).await;
    assert_eq!(open.expect(200).json().get("has_invoke_key"), None);
    server.invoke(&function).await.expect(200);

    let mut kept = format!("{app}{}", server.output());
    for file in fs::read_dir(server.home().join("data")).unwrap() {
        kept += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(kept.contains(&function.name) && !kept.contains(KEY));
    server.finish().await;
}
