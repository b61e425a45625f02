//! Creates and starts a container.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bollard::query_parameters::CreateContainerOptions;
use parking_lot::Mutex;

use super::{
    DockerConfig, Engine, api,
    error::{ApiError, NOT_FOUND},
    networks::{Lease, Networks},
    prefork::{Namespace, Prefork},
    removal, sandbox,
    warnings::ContainerWarnings,
};
use crate::{
    ContainerSpec, DriverError, Network, Result,
    cgroup::{CGROUP_ROOT, Cgroup},
};

pub(super) const HOST: &str = "host";

/// What the driver shares with its containers' handles.
pub(super) struct Launcher {
    pub client: bollard::Docker,
    pub config: DockerConfig,
    pub engine: Engine,
    pub warnings: ContainerWarnings,
    pub networks: Networks,
    pub prefork: Prefork,
    pub launching: AtomicUsize,
}

/// What came of a launch.
pub(super) struct Launched {
    pub outcome: Result<()>,
    pub creation: Creation,
    pub cgroup: Option<Cgroup>,
    /// Taken when the container has been removed.
    pub namespace: Mutex<Option<Namespace>>,
    _network: Option<Lease>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Creation {
    NotAsked,
    Refused,
    /// The container may exist, or may yet come to.
    Unanswered,
    /// With the engine's id.
    Done(String),
}

impl Launched {
    pub fn failed(error: DriverError, creation: Creation) -> Self {
        Self {
            outcome: Err(error),
            creation,
            cgroup: None,
            namespace: Mutex::default(),
            _network: None,
        }
    }
}

impl Launcher {
    /// `network` is the name of one to use in place of the spec's.
    pub async fn launch(self: Arc<Self>, spec: ContainerSpec, network: Option<String>) -> Launched {
        if let Err(error) = api::path_safe("container name", &spec.name) {
            return Launched::failed(error, Creation::NotAsked);
        }
        self.launching.fetch_add(1, Relaxed);
        let launched = match self.launch_in_ready_namespace(&spec).await {
            Some(launched) => launched,
            None => {
                let network = match (network, spec.network) {
                    (Some(name), _) => Some(self.networks.named(&name)),
                    (None, Network::Default | Network::OwnPorts) => self.networks.least_used(),
                    (None, Network::None) => Some("none".into()),
                };
                self.launch_on(&spec, network).await
            }
        };
        self.launching.fetch_sub(1, Relaxed);
        launched
    }

    /// Ready namespaces are few, and only a start that a call waits for gains from one.
    async fn launch_in_ready_namespace(&self, spec: &ContainerSpec) -> Option<Launched> {
        let on_the_host = self.config.prefork.networks.iter().any(|it| it == HOST);
        let wants_one = spec.call_waits
            && match spec.network {
                Network::Default => true,
                Network::OwnPorts => !on_the_host && !self.networks.includes(HOST),
                Network::None => false,
            };
        let namespace = self
            .prefork
            .take(spec.tenant.as_deref().filter(|_| wants_one)?)?;
        let mode = format!("container:{}", namespace.placeholder());
        let launched = self.launch_on(spec, Some(mode.into())).await;
        // The news of a placeholder's death can be late, as after a restart of the engine.
        if let Err(DriverError::Failed(error)) = &launched.outcome
            && removal::remove_once(&self.client, &spec.name).await.is_ok()
        {
            tracing::debug!(error, "trying again without the ready network namespace");
            return None;
        }
        *launched.namespace.lock() = Some(namespace);
        Some(launched)
    }

    async fn launch_on(&self, spec: &ContainerSpec, network: Option<Lease>) -> Launched {
        if spec.network == Network::OwnPorts && network.as_deref() == Some(HOST) {
            let cause = "a function whose protocol uses a port cannot run on the network 'host', \
                         whose ports are the machine's own. Name another in FN_DOCKER_NETWORKS";
            return Launched::failed(DriverError::Invalid(cause.into()), Creation::NotAsked);
        }
        let body = sandbox::create_body(&self.config, &self.engine, spec, network.as_deref());
        let options = CreateContainerOptions {
            name: Some(spec.name.clone()),
            ..Default::default()
        };
        let request = self.client.create_container(Some(options), body);
        let id = match api::call("create", api::CHANGE_LIMIT, request).await {
            Ok(created) => {
                self.warnings.log_new(created.warnings);
                created.id
            }
            Err(ApiError::Refused {
                status: NOT_FOUND,
                message,
                ..
            }) if message.to_lowercase().contains("image") => {
                let missing = DriverError::NoSuchImage(spec.image_id.clone());
                return Launched::failed(missing, Creation::Refused);
            }
            Err(error @ ApiError::Refused { .. }) => {
                return Launched::failed(error.into(), Creation::Refused);
            }
            Err(error) => return Launched::failed(error.into(), Creation::Unanswered),
        };
        let request = self.client.start_container(&spec.name, None);
        let started = api::call("start", api::CHANGE_LIMIT, request).await;
        Launched {
            outcome: started.map_err(Into::into),
            cgroup: Cgroup::find(Path::new(CGROUP_ROOT), &id),
            creation: Creation::Done(id),
            namespace: Mutex::default(),
            _network: network,
        }
    }
}
