//! `fnserver doctor`: tries what the server does at start, with the same settings.

use std::{path::Path, sync::Arc, time::Duration};

use agent::Agent;
use anyhow::{Context, Result, bail, ensure};
use drivers::{Docker, DockerConfig, Driver};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;
use serde_json::json;

use super::{output::Output, servers::Choice};
use crate::{
    model::Id,
    server,
    settings::{EngineKind, Settings},
    store::Postgres,
};

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Severity,
    detail: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn warn(&mut self, check: &'static str, warnings: Vec<String>) {
        for warning in warnings {
            self.add(check, Severity::Warning, Err(anyhow::Error::msg(warning)));
        }
    }

    fn add(&mut self, check: &'static str, at_worst: Severity, outcome: Result<String>) {
        let (status, detail) = match outcome {
            Ok(detail) => (Severity::Ok, detail),
            Err(error) => (at_worst, format!("{error:#}").trim().to_owned()),
        };
        self.0.push(Finding {
            check,
            status,
            detail,
        });
    }
}

pub async fn run(server: Choice<'_>, out: Output) -> Result<()> {
    let mut findings = Findings::default();
    // The pool's containers would add nothing to the checks.
    match Settings::read(["--experimental-prefork-pool-size=0".into()]) {
        Ok(settings) => examine(&settings, &mut findings).await,
        Err(error) => findings.add("settings", Severity::Failed, Err(error.into())),
    }
    findings.add("server", Severity::Warning, ask_server(server).await);

    let lines = findings.0.iter().map(|finding| {
        let status = match finding.status {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Failed => "FAILED",
        };
        format!("{status:8} {:12} {}", finding.check, finding.detail)
    });
    out.print(&json!(findings.0), lines.collect::<Vec<_>>().join("\n"))?;
    let healthy = findings.0.iter().all(|f| f.status != Severity::Failed);
    ensure!(healthy, "a server cannot run functions here yet");
    Ok(())
}

async fn examine(settings: &Settings, findings: &mut Findings) {
    findings.warn("settings", settings.warnings.clone());
    findings.add("permissions", Severity::Failed, data_directory(settings));

    if let Some(url) = settings.storage.postgres() {
        let found = Postgres::examine(url).await;
        findings.add(
            "database",
            Severity::Failed,
            found.with_context(|| url.to_string()),
        );
    }

    // An installation of its own, so that a running server's containers are left alone.
    let installation = Id::generate().to_string();
    if settings.engine.engine == EngineKind::Kubernetes {
        let answered = async {
            let it = server::engine::connect(settings, &installation).await?;
            round_trip(settings, it.engine, it.iofs, &installation).await
        };
        return findings.add("kubernetes", Severity::Failed, answered.await);
    }
    let connected = Docker::connect(DockerConfig {
        load_file: None,
        image_clean_max_bytes: 0,
        pulled_images_file: None,
        ..settings.docker(installation.clone(), installation.clone())
    });
    let docker = match connected.await {
        Ok(docker) => Arc::new(docker),
        Err(error) => return findings.add("docker", Severity::Failed, Err(error.into())),
    };
    let engine = docker.describe();
    let (version, api, address) = (&engine.version, &engine.api_version, &engine.address);
    let described = format!("{version} (API {api}) at {address}");
    findings.add("docker", Severity::Failed, Ok(described));
    let cgroups = format!(
        "v{}, {}",
        engine.cgroup_version,
        freezer(Path::new(CGROUPS))
    );
    findings.add("cgroups", Severity::Warning, Ok(cgroups));
    let config = match server::locate_iofs(settings, &docker).await {
        Ok(config) => config,
        Err(error) => return findings.add("iofs", Severity::Failed, Err(error)),
    };
    findings.warn("sandbox", server::warnings(settings, engine, &config));
    let answered = round_trip(settings, docker.clone(), config, &installation).await;
    findings.warn("sandbox", docker.container_warnings());
    findings.add("iofs", Severity::Failed, answered);
}

fn data_directory(settings: &Settings) -> Result<String> {
    let database = &settings.storage.file();
    let existing = database.ancestors().filter(|path| path.exists());
    // The database and its directory if they exist, or else where they would be made.
    for path in existing.take(if database.exists() { 2 } else { 1 }) {
        if let Err(cause) = access(path, AccessFlags::W_OK) {
            bail!(
                "cannot write to {}: {}. Run as its owner, or set FN_DATA_DIR or FN_DB_URL=sqlite3://PATH",
                path.display(),
                cause.desc()
            );
        }
    }
    Ok(format!("{} can be written", database.display()))
}

fn freezer(root: &Path) -> &'static str {
    let freezer = match root.join("cgroup.controllers").exists() {
        true => root.to_owned(),
        false => root.join("freezer"),
    };
    match access(&freezer, AccessFlags::W_OK) {
        Ok(()) => "with a freezer that this user can write",
        Err(_) => "but only root can write the freezer; see FN_FREEZER",
    }
}

async fn round_trip(
    settings: &Settings,
    driver: Arc<dyn Driver>,
    config: iofs::Config,
    installation: &str,
) -> Result<String> {
    let path = config.path.clone();
    let root = iofs::Root::open(config, installation)?;
    let agent = Agent::start(settings.agent(), driver, root).await?;
    let outcome = tokio::select! {
        outcome = agent.check_round_trip() => outcome.context(
            "a test container did not answer. Set FN_IOFS_PATH to a directory that Docker can \
             mount, and FN_IOFS_DOCKER_PATH to Docker's path for it if that differs",
        ),
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    agent.shutdown(Duration::ZERO).await;
    outcome.map(|()| format!("a container answered through {}", path.display()))
}

async fn ask_server(server: Choice<'_>) -> Result<String> {
    let client = server.explicit_client()?;
    client.get("/v2/apps", &[("per_page", "1")]).await?;
    client
        .get("/status", &[])
        .await
        .context("it is not ready")?;
    Ok(format!("{} is ready", client.base()))
}
