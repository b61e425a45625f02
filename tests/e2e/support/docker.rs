//! Docker as a user sees it, through its own CLI.

use std::{path::PathBuf, process::Stdio};

use serde_json::Value;
use tokio::process::Command;

use super::{run, test_image, unique};

/// Runs `docker`, and returns its trimmed output or its complaint.
pub async fn try_docker(arguments: &[&str]) -> Result<String, String> {
    let output = run(Command::new("docker").args(arguments)).await;
    match output.status.success() {
        true => Ok(output.stdout.trim().to_owned()),
        false => Err(output.stderr),
    }
}

/// Runs `docker`, which must succeed, and returns its trimmed output.
pub async fn docker(arguments: &[&str]) -> String {
    let output = try_docker(arguments).await;
    output.unwrap_or_else(|error| panic!("docker {arguments:?} failed: {error}"))
}

/// `docker inspect` of one container, image, network or volume.
pub async fn inspect(name: &str) -> Value {
    let mut all: Value = serde_json::from_str(&docker(&["inspect", name]).await).unwrap();
    all[0].take()
}

/// For clean-up in `Drop`, which can neither await nor fail.
pub fn docker_blocking(arguments: &[&str]) -> String {
    let mut command = std::process::Command::new("docker");
    let output = command.args(arguments).stderr(Stdio::null()).output();
    let output = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output).into_owned()
}

/// The socket of the daemon that the tests run against.
pub fn docker_socket() -> PathBuf {
    let host = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    let path = host.strip_prefix("unix://");
    path.expect("the tests need Docker on a unix socket").into()
}

/// An image with a name of its own, removed on drop.
pub struct TempImage {
    pub name: String,
}

impl TempImage {
    /// The test function's image, with more Dockerfile lines after it.
    pub async fn derive(lines: &str) -> Self {
        Self::build(&format!("FROM {}\n{lines}\n", test_image().await), &[]).await
    }

    /// Builds from a Dockerfile and the given files, which are all executable.
    pub async fn build(dockerfile: &str, files: &[(&str, &[u8])]) -> Self {
        use std::os::unix::fs::PermissionsExt;

        let context = tempfile::tempdir().unwrap();
        std::fs::write(context.path().join("Dockerfile"), dockerfile).unwrap();
        for (name, contents) in files {
            let path = context.path().join(name);
            std::fs::write(&path, contents).unwrap();
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let name = format!("fnserver-test/{}:latest", unique("temp"));
        let context = context.path().to_str().unwrap();
        // Without the cache, no two tests share a layer that one of them is about to remove.
        docker(&["build", "--no-cache", "--force-rm", "-t", &name, context]).await;
        Self { name }
    }
}

impl Drop for TempImage {
    fn drop(&mut self) {
        docker_blocking(&["rmi", "--force", &self.name]);
    }
}

/// The tags with which an installation holds its pinned images. They outlast its server, and are
/// removed on drop.
pub struct ImageHolds(pub String);

impl Drop for ImageHolds {
    fn drop(&mut self) {
        let ours = format!("localhost/fnserver-pinned/{}", self.0.to_lowercase());
        for tag in docker_blocking(&["images", "--format={{.Repository}}:{{.Tag}}", &ours]).lines()
        {
            docker_blocking(&["rmi", "--force", tag]);
        }
    }
}
