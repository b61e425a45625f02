use std::{
    path::Path,
    process::Command,
    sync::{Arc, LazyLock},
    time::Duration,
};

use fnserver_drivers::{
    Allowance, Container, ContainerSpec, Docker, DockerConfig, ImageBuilder, Network, Runtime,
    SandboxPolicy,
};
use serde_json::Value;

pub const MIB: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(90);

/// The test function: `testdata/function/main.rs` lists what it can do.
pub static TEST_IMAGE: LazyLock<String> = LazyLock::new(|| script("image", "testdata/function"));

pub fn script(name: &str, argument: &str) -> String {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts");
    run(Command::new(scripts.join(name)).arg(argument)).unwrap()
}

pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr)),
    }
}

pub fn cli(arguments: &[&str]) -> Result<String, String> {
    run(Command::new("docker").args(arguments))
}

pub fn inspect(name: &str) -> Value {
    serde_json::from_str::<Value>(&cli(&["inspect", name]).unwrap()).unwrap()[0].take()
}

pub fn exists(name: &str) -> bool {
    cli(&["inspect", name]).is_ok()
}

/// Runs a `docker` command when the test ends, however it ends.
pub struct Finally(Vec<String>);

pub fn finally(arguments: &[&str]) -> Finally {
    Finally(arguments.iter().map(|word| (*word).to_owned()).collect())
}

impl Drop for Finally {
    fn drop(&mut self) {
        let _ = run(Command::new("docker").args(&self.0));
    }
}

pub fn unique() -> String {
    format!("fnserver-test-{}", uuid::Uuid::now_v7().simple())
}

/// A new installation that knows none of the developer's credentials.
pub fn config() -> DockerConfig {
    DockerConfig {
        installation: unique(),
        run: unique(),
        auth: Some("{}".into()),
        ..DockerConfig::default()
    }
}

pub async fn connect(config: DockerConfig) -> Docker {
    Docker::connect(config).await.unwrap()
}

pub async fn refusal(config: DockerConfig) -> String {
    Docker::connect(config)
        .await
        .err()
        .expect("a refusal")
        .to_string()
}

pub fn spec(image: &str, env: &[&str]) -> ContainerSpec {
    ContainerSpec {
        workdir: None,
        name: unique(),
        image_id: image.to_owned(),
        argv: vec!["/function".into()],
        env: env.iter().map(|entry| (*entry).to_owned()).collect(),
        labels: Vec::new(),
        memory_bytes: 32 * MIB,
        millicpus: 0,
        tmpfs_bytes: 0,
        mounts: Vec::new(),
        volumes: Vec::new(),
        network: Network::None,
        sandbox: SandboxPolicy::DEFAULT,
        tenant: None,
        call_waits: false,
    }
}

/// Returns the started container, and a guard that removes it if the test fails.
pub async fn launch(docker: &Docker, spec: &ContainerSpec) -> (Arc<dyn Container>, Finally) {
    let guard = finally(&["rm", "--force", &spec.name]);
    let container = docker.launch(spec.clone());
    container.started().await.unwrap();
    (container, guard)
}

/// Builds an image whose context holds only this Dockerfile, and returns the builder's output.
pub async fn build(
    docker: &Docker,
    tag: &str,
    dockerfile: &str,
) -> fnserver_drivers::Result<String> {
    let mut header = tar::Header::new_ustar();
    header.set_mode(0o644);
    header.set_size(dockerfile.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive
        .append_data(&mut header, "Dockerfile", dockerfile.as_bytes())
        .unwrap();
    let context = futures_util::stream::iter([archive.into_inner().map(Into::into)]);
    let mut output = String::new();
    docker
        .build_image(tag, Box::pin(context), None, &mut |text| {
            output.push_str(text)
        })
        .await?;
    Ok(output)
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("it took too long")
}

pub async fn eventually(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

pub fn allowance(memory_bytes: u64, millicpus: u64) -> Allowance {
    Allowance {
        memory_bytes,
        millicpus,
        max_pids: 0,
    }
}
