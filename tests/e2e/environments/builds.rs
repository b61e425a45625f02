use super::*;
use crate::support::{MIB, assert_contains, docker, eventually, try_docker};

pub const JOBS: &str = "fnserver.role=job";

/// An environment whose build runs the source's `build.sh`.
pub async fn building(server: &Server, name: &str) {
    let command = "sh -c 'cd $SRC_PKG && . ./build.sh'";
    environment(server, name, json!({"build_command": command})).await;
}

pub async fn source(server: &Server, environment: &str, commands: &str) -> Value {
    let query = format!("environment={environment}&kind=source");
    let archive = tar_gz(&[("project/build.sh", commands)]);
    upload(server, &query, archive).await.expect(200).json()
}

pub async fn ended(server: &Server, package: &Value) -> Value {
    until(server, package, |now| {
        now["status"] == "ready" || now["status"] == "failed"
    })
    .await
}

/// A build that waits for `release`, and makes a script that names the container that built it.
pub const HELD: &str = "touch /work/waiting; until [ -e /work/go ]; do sleep 0.1; done\n\
    echo building; mkdir $DEPLOY_PKG\n\
    printf '#!/bin/sh\\necho built %s\\n' $(cat /proc/sys/kernel/random/uuid) >$DEPLOY_PKG/run";

pub async fn held_build(server: &Server) -> String {
    eventually_some("a build that waits", async || {
        let job = server.containers_labelled(JOBS).await.pop()?;
        let waiting = ["exec", &job, "sh", "-c", "test -e /work/waiting"];
        try_docker(&waiting).await.ok().map(|_| job)
    })
    .await
}

pub async fn release(job: &str) {
    docker(&["exec", "--detach", job, "sh", "-c", ": >/work/go"]).await;
}

#[tokio::test]
async fn a_call_waits_for_a_build_that_runs_once() {
    let server = Server::builder().env("FN_BUILD_MEMORY_BYTES", 70 * MIB);
    let server = server.start().await;
    building(&server, "one").await;
    building(&server, "two").await;
    let package = source(&server, "one", HELD).await;
    assert_eq!(package["status"], "pending");
    let twin = source(&server, "two", HELD).await;
    let job = held_build(&server).await;
    assert_eq!(server.read(&path(&package)).await["status"], "building");
    assert_eq!(
        server.read("/v2/containers").await["memory"]["used"],
        70 * MIB
    );

    let function = deploy(&server, &package, json!({"handler": "run"})).await;
    let call = server.invoke(&function).spawn();
    // Asking Docker gives the call time to arrive. It must wait without taking a container.
    assert_eq!(held_build(&server).await, job);
    assert!(!call.is_finished());
    server.await_states(&function, &[]).await;
    release(&job).await;
    let built = call.await.unwrap().expect(200).text();
    assert_contains(&built, "built");
    let package = server.read(&path(&package)).await;
    assert_eq!(
        (&package["status"], &package["build_log"]),
        (&json!("ready"), &json!("building\n"))
    );

    assert_eq!(source(&server, "one", HELD).await, package);
    let function = deploy(&server, &twin, json!({"handler": "run"})).await;
    assert_eq!(answer(&server, &function).await, built.trim());
    server.finish().await;
}

#[tokio::test]
async fn a_build_that_a_stop_or_a_crash_cut_short_runs_again() {
    let mut server = Server::start().await;
    building(&server, "sh").await;
    let package = source(&server, "sh", HELD).await;
    held_build(&server).await;
    server.restart().await;
    held_build(&server).await;
    server.kill().await;
    server.start_again().await;
    release(&held_build(&server).await).await;
    let built = ended(&server, &package).await;
    assert_eq!(built["status"], "ready");

    server.restart().await;
    assert_eq!(server.read(&path(&package)).await, built);
    let function = deploy(&server, &package, json!({"handler": "run"})).await;
    assert_contains(answer(&server, &function).await, "built");

    // As if the database were restored without its archives.
    server.stop().await;
    fs::remove_dir_all(packages_directory(&server)).unwrap();
    server.start_again().await;
    server
        .invoke(&function)
        .await
        .expect_error(502, "is missing");
    let again = source(&server, "sh", HELD).await;
    assert_eq!(again["status"], "pending");
    release(&held_build(&server).await).await;
    let update = json!({"package": again["id"]});
    server.put(&function.path(), update).await.expect(200);
    assert_contains(answer(&server, &function).await, "built");
    server.finish().await;
}

