//! Following what happens in an engine.

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::Result;

#[async_trait]
pub trait Watch: Send + Sync + 'static {
    /// Whether every node sees the same events, so that only one of them should watch.
    fn is_shared(&self) -> bool;

    /// Events after `position`, or from now on. The stream ends with an error if the connection
    /// is lost. `DriverError::Invalid` means that the subject can never be watched.
    async fn watch(
        &self,
        subject: &WatchSubject,
        position: Option<&str>,
    ) -> Result<BoxStream<'static, Result<Watched>>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchSubject {
    /// Such as `container` for Docker, and `pods` or `deployments.apps` for Kubernetes.
    pub kind: String,
    /// Terms of the form `name=value`, which the engine interprets. Kubernetes has `namespace=`,
    /// `label=`, `field=` and `event=`.
    pub filter: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub position: String,
    /// `None` only moves the position.
    pub event: Option<EngineEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineEvent {
    pub action: String,
    pub name: String,
    /// JSON.
    pub body: Vec<u8>,
}
