//! What the agent is told about the things that it runs.

use std::{
    any::Any,
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use drivers::Allowance;
use futures_util::future::BoxFuture;

use crate::{
    Environment, Parking, Protocol, PullPolicy, Resources, StartError,
    capacity::{CONTAINER_DESCRIPTORS, WORKER_DESCRIPTORS},
};

/// One immutable version of a function. A change is a new spec.
pub struct FunctionSpec {
    /// Names the function in container labels and snapshots.
    pub id: String,
    /// Names the function for people.
    pub name: String,
    /// Functions of different tenants never share a network namespace by default.
    pub tenant: String,
    pub code: Code,
    pub protocol: Protocol,
    /// Replaces the image's command, but not its entrypoint. Empty leaves it.
    pub command: Vec<String>,
    pub volumes: Vec<Volume>,
    /// Run as `docker run` would, in place of the node's sandbox.
    pub docker_sandbox: bool,
    /// Handed over at release, so the engine never sees them.
    pub env: BTreeMap<String, String>,
    /// Handed over at release as variables, and as files in `$FN_SECRETS_DIR`.
    pub secrets: BTreeMap<String, String>,
    pub limits: Limits,
    pub timeout: Duration,
    /// Takes the place of `timeout` once a call has become a WebSocket or an event stream.
    pub stream_timeout: Option<Duration>,
    pub init_timeout: Option<Duration>,
    /// From SIGTERM to the container's removal. With zero there is no SIGTERM.
    pub stop_timeout: Duration,
    pub scaling: Scaling,
    pub observer: Option<Arc<dyn Observer>>,
}

impl FunctionSpec {
    /// A function of the agent's own, with nothing kept ready.
    pub(crate) fn internal(
        name: &str,
        image: ImageSpec,
        limits: Limits,
        timeout: Duration,
    ) -> Self {
        Self {
            id: String::new(),
            name: name.to_owned(),
            tenant: name.to_owned(),
            code: Code::Image(image),
            protocol: Protocol::HttpStream,
            command: Vec::new(),
            volumes: Vec::new(),
            docker_sandbox: false,
            env: BTreeMap::new(),
            secrets: BTreeMap::new(),
            limits,
            timeout,
            stream_timeout: None,
            init_timeout: None,
            stop_timeout: Duration::ZERO,
            scaling: Scaling {
                standby: 0,
                min_containers: 0,
                max_containers: Some(1),
                workers: 1,
                concurrency: 1,
                idle_timeout: timeout,
                freeze: true,
                sleep: false,
            },
            observer: None,
        }
    }

    /// Two copies of a program rarely share files safely, so such a function has one container.
    pub(crate) fn writes_a_volume(&self) -> bool {
        self.volumes.iter().any(|volume| !volume.read_only)
    }
}

/// Files that outlast containers. All functions of a tenant mean the same volume by a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    pub path: String,
    pub read_only: bool,
}

/// How many containers a function has, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    /// Parked containers kept ready. A function in an environment uses that pool instead.
    pub standby: u32,
    pub min_containers: u32,
    pub max_containers: Option<u32>,
    /// The most processes in one container. The minimum above counts these.
    pub workers: u32,
    /// Calls at once in one worker.
    pub concurrency: u32,
    pub idle_timeout: Duration,
    /// Without this a container is never frozen, not even to sleep.
    pub freeze: bool,
    /// The last container outlasts the idle timeout, until its resources are needed.
    pub sleep: bool,
}

pub enum Code {
    /// The image's own entrypoint and command.
    Image(ImageSpec),
    /// A package that an environment's runtime loads.
    Package {
        environment: Environment,
        package: Arc<dyn Package>,
        handler: String,
    },
}

#[derive(Clone, Debug, Default)]
pub struct ImageSpec {
    pub reference: String,
    /// The id that the reference had at deploy time. It is used for as long as it is local.
    pub pinned_id: Option<String>,
    /// Overrides the node's policy.
    pub pull_policy: Option<PullPolicy>,
}

/// Has the images that other nodes have pinned.
pub trait ImageSupply: Send + Sync {
    /// Gives the engine the image with this id, or returns a name that pulls it, or does neither.
    fn fetch<'a>(
        &'a self,
        reference: &'a str,
        id: &'a str,
    ) -> BoxFuture<'a, drivers::Result<Option<String>>>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory_bytes: u64,
    /// Zero means no limit and no reservation.
    pub millicpus: u64,
    /// The size of `/tmp`, charged as memory. Zero leaves it within `memory_bytes`.
    pub tmpfs_bytes: u64,
}

impl Limits {
    /// What a container is charged. The memory is the cgroup's limit too, which counts `/tmp` as memory.
    pub(crate) fn cost(&self) -> Resources {
        Resources {
            memory_bytes: self.memory_bytes.saturating_add(self.tmpfs_bytes),
            millicpus: self.millicpus,
            descriptors: CONTAINER_DESCRIPTORS,
        }
    }

    /// What each further worker adds to that. They share one `/tmp`.
    pub(crate) fn worker_cost(&self) -> Resources {
        Resources {
            memory_bytes: self.memory_bytes,
            millicpus: self.millicpus,
            descriptors: WORKER_DESCRIPTORS,
        }
    }

    /// The limits of a container with this many workers.
    pub(crate) fn allowance(&self, workers: u64) -> Allowance {
        Allowance {
            memory_bytes: (self.memory_bytes.saturating_mul(workers))
                .saturating_add(self.tmpfs_bytes),
            millicpus: self.millicpus.saturating_mul(workers),
            max_pids: 0,
        }
    }
}

/// Code for an environment to load.
pub trait Package: Send + Sync {
    /// The directory that holds the code, or why there is none. It is asked for at every start,
    /// unless its files have been linked ahead.
    /// The error is [`StartError::Package`] or [`StartError::PackageUnavailable`], by who is to blame.
    fn directory(&self) -> BoxFuture<'_, Result<PathBuf, StartError>>;

    /// A package whose files show wherever this one has none.
    fn dependencies(&self) -> Option<Arc<dyn Package>> {
        None
    }

    /// `None` until it is built.
    fn tree_id(&self) -> Option<TreeId> {
        None
    }
}

/// Equal for all the packages whose directories have the same files.
#[derive(Clone)]
pub struct TreeId {
    /// It is dropped once nothing needs these files.
    pub owner: Weak<dyn Any + Send + Sync>,
    /// Tells apart the directories of one owner.
    pub part: String,
}

impl PartialEq for TreeId {
    fn eq(&self, other: &Self) -> bool {
        self.owner.ptr_eq(&other.owner) && self.part == other.part
    }
}

/// A language runtime and its pool of generic containers.
pub struct EnvironmentSpec {
    pub name: String,
    pub image: ImageSpec,
    pub parking: Parking,
    pub limits: Limits,
    /// Containers kept ready when there is little demand.
    pub pool_size: u32,
    /// How long a claimed container may finish calls once its function is retired.
    pub termination_grace: Option<Duration>,
    /// It hears only of the image.
    pub observer: Option<Arc<dyn Observer>>,
}

/// Hears what happens to one function. Its methods must not block.
pub trait Observer: Send + Sync {
    /// Output as it is read, with the call that was running, if any.
    fn output(&self, _call_id: Option<&str>, _bytes: &[u8]) {}

    /// The part of that output which was written while no call but a stream was running.
    fn output_outside_calls(&self, _bytes: &[u8]) {}

    /// An image that had no pinned id has been given one.
    fn image_resolved(&self, id: &str);
}
