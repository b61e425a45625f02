//! The traits that a container engine is used through, and the drivers for Docker and Kubernetes.

mod builder;
mod cgroup;
mod docker;
mod error;
#[cfg(feature = "fake")]
pub mod fake;
mod images;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod policy;
mod pulls;
mod runtime;
mod spec;
mod volumes;
mod watch;

pub use builder::{ByteStream, ImageBuilder};
pub use docker::{ConnectError, Docker, DockerConfig, Engine, NamespaceReuse, PreforkConfig};
pub use error::{DriverError, PullFailure, Result};
pub use images::{Image, Images, untagged};
#[cfg(feature = "kubernetes")]
pub use kubernetes::{Kubernetes, KubernetesConfig};
pub use policy::{SandboxPolicy, User};
pub use runtime::{Container, Feature, IdleSpec, Runtime};
pub use spec::*;
pub use volumes::{VolumeId, VolumeMount, Volumes};
pub use watch::{EngineEvent, Watch, WatchSubject, Watched};

/// All that the agent needs from a container engine.
pub trait Driver: Images + Volumes + Runtime {}

impl<T: Images + Volumes + Runtime> Driver for T {}
