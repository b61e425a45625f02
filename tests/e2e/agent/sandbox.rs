//! What a function finds around it.

use super::container;
use crate::support::*;

async fn write(server: &Server, function: &Function, path: &str, bytes: u64) -> String {
    let request = server.invoke(function).test("Write", path);
    request.test("Write-Bytes", bytes).await.expect(200).text()
}

#[tokio::test]
async fn a_function_has_no_privileges_and_only_the_resources_it_asked_for() {
    let server = Server::start().await;
    let config = json!({"SHARED": "app", "OWN": "app"});
    let app = server.create_app(json!({"config": config})).await;
    let config = json!({"OWN": "a=b\nc ü", "FN_MEMORY": "1"});
    let fields = json!({"memory": 64, "cpus": 500, "tmpfs_size": 8, "config": config});
    let function = server.deploy_in(&app, fields).await;

    let report = server.report(&function).await;
    assert_eq!([&report["uid"], &report["gid"]], [1000, 1000]);
    assert_eq!(report["capabilities"], "0000000000000000");
    assert_eq!(report["blocked_signals"], "0000000000000000");
    assert_eq!(report["no_new_privileges"], 1);
    assert_ne!(report["pid"], 1);
    for (name, value) in [
        ("SHARED", "app"),
        ("OWN", "a=b\nc ü"),
        ("FN_LISTENER", "unix:/tmp/iofs/lsnr.sock"),
        ("FN_FORMAT", "http-stream"),
        ("FN_TYPE", "sync"),
        ("FN_MEMORY", "64"),
        ("FN_APP_ID", &function.app_id),
        ("FN_FN_ID", &function.id),
        ("FN_APP_NAME", &function.app_name),
        ("FN_FN_NAME", &function.name),
    ] {
        assert_eq!(report["env"][name], value, "{name}");
    }

    assert_contains(write(&server, &function, "/file", 1).await, "Read-only");
    assert_contains(
        write(&server, &function, "/.fnserver/file", 1).await,
        "Read-only",
    );
    assert_eq!(write(&server, &function, "/tmp/small", MIB).await, "ok");
    assert_contains(
        write(&server, &function, "/tmp/large", 8 * MIB).await,
        "No space",
    );

    let seen = inspect(&container(&server, &function).await).await;
    let host = &seen["HostConfig"];
    assert_eq!(host["Init"], true);
    assert_eq!([&host["Memory"], &host["MemorySwap"]], [72 * MIB, 72 * MIB]);
    assert_eq!([&host["CpuQuota"], &host["CpuPeriod"]], [50_000, 100_000]);
    assert!(
        !seen.to_string().contains("SHARED"),
        "config shows in {seen}"
    );
    let tokens = server.read("/v2/containers").await;
    assert_eq!(tokens["memory"]["used"], 72 * MIB);
    assert_eq!(tokens["cpu"]["used"], 500);
    server.finish().await;
}

#[tokio::test]
async fn the_sandbox_can_be_loosened() {
    let server = Server::builder()
        .env("FN_DISABLE_READONLY_ROOTFS", true)
        .env("FN_DISABLE_UNPRIVILEGED_CONTAINERS", true)
        .start()
        .await;
    let function = server.deploy(json!({})).await;
    let report = server.report(&function).await;
    assert_eq!(report["uid"], 0);
    assert_ne!(report["capabilities"], "0000000000000000");
    assert_eq!(write(&server, &function, "/file", 1).await, "ok");
    server.finish().await;
}

#[tokio::test]
async fn entrypoint_command_env_and_workdir_act_as_under_docker_run() {
    let both = TempImage::derive(
        r#"ENV PATH=/nowhere:/ KEPT=image REPLACED=image
           WORKDIR /srv/work
           ENTRYPOINT ["function", "first"]
           CMD ["two words", ""]"#,
    );
    let only_command = TempImage::derive("ENTRYPOINT []\nCMD [\"./function\", \"alone\"]");
    let (both, only_command) = tokio::join!(both, only_command);
    let server = Server::start().await;

    let fields = json!({"image": both.name, "config": {"REPLACED": "config"}});
    let report = server.report(&server.deploy(fields).await).await;
    assert_eq!(
        report["argv"],
        json!(["function", "first", "two words", ""])
    );
    assert_eq!(report["cwd"], "/srv/work");
    assert_eq!(report["env"]["KEPT"], "image");
    assert_eq!(report["env"]["REPLACED"], "config");

    let function = server.deploy(json!({"image": only_command.name})).await;
    assert_eq!(
        server.report(&function).await["argv"],
        json!(["./function", "alone"])
    );
    server.finish().await;
}

#[tokio::test]
async fn a_socket_link_that_leaves_the_directory_is_not_followed() {
    let server = Server::start().await;
    let outside = server.home().join("outside.sock");
    let listener = std::os::unix::net::UnixListener::bind(&outside).unwrap();
    listener.set_nonblocking(true).unwrap();

    let function = server
        .deploy(json!({"config": {"TEST_SOCKET_LINK": outside}}))
        .await;
    let reply = server.invoke(&function).await;
    reply.expect_error(502, "Container failed to initialize");
    assert!(listener.accept().is_err(), "the server followed the link");
    server.finish().await;
}
