//! Questions to the node's container runtime, through the socket that kubelet uses.

mod grpc;
mod messages;

use std::{collections::HashMap, path::PathBuf, time::Duration};

use prost::Message;
use serde_json::Value;
use tokio::time::timeout;

pub(super) use self::messages::{AuthConfig, ContainerStatus, EXITED, Image, RUNNING};
use self::{
    grpc::{Channel, Failure},
    messages::*,
};
use crate::{DriverError, Result};

const LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Cri(Channel);

impl Cri {
    pub fn new(socket: PathBuf) -> Self {
        Self(Channel::new(socket))
    }

    pub async fn ping(&self) -> Result<()> {
        self.call::<()>("RuntimeService/Version", ())
            .await
            .map(drop)
    }

    /// The image, and its OCI configuration.
    pub async fn image(&self, reference: &str) -> Result<Option<(Image, Value)>> {
        let request = ImageStatusRequest {
            image: image_spec(reference),
            verbose: true,
        };
        let reply = self.call("ImageService/ImageStatus", request).await?;
        let ImageStatusResponse { image, info } = reply.unwrap_or_default();
        Ok(image.map(|image| (image, detail(&info, "/imageSpec"))))
    }

    /// Has no deadline. The inner error is the runtime's reason for a pull that failed.
    pub async fn pull(
        &self,
        reference: &str,
        auth: Option<AuthConfig>,
    ) -> Result<std::result::Result<(), String>> {
        let image = image_spec(reference);
        let request = PullImageRequest { image, auth };
        match (self.0.call("runtime.v1.ImageService/PullImage", request)).await {
            Ok(()) => Ok(Ok(())),
            Err(Failure::Refused { message, .. }) => Ok(Err(message)),
            Err(Failure::Unreachable(cause)) => Err(self.unreachable(&cause)),
        }
    }

    /// Those of one pod, or of a whole namespace.
    pub async fn containers(&self, namespace: &str, pod: Option<&str>) -> Result<Vec<Container>> {
        let labels = [("namespace", Some(namespace)), ("name", pod)].into_iter();
        let labels = labels
            .filter_map(|(key, value)| Some((format!("io.kubernetes.pod.{key}"), value?.into())));
        let filter = Some(ContainerFilter {
            label_selector: labels.collect(),
        });
        let request = ListContainersRequest { filter };
        let reply = self.call("RuntimeService/ListContainers", request).await?;
        let ListContainersResponse { containers } = reply.unwrap_or_default();
        Ok(containers)
    }

    pub async fn status(&self, id: &str) -> Result<Option<ContainerStatus>> {
        Ok(self.describe(id, false).await?.status)
    }

    /// The `cgroupsPath` of the container's OCI spec.
    pub async fn cgroup_path(&self, id: &str) -> Result<Option<String>> {
        let info = self.describe(id, true).await?.info;
        let path = detail(&info, "/runtimeSpec/linux/cgroupsPath");
        Ok(path.as_str().map(String::from))
    }

    /// Returns when the container has ended.
    pub async fn kill(&self, id: &str) -> Result<()> {
        let container_id = id.to_owned();
        let request = StopContainerRequest { container_id };
        let stopped = self.call::<()>("RuntimeService/StopContainer", request);
        stopped.await.map(drop)
    }

    async fn describe(&self, id: &str, verbose: bool) -> Result<ContainerStatusResponse> {
        let request = ContainerStatusRequest {
            container_id: id.to_owned(),
            verbose,
        };
        let reply = self.call("RuntimeService/ContainerStatus", request).await?;
        Ok(reply.unwrap_or_default())
    }

    /// `None` means that the runtime has no such thing.
    async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<Option<R>> {
        let method = format!("runtime.v1.{method}");
        match timeout(LIMIT, self.0.call(&method, request)).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(Failure::Refused {
                code: grpc::NOT_FOUND,
                ..
            })) => Ok(None),
            Ok(Err(Failure::Refused { message, .. })) => Err(DriverError::Failed(format!(
                "the node's container runtime refused {method}: {message}"
            ))),
            Ok(Err(Failure::Unreachable(cause))) => Err(self.unreachable(&cause)),
            Err(_) => Err(DriverError::TimedOut(format!(
                "the node's container runtime did not answer {method} within {LIMIT:?}"
            ))),
        }
    }

    fn unreachable(&self, cause: &str) -> DriverError {
        DriverError::Unreachable(format!(
            "the node's container runtime cannot be reached at {} (FN_KUBERNETES_CRI_SOCKET): {cause}",
            self.0.socket.display()
        ))
    }
}

fn image_spec(reference: &str) -> Option<ImageSpec> {
    let image = reference.to_owned();
    Some(ImageSpec { image })
}

/// The interface leaves the form of a verbose reply open. This is containerd's.
fn detail(info: &HashMap<String, String>, pointer: &str) -> Value {
    let find = || {
        let mut whole: Value = serde_json::from_str(info.get("info")?).ok()?;
        whole.pointer_mut(pointer).map(Value::take)
    };
    find().unwrap_or_default()
}
