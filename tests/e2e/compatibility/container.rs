//! The container, as the function sees it.

use std::time::Duration;

use super::target::{Kind, Target};
use crate::support::{TempImage, assert_contains, eventually, json};

#[tokio::test]
async fn config_is_layered_under_the_servers_variables() {
    let target = Target::new().await;
    let lines = "ENV FROM_IMAGE=image LAYER=image\nWORKDIR /work\nCMD [\"two words\"]\nUSER 0";
    let image = TempImage::derive(lines).await;
    let config = json!({"FROM_APP": "app", "LAYER": "app", "FN_FN_ID": "forged"});
    let app = target.create_app(json!({"config": config})).await;
    let config = json!({"LAYER": "fn", "ODD": "a=b\n\"é\" $HOME", "FN_LISTENER": "forged"});
    let fields = json!({"image": image.name, "memory": 64, "config": config});
    let function = target.deploy_in(&app, fields).await;

    let report = target.report(&function).await;
    let expected = json!({
        "FROM_IMAGE": "image", "FROM_APP": "app", "LAYER": "fn", "ODD": config["ODD"],
        "FN_LISTENER": "unix:/tmp/iofs/lsnr.sock", "FN_FORMAT": "http-stream", "FN_TYPE": "sync",
        "FN_APP_ID": function.app_id, "FN_FN_ID": function.id, "FN_MEMORY": "64",
        "FN_APP_NAME": target.differs(None, Some(&function.app_name)),
        "FN_FN_NAME": target.differs(None, Some(&function.name)),
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(report["env"][name], *value, "{name}");
    }
    assert_eq!(report["argv"], json!(["/function", "two words"]));
    assert_eq!(report["cwd"], "/work");
    assert_eq!(report["uid"], 1000, "whatever the image says");
    target.finish().await;
}

#[tokio::test]
async fn the_function_is_confined() {
    let target = Target::new().await;
    let function = target.deploy(json!({})).await;
    let report = target.report(&function).await;
    let expected = json!({
        "uid": 1000, "gid": 1000, "capabilities": "0000000000000000", "no_new_privileges": 1,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(report[name], *value, "{name}");
    }
    assert_ne!(report["pid"], 1, "an init reaps orphans");
    let limits = json!({
        "open files": target.differs(350, 8192),
        "locked memory": 65536, "pending signals": 5000, "msgqueue size": 819_200,
    });
    for (name, value) in limits.as_object().unwrap() {
        assert_eq!(report["limits"][name], *value, "{name}");
    }

    let ask = async |behaviour: &str, value: &str| {
        let request = target.invoke(&function).test(behaviour, value);
        request.body("text").await.expect(200).text()
    };
    assert_eq!(ask("Write", "/tmp/file").await, "ok");
    assert_contains(ask("Write", "/file").await, "Read-only file system");
    let threads: u32 = ask("Threads", "100").await.parse().unwrap();
    match target.kind {
        Kind::Fn => assert!(threads < 50, "{threads}"),
        Kind::Fnserver => assert_eq!(threads, 100),
    }
    target.finish().await;
}

#[tokio::test]
async fn a_container_is_reused_until_its_idle_timeout() {
    let target = Target::new().await;
    let lasting = target.deploy_single(json!({})).await;
    let brief = target.deploy(json!({"idle_timeout": 1})).await;
    let instance = target.instance(&lasting).await;
    target.report(&brief).await;

    eventually("a container that has served nothing", async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        target.report(&brief).await["calls"] == 1
    })
    .await;
    assert_eq!(target.instance(&lasting).await, instance);
    target.finish().await;
}