#[tokio::test]
async fn deleting_a_package_or_its_environment_stops_its_build() {
    let server = Server::start().await;
    building(&server, "sh").await;
    let environment = server.read("/v2/environments").await["items"][0].take();
    let environment = path(&environment);
    for whole_environment in [false, true] {
        let package = path(&source(&server, "sh", HELD).await);
        held_build(&server).await;
        let deleted = if whole_environment {
            &environment
        } else {
            &package
        };
        server.delete(deleted).await.expect(204);
        eventually("the build's container to go", async || {
            server.containers_labelled(JOBS).await.is_empty()
        })
        .await;
    }
    server.finish().await;
}

#[tokio::test]
async fn a_build_waits_for_room() {
    let server = Server::builder()
        .env("FN_MAX_TOTAL_MEMORY_BYTES", 300 * MIB)
        .env("FN_BUILD_MEMORY_BYTES", 200 * MIB)
        .env("FN_QUEUE_TIMEOUT_MSECS", 100);
    let server = server.start().await;
    building(&server, "sh").await;
    let first = source(&server, "sh", HELD).await;
    let job = held_build(&server).await;
    let second = source(&server, "sh", "echo code >$DEPLOY_PKG").await;
    until(&server, &second, |now| now["status"] == "building").await;
    until(&server, &second, |now| now["status"] == "pending").await;
    release(&job).await;
    for package in [first, second] {
        assert_eq!(ended(&server, &package).await["status"], "ready");
    }
    server.finish().await;
}

#[tokio::test]
async fn a_failed_build_says_why_and_so_do_its_calls() {
    let mut server = Server::start().await;
    building(&server, "sh").await;
    let commands = "echo no compiler >&2; exit 7";
    let failed = ended(&server, &source(&server, "sh", commands).await).await;
    assert_eq!(
        (&failed["status"], &failed["build_log"]),
        (&json!("failed"), &json!("no compiler\n"))
    );
    let function = deploy(&server, &failed, json!({})).await;
    let cause = "its build failed: the container exited with code 7";
    server.invoke(&function).await.expect_error(502, cause);
    assert_ne!(source(&server, "sh", commands).await["id"], failed["id"]);

    environment(&server, "typo", json!({"build_command": "biuld"})).await;
    let fails_with = async |server: &Server, environment, commands, cause| {
        let package = ended(server, &source(server, environment, commands).await).await;
        assert_contains(package["error"].as_str().unwrap(), cause);
    };
    fails_with(&server, "typo", "", "'biuld': it was not found").await;
    fails_with(&server, "sh", "true", "$DEPLOY_PKG is not").await;
    let linking = "cp -r . $DEPLOY_PKG; ln -s ../input $DEPLOY_PKG/link";
    fails_with(&server, "sh", linking, "may leave the package").await;
    server.set_env("FN_BUILD_DISK_BYTES", MIB);
    server.restart().await;
    let filling = "head -c 2000000 /dev/zero >$HOME/file; sleep 80";
    fails_with(&server, "sh", filling, "FN_BUILD_DISK_BYTES").await;
    server.set_env("FN_BUILD_TIMEOUT", "1s");
    server.restart().await;
    fails_with(&server, "sh", "sleep 80", "within 1s").await;
    eventually("the builds' containers to go", async || {
        server.containers_labelled(JOBS).await.is_empty()
    })
    .await;
    server.finish().await;
}

#[tokio::test]
async fn a_long_builds_log_keeps_its_end() {
    let server = Server::start().await;
    building(&server, "sh").await;
    let commands = "i=0; while [ $i -lt 2000 ]; do printf '%999s\\n' $i; i=$((i + 1)); done\n\
        echo 'error: no compiler' >&2; exit 1";
    let failed = ended(&server, &source(&server, "sh", commands).await).await;
    let log = failed["build_log"].as_str().unwrap();
    assert!(log.ends_with(" 1999\nerror: no compiler\n"), "{log}");
    assert_eq!(log.len(), 64 << 10);
    server.finish().await;
}
