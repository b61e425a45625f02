//! What a container is made from, and how it ended.

use std::time::Duration;

use crate::{SandboxPolicy, VolumeMount};

pub(crate) const INSTALLATION_LABEL: &str = "fnserver.installation";
pub(crate) const RUN_LABEL: &str = "fnserver.run";

#[derive(Clone, Debug)]
pub struct ContainerSpec {
    pub name: String,
    pub image_id: String,
    /// Replaces both the image's entrypoint and its command.
    pub argv: Vec<String>,
    /// Replaces the image's working directory.
    pub workdir: Option<String>,
    /// `NAME=value` entries on top of the image's. Anyone who can inspect the container sees them.
    pub env: Vec<String>,
    /// Added to the labels that name the installation and the run.
    pub labels: Vec<(String, String)>,
    pub memory_bytes: u64,
    /// Zero means no limit.
    pub millicpus: u64,
    /// The size of `/tmp`. Zero leaves it bounded by the memory limit alone.
    pub tmpfs_bytes: u64,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<VolumeMount>,
    pub network: Network,
    pub sandbox: SandboxPolicy,
    /// Whose code it runs, if that is known. What one tenant has used may be reused for the same.
    pub tenant: Option<String>,
    /// A call waits for this start, so it is worth whatever the driver keeps ready.
    pub call_waits: bool,
}

/// The limits that can be changed while a container runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub memory_bytes: u64,
    /// Zero means no limit.
    pub millicpus: u64,
    /// Processes and threads. Zero leaves the limit as it is.
    pub max_pids: u64,
}

#[derive(Clone, Debug)]
pub struct Mount {
    /// The directory or file as the engine sees it.
    pub source: String,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// The one that the driver is configured to give functions.
    Default,
    /// The same, but refused unless the container has its ports to itself.
    OwnPorts,
    None,
}

/// Totals since the container started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub peak_memory_bytes: Option<u64>,
    pub cpu_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// Absent when the container vanished, or lost its network, before any code was read.
    pub code: Option<i64>,
    /// The engine's own verdict: exit code 137 alone proves nothing.
    pub out_of_memory: bool,
}
