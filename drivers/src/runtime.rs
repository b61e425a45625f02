//! The part of a driver that runs containers.

use std::{io, sync::Arc};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{Allowance, ContainerSpec, Exit, Image, Result, Usage};

#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    /// Begins to create and start a container. The handle comes at once, so that whatever comes of
    /// the launch can be removed, even a container whose creation is never answered.
    fn launch(&self, spec: ContainerSpec) -> Arc<dyn Container>;

    /// Removes the containers that earlier runs of this installation left, and counts them.
    async fn sweep(&self) -> Result<usize>;

    /// Whether the engine answers. It is cheap, and has a deadline.
    async fn ping(&self) -> Result<()>;

    /// What this driver cannot do on this engine. To ask for it anyway gives `Unsupported`.
    fn unsupported(&self) -> &[Feature];

    /// Keeps the containers that the driver wants for itself until `stop`, and then removes them.
    async fn maintain(&self, _idle: &IdleSpec, _stop: CancellationToken) {}
}

/// Given the empty image, describes a new container that does nothing, and ends if the server does.
pub type IdleSpec = dyn Fn(&Image) -> io::Result<ContainerSpec> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Freeze,
    Resize,
    /// Every container on the default network has its ports to itself.
    OwnPorts,
    /// A container may run as [`crate::User::OfImage`], and have a writable root.
    ImageUser,
    /// [`crate::ImageBuilder`] builds and loads images.
    Builds,
}

/// One container, from its launch to its removal. Dropping the handle does not remove it.
///
/// Every operation may be dropped and repeated. Those that can fail have their own deadlines.
#[async_trait]
pub trait Container: Send + Sync + 'static {
    /// Waits for the outcome of the launch. After a failure only [`Self::remove`] is of use.
    async fn started(&self) -> Result<()>;

    /// Waits until the container has stopped or is lost, through any outage of the engine.
    async fn wait(&self) -> Exit;

    /// Makes no request to the engine, so every call can afford it.
    fn usage(&self) -> Usage;

    /// Whether [`Self::set_frozen`] needs no request to the engine.
    fn freezes_locally(&self) -> bool;

    async fn set_frozen(&self, frozen: bool) -> Result<()>;

    /// Takes back what memory the engine lets it take from a frozen container, if that uses more than
    /// `if_over` bytes. Returns the bytes that are still in use, if those are known. The container
    /// must stay frozen meanwhile.
    async fn reclaim(&self, if_over: u64) -> Option<u64>;

    async fn resize(&self, allowance: Allowance) -> Result<()>;

    /// Changes the limits with no request to the engine, and says whether it could. The engine may
    /// put back the ones that it knows, so a [`Self::resize`] must follow. It removes no limit.
    async fn resize_locally(&self, _allowance: Allowance) -> bool {
        false
    }

    /// Whether the kernel has just killed a process of this running container for want of memory.
    async fn ran_out_of_memory(&self) -> bool;

    /// Kills and removes the container, frozen or not. It returns only when the container can hold
    /// no memory, however long the engine is away.
    async fn remove(&self);
}
