//! Connects to the engine that `FN_ENGINE` names.

use std::sync::Arc;

use drivers::{Docker, DockerConfig, Driver, ImageBuilder, Watch};

use super::{
    reload::has_predecessor,
    sockets::{self, RoundTrip},
};
use crate::{
    model::Id,
    settings::{EngineKind, Settings},
};

/// All that the server needs of an engine.
pub trait Engine: Driver + ImageBuilder + Watch {}

impl<T: Driver + ImageBuilder + Watch> Engine for T {}

pub struct Connected {
    pub engine: Arc<dyn Engine>,
    pub iofs: iofs::Config,
    pub round_trip: RoundTrip,
}

pub async fn connect(settings: &Settings, installation: &str) -> anyhow::Result<Connected> {
    match settings.engine.engine {
        EngineKind::Docker => docker(settings, installation).await,
        EngineKind::Kubernetes => kubernetes(settings, installation).await,
    }
}

/// What can be done with the engine while another server has the store, and clients need not wait.
pub async fn check(settings: &Settings) -> anyhow::Result<()> {
    let installation = Id::generate().to_string();
    if settings.engine.engine == EngineKind::Kubernetes {
        return kubernetes(settings, &installation).await.map(drop);
    }
    let config = DockerConfig {
        image_clean_max_bytes: 0,
        ..settings.docker(installation, Id::generate().to_string())
    };
    let docker = Docker::connect(config).await?;
    sockets::locate(settings, &docker).await.map(drop)
}

async fn docker(settings: &Settings, installation: &str) -> anyhow::Result<Connected> {
    let mut config = settings.docker(installation.to_owned(), Id::generate().to_string());
    // `check` has loaded it.
    config.load_file.take_if(|_| has_predecessor());
    let docker = Docker::connect(config).await?;
    let engine = docker.describe();
    tracing::info!(
        address = %engine.address,
        version = %engine.version,
        cgroup = %engine.cgroup_version,
        %installation,
        database = %settings.storage.database_name(),
        "connected to Docker",
    );
    let iofs = sockets::locate(settings, &docker).await?;
    for warning in super::warnings(settings, engine, &iofs) {
        tracing::warn!("{warning}");
    }
    Ok(Connected {
        round_trip: RoundTrip::new(&iofs, &engine.address),
        iofs,
        engine: Arc::new(docker),
    })
}

#[cfg(feature = "kubernetes")]
async fn kubernetes(settings: &Settings, installation: &str) -> anyhow::Result<Connected> {
    use anyhow::Context;

    let refused = settings.beyond_kubernetes().join(", ");
    anyhow::ensure!(
        refused.is_empty(),
        "a pod cannot be given what these settings ask for, so unset them or FN_ENGINE: {refused}"
    );
    let needed = |name| format!("FN_ENGINE=kubernetes needs {name}, as deploy/kubernetes sets it");
    let (own, path) = (&settings.engine, settings.sockets.iofs_path.clone());
    let config = drivers::KubernetesConfig {
        installation: installation.to_owned(),
        run: Id::generate().to_string(),
        own_pod: (own.kubernetes_pod.clone()).with_context(|| needed("FN_KUBERNETES_POD"))?,
        cri_socket: own.kubernetes_cri_socket.clone(),
        cgroup_root: own.kubernetes_cgroup_path.clone(),
        volumes_directory: settings.storage.directory().join("volumes"),
        auth: settings.images.docker_auth.clone(),
    };
    let path = path.with_context(|| needed("FN_IOFS_PATH"))?;
    let kubernetes = drivers::Kubernetes::connect(config).await?;
    tracing::info!(
        version = kubernetes.version(),
        node = kubernetes.node_name(),
        %installation,
        "connected to Kubernetes",
    );
    Ok(Connected {
        iofs: iofs::Config {
            docker_path: Some(kubernetes.path_on_node(&path).context("FN_IOFS_PATH")?),
            path,
            ..Default::default()
        },
        round_trip: RoundTrip::in_a_pod(),
        engine: Arc::new(kubernetes),
    })
}

#[cfg(not(feature = "kubernetes"))]
async fn kubernetes(_: &Settings, _: &str) -> anyhow::Result<Connected> {
    anyhow::bail!(
        "FN_ENGINE=kubernetes needs a server that was built for it: cargo build --release \
         --features kubernetes"
    )
}
