//! Which engine runs containers, and what Kubernetes needs.

use std::path::PathBuf;

use drivers::SandboxPolicy;

use super::{Settings, values::one_of};

const ENGINES: &[(&str, EngineKind)] = &[
    ("docker", EngineKind::Docker),
    ("kubernetes", EngineKind::Kubernetes),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    Docker,
    Kubernetes,
}

#[derive(clap::Args)]
pub struct EngineSettings {
    /// What runs functions' containers. `kubernetes` takes a server that was built with the cargo
    /// feature of that name, and runs in a pod.
    #[arg(long, env = "FN_ENGINE", value_name = "ENGINE")]
    #[arg(default_value = "docker", value_parser = one_of(ENGINES))]
    pub engine: EngineKind,

    /// The name of the server's own pod, from which it learns its node and its mounts.
    #[arg(long, env = "FN_KUBERNETES_POD", value_name = "NAME")]
    pub kubernetes_pod: Option<String>,

    /// Where that pod sees the socket of the node's container runtime.
    #[arg(long, env = "FN_KUBERNETES_CRI_SOCKET", value_name = "PATH")]
    #[arg(default_value = "/node/runtime/containerd.sock")]
    pub kubernetes_cri_socket: PathBuf,

    /// Where that pod sees the node's `/sys/fs/cgroup`.
    #[arg(long, env = "FN_KUBERNETES_CGROUP_PATH", value_name = "PATH")]
    #[arg(default_value = "/node/cgroup")]
    pub kubernetes_cgroup_path: PathBuf,
}

impl Settings {
    /// The settings that ask for something which a pod cannot be given.
    pub fn beyond_kubernetes(&self) -> Vec<&'static str> {
        let Self {
            containers: it,
            images,
            sockets,
            ..
        } = self;
        let usual = SandboxPolicy::DEFAULT;
        let asked = [
            ("FN_ALLOW_DOCKER_SANDBOX", it.allow_docker_sandbox),
            (
                "FN_DISABLE_UNPRIVILEGED_CONTAINERS",
                it.disable_unprivileged_containers,
            ),
            ("FN_DISABLE_READONLY_ROOTFS", it.disable_readonly_rootfs),
            ("FN_MAX_FS_SIZE_MB", it.max_fs_size_mb != usual.max_root_mib),
            ("FN_TMP_NOEXEC", it.tmp_noexec),
            (
                "FN_MAX_TMPFS_INODES",
                it.max_tmpfs_inodes != usual.max_tmpfs_inodes,
            ),
            (
                "FN_MAX_OPEN_FILES",
                it.max_open_files != usual.max_open_files,
            ),
            (
                "FN_MAX_LOCKED_MEMORY",
                it.max_locked_memory != usual.max_locked_bytes,
            ),
            (
                "FN_MAX_PENDING_SIGNALS",
                it.max_pending_signals != usual.max_pending_signals,
            ),
            (
                "FN_MAX_MESSAGE_QUEUE",
                it.max_message_queue != usual.max_message_queue_bytes,
            ),
            ("FN_DOCKER_NETWORKS", it.docker_networks.is_some()),
            ("FN_CONTAINER_LABEL_TAG", it.container_label_tag.is_some()),
            ("FN_DOCKER_LOAD_FILE", images.docker_load_file.is_some()),
            ("FN_IMAGE_CLEAN_MAX_SIZE", images.image_clean_max_size > 0),
            ("FN_IOFS_DOCKER_PATH", sockets.iofs_docker_path.is_some()),
            ("FN_IOFS_TMPFS", sockets.iofs_tmpfs),
        ];
        let asked = asked.into_iter().filter(|(_, is_asked)| *is_asked);
        asked.map(|(name, _)| name).collect()
    }
}
