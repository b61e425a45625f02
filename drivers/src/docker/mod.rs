//! The driver for Docker, and for engines that speak its API.

mod api;
mod cleaner;
mod config;
mod container;
mod credentials;
mod endpoint;
mod engine;
mod error;
mod events;
mod exit;
mod holds;
mod images;
mod json_file;
mod launch;
mod mounts;
mod networks;
mod prefork;
mod pull;
mod removal;
mod replies;
mod sandbox;
mod volumes;
mod warnings;

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) use self::credentials::Credentials;
#[cfg(feature = "kubernetes")]
pub(crate) use self::{api::root_cause, error::is_about_the_spec};
use self::{
    cleaner::Cleaner, container::DockerContainer, endpoint::Endpoint, holds::Holds,
    launch::Launcher, networks::Networks, prefork::Prefork,
};
pub use self::{
    config::DockerConfig,
    engine::{ConnectError, Engine},
    prefork::{NamespaceReuse, PreforkConfig},
};
use crate::{Container, ContainerSpec, Feature, IdleSpec, Result, Runtime};

pub struct Docker {
    client: bollard::Docker,
    config: DockerConfig,
    engine: Engine,
    launcher: Arc<Launcher>,
    pulls: crate::pulls::Pulls,
    credentials: Arc<Credentials>,
    cleaner: Arc<Cleaner>,
    holds: Arc<Holds>,
    /// The holds' task, and the cleaner's.
    upkeep: Vec<AbortOnDropHandle<()>>,
}

impl Docker {
    /// Finds the engine, agrees on a version, checks the networks and loads the load file.
    pub async fn connect(config: DockerConfig) -> std::result::Result<Docker, ConnectError> {
        let config_dir = config
            .config_dir
            .clone()
            .or_else(endpoint::default_config_dir);
        let endpoint = Endpoint::find(
            config.host.as_deref(),
            config_dir.as_deref(),
            endpoint::variable,
        )?;
        let credentials =
            Credentials::new(config.auth.as_deref(), config_dir).map_err(|problem| {
                ConnectError::Setting {
                    name: "FN_DOCKER_AUTH",
                    problem,
                }
            })?;
        let (client, engine) = engine::greet(&endpoint).await?;
        let networks = Networks::check(&client, &config.networks).await?;
        let holds = Arc::new(Holds::new(client.clone(), &config));
        let cleaner = Arc::new(Cleaner::new(client.clone(), holds.clone(), &config));
        let cleaning =
            (config.image_clean_max_bytes > 0).then(|| tokio::spawn(cleaner.clone().run()));
        let upkeep = cleaning
            .into_iter()
            .chain([tokio::spawn(holds.clone().run())]);
        let launcher = Arc::new(Launcher {
            client: client.clone(),
            config: config.clone(),
            engine: engine.clone(),
            warnings: Default::default(),
            networks,
            prefork: Prefork::new(config.prefork.clone()),
            launching: 0.into(),
        });
        let docker = Docker {
            client,
            config,
            engine,
            launcher,
            pulls: Default::default(),
            credentials: Arc::new(credentials),
            cleaner,
            upkeep: upkeep.map(AbortOnDropHandle::new).collect(),
            holds,
        };
        if let Some(path) = &docker.config.load_file {
            let loaded = docker.load_file(path).await;
            loaded.map_err(|cause| ConnectError::Load {
                path: path.clone(),
                cause,
            })?;
        }
        Ok(docker)
    }

    pub fn describe(&self) -> &Engine {
        &self.engine
    }

    /// What the engine has said so far of the containers that it made. Each was logged as it came.
    pub fn container_warnings(&self) -> Vec<String> {
        self.launcher.warnings.all()
    }
}

#[async_trait]
impl Runtime for Docker {
    fn launch(&self, spec: ContainerSpec) -> Arc<dyn Container> {
        self.cleaner.note_use(&spec.image_id);
        Arc::new(DockerContainer::launch(&self.launcher, spec, None))
    }

    async fn sweep(&self) -> Result<usize> {
        removal::sweep(&self.client, &self.config).await
    }

    async fn ping(&self) -> Result<()> {
        api::call("ping", api::QUERY_LIMIT, self.client.ping()).await?;
        Ok(())
    }

    fn unsupported(&self) -> &[Feature] {
        match self.launcher.networks.includes(launch::HOST) {
            true => &[Feature::OwnPorts],
            false => &[],
        }
    }

    async fn maintain(&self, idle: &IdleSpec, stop: CancellationToken) {
        self.keep_namespaces_ready(idle, stop).await;
    }
}
