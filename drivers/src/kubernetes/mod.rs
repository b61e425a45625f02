//! The driver for Kubernetes. The server runs in a pod, and its containers are pods on the same node.
//!
//! Pods are made, resized and deleted through the API. The node's own runtime is asked for what the
//! API does not know, or learns a second late: an image's entrypoint, and whether a container runs.

mod api;
mod cri;
mod images;
mod limits;
mod manifest;
mod own_pod;
mod pod;
mod removal;
mod running;
mod start;
mod volumes;
mod watch;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use nix::unistd::{AccessFlags, access};

use self::{api::Api, cri::Cri, own_pod::OwnPod, pod::Pod, running::Running};
use crate::{
    Container, ContainerSpec, DriverError, Feature, Result, Runtime, docker::Credentials,
    pulls::Pulls,
};

const RESIZES_SINCE: (u32, u32) = (1, 33);

/// Not `Debug`, since `auth` holds passwords.
#[derive(Clone)]
pub struct KubernetesConfig {
    /// Lasts across restarts. A sweep removes only pods that carry it.
    pub installation: String,
    /// New at every start. A sweep spares the pods that carry it.
    pub run: String,
    /// `FN_KUBERNETES_POD`: the pod that this process runs in.
    pub own_pod: String,
    /// `FN_KUBERNETES_CRI_SOCKET`.
    pub cri_socket: PathBuf,
    /// `FN_KUBERNETES_CGROUP_PATH`: the node's `/sys/fs/cgroup`.
    pub cgroup_root: PathBuf,
    /// Where volumes are kept, within one of the pod's `hostPath` mounts.
    pub volumes_directory: PathBuf,
    /// `FN_DOCKER_AUTH`.
    pub auth: Option<String>,
}

pub struct Kubernetes {
    node: Arc<Node>,
    version: String,
    unsupported: Vec<Feature>,
    pulls: Pulls,
    credentials: Arc<Credentials>,
}

/// What the driver shares with its pods' handles.
struct Node {
    config: KubernetesConfig,
    api: Api,
    cri: Arc<Cri>,
    own_pod: OwnPod,
    running: Running,
    /// `volumes_directory` as the node sees it.
    volumes_on_node: String,
}

impl Kubernetes {
    /// Finds the API as `kubectl` does, or by the pod's service account, and checks the pod's mounts.
    pub async fn connect(config: KubernetesConfig) -> Result<Self> {
        let credentials = Credentials::new(config.auth.as_deref(), None)
            .map_err(|problem| DriverError::Invalid(format!("FN_DOCKER_AUTH: {problem}")))?;
        let api = Api::connect().await?;
        let about = api.get("read its version", "/version").await?;
        let version = about["gitVersion"].as_str().unwrap_or_default().to_owned();
        let own_pod = OwnPod::read(&api, &config.own_pod).await?;
        let cri = Arc::new(Cri::new(config.cri_socket.clone()));
        cri.ping().await?;
        check_cgroups(&config)?;

        let mut unsupported = vec![Feature::ImageUser, Feature::Builds];
        let mut numbers =
            (version.trim_start_matches('v').split('.')).map(|number| number.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < RESIZES_SINCE {
            unsupported.push(Feature::Resize);
        }
        let node = Node {
            volumes_on_node: own_pod.path_on_node(&config.volumes_directory)?,
            running: Running::follow(cri.clone(), api.namespace().to_owned()),
            config,
            api,
            cri,
            own_pod,
        };
        Ok(Self {
            node: Arc::new(node),
            version,
            unsupported,
            pulls: Pulls::default(),
            credentials: Arc::new(credentials),
        })
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn node_name(&self) -> &str {
        &self.node.own_pod.node
    }

    /// `path` as the node sees it. It is an error if no `hostPath` mount holds it.
    pub fn path_on_node(&self, path: &std::path::Path) -> Result<String> {
        self.node.own_pod.path_on_node(path)
    }
}

/// A container's own view of cgroups is read-only, and shows no other pod's.
fn check_cgroups(config: &KubernetesConfig) -> Result<()> {
    let root = &config.cgroup_root;
    let is_writable = |file| access(&root.join(file), AccessFlags::W_OK).is_ok();
    if is_writable("cgroup.procs") || is_writable("freezer/cgroup.procs") {
        return Ok(());
    }
    Err(DriverError::Invalid(format!(
        "{} (FN_KUBERNETES_CGROUP_PATH) has no cgroups that the server can write. Mount the \
         node's /sys/fs/cgroup there, and run the server as root",
        root.display()
    )))
}

#[async_trait]
impl Runtime for Kubernetes {
    fn launch(&self, spec: ContainerSpec) -> Arc<dyn Container> {
        let can_resize = !self.unsupported.contains(&Feature::Resize);
        Arc::new(Pod::launch(self.node.clone(), spec, can_resize))
    }

    async fn sweep(&self) -> Result<usize> {
        removal::sweep(&self.node).await
    }

    async fn ping(&self) -> Result<()> {
        self.node.api.get("answer a ping", "/version").await?;
        self.node.cri.ping().await
    }

    fn unsupported(&self) -> &[Feature] {
        &self.unsupported
    }
}
