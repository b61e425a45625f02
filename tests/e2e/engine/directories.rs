use std::fs;

use super::finally;
use crate::support::*;

#[tokio::test]
async fn a_tmpfs_bounds_the_socket_directory_and_is_unmounted_even_after_a_crash() {
    let builder = Server::builder().env("FN_IOFS_TMPFS", true);
    assert_contains(
        builder.clone().unprivileged().fail_to_start().await,
        "needs root",
    );
    assert_contains(
        builder
            .clone()
            .env("FN_IOFS_OPTS", "nonsense")
            .fail_to_start()
            .await,
        "FN_IOFS_OPTS",
    );
    if !nix::unistd::geteuid().is_root() {
        println!("only the refusals were checked: mounting needs root");
        return;
    }

    let mut server = builder.env("FN_IOFS_OPTS", "size=64k").start().await;
    let function = server.deploy(json!({})).await;
    let write = |bytes| {
        server
            .invoke(&function)
            .test("Write", "/tmp/iofs/file")
            .test("Write-Bytes", bytes)
    };
    assert_eq!(write(1_000).await.text(), "ok");
    assert_contains(write(100_000).await.text(), "No space left");

    let iofs = server.iofs().display().to_string();
    let is_mounted = || {
        fs::read_to_string("/proc/self/mounts")
            .unwrap()
            .contains(&iofs)
    };
    server.kill().await;
    assert!(is_mounted());
    server.start_again().await;
    server.finish().await;
    assert!(!is_mounted());
}

#[tokio::test]
async fn the_directory_may_be_a_named_volume_of_which_a_function_sees_only_its_part() {
    let volume = unique("fnserver-test");
    let mut server = Server::builder()
        .env("FN_IOFS_DOCKER_PATH", &volume)
        .prepare();
    assert_contains(
        server.fail_to_start().await,
        &format!("no volume '{volume}'"),
    );

    // The volume shows the server's directory for as long as a container has it mounted.
    let _volume = finally(&["volume", "rm", &volume]);
    let device = format!("--opt=device={}", server.iofs().display());
    docker(&[
        "volume",
        "create",
        "--opt=type=none",
        "--opt=o=bind",
        &device,
        &volume,
    ])
    .await;
    let _holder = finally(&["rm", "--force", &volume]);
    let (mount, image) = (format!("--volume={volume}:/held"), test_image().await);
    docker(&[
        "run",
        "-d",
        "--name",
        &volume,
        "--network=none",
        "-eTEST_NEVER_LISTEN=1",
        &mount,
        &image,
    ])
    .await;

    server.start_again().await;
    let function = server.deploy(json!({})).await;
    server.invoke(&function).await.expect(200);
    let container = inspect(&server.containers_labelled("fnserver.role=function").await[0]).await;
    let mountpoint = docker(&["volume", "inspect", "--format={{.Mountpoint}}", &volume]).await;
    let own_part = format!("{mountpoint}/fnserver-{}/", server.installation());
    let mounts = container["Mounts"].as_array().unwrap();
    assert!(!mounts.is_empty());
    for mount in mounts {
        assert!(
            mount["Source"].as_str().unwrap().starts_with(&own_part),
            "{mount}"
        );
    }
    server.finish().await;
}
