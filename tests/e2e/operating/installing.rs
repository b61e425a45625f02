//! The release archive, the systemd unit, and backups.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use http::Method;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

const BINARY: &str = env!("CARGO_BIN_EXE_fnserver");

fn write_script(directory: &Path, commands: &str) -> PathBuf {
    let path = directory.join("launcher");
    fs::write(&path, format!("#!/bin/sh\n{commands}\n")).unwrap();
    for path in [directory, &path] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    path
}

async fn untar(archive: &Path, into: &Path, options: &[&str]) {
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(archive).arg("-C").arg(into);
    run(tar.args(options)).await.success();
}

#[tokio::test]
async fn the_release_archive_deploys_and_calls_a_function_outside_the_checkout() {
    let directory = TempDir::new_in("/tmp").unwrap();
    let place = directory.path();
    let mut dist = Command::new(repository().join("scripts/dist"));
    let archive = run(dist.arg(BINARY).arg(place)).await.success();
    untar(Path::new(archive.trim()), place, &["--strip-components=1"]).await;
    for file in ["deploy/fnserver.service", "docs/installing.md", "LICENSE"] {
        assert!(place.join(file).is_file(), "{file}");
    }

    let command = format!("exec {0}/scripts/run {0}/fnserver", place.display());
    let server = Server::builder()
        .through(write_script(place, &command))
        .env("FN_PORT", free_port())
        // Whoever unpacks it need not have Rust.
        .env("RUSTUP_TOOLCHAIN", "absent")
        .start()
        .await;
    eventually("the first call", async || {
        server.output().contains("Serving on")
    })
    .await;
    let call = server.anonymous(Method::POST, "/invoke/demo/hello");
    assert_contains(call.body("Archive").await.expect(200).text(), "Archive");
    let program = fs::read_link(format!("/proc/{}/exe", server.pid())).unwrap();
    assert_eq!(program, place.join("fnserver"));
    server.finish().await;
}

#[tokio::test]
async fn systemd_accepts_the_unit_and_the_server_works_with_its_user_and_umask() {
    let unit = fs::read_to_string(repository().join("deploy/fnserver.service")).unwrap();
    let directory = TempDir::new_in("/tmp").unwrap();
    let copy = directory.path().join("fnserver.service");
    fs::write(&copy, unit.replace("/usr/local/bin/fnserver", BINARY)).unwrap();
    let mut analyze = Command::new(tool("systemd-analyze").await);
    let verdict = run(analyze.arg("verify").arg(copy)).await;
    // An unknown key is only a warning.
    assert!(!verdict.stderr.contains("fnserver"), "{verdict:#?}");
    verdict.success();

    let umask = unit.lines().find_map(|line| line.strip_prefix("UMask="));
    let command = format!("umask {}; exec \"$@\"", umask.unwrap());
    let launcher = write_script(directory.path(), &command);
    let server = Server::builder().unprivileged().through(launcher);
    let server = server.start().await;
    server.report(&server.deploy(json!({})).await).await;
    let from_package = packaged(&server, "packaged").await;
    server.invoke(&from_package).await.expect(200);
    server.finish().await;
}

/// A function whose package prints `text`.
async fn packaged(server: &Server, text: &str) -> Function {
    let image = image("images/env-binary").await;
    let environment = json!({"name": "shell", "image": image, "pool_size": 0});
    let created = server.post("/v2/environments", environment).await;
    created.expect(200);
    let path = "/v2/packages/upload?environment=shell&kind=deployment";
    let upload = server.request(Method::POST, path);
    let package = upload.body(format!("#!/bin/sh\necho {text}\n")).await;
    let package = package.expect(200).json();
    let function = json!({"environment": "shell", "package": package["id"]});
    server.deploy(function).await
}

#[tokio::test]
async fn a_backup_of_a_live_server_restores_with_its_packages() {
    let server = Server::start().await;
    let from_package = packaged(&server, "from the package").await;
    let function = server.deploy(json!({"secrets": {"KEY": "kept"}})).await;
    let call = server.invoke(&function).test("Log", "before").await;
    let running = server.invoke(&function).hold();
    server.await_states(&function, &["busy"]).await;

    server.cli(&["backup", "backup.tar"]).await.success();
    let again = server.cli(&["backup", "backup.tar"]).await;
    assert_contains(again.failure(), "exists");
    running.release().await.expect(200);
    let later = server.deploy(json!({})).await;

    let mut restored = Server::builder().prepare();
    let data = restored.home().join("data");
    fs::create_dir(&data).unwrap();
    untar(&server.home().join("backup.tar"), &data, &[]).await;
    restored.start_again().await;
    let log = restored.call_log(&function, call.call_id()).await;
    assert_eq!(log, "before\n");
    assert_eq!(restored.report(&function).await["env"]["KEY"], "kept");
    let reply = restored.invoke(&from_package).await.expect(200);
    assert_eq!(reply.text(), "from the package\n");
    restored.get(&later.path()).await.expect(404);
    server.finish().await;
    restored.finish().await;
}
