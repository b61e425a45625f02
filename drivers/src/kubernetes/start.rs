//! Creates a pod, and waits until its container has started.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    Node,
    api::{ApiError, text},
    cri::{EXITED, RUNNING},
    manifest,
};
use crate::{ContainerSpec, DriverError, Result, cgroup::Cgroup, docker::is_about_the_spec};

const START_LIMIT: Duration = Duration::from_secs(90);
/// A call may be waiting, and the runtime answers from its memory.
const RUNTIME_INTERVAL: Duration = Duration::from_millis(25);
/// The API is asked only whether kubelet has given up, which is rare.
const API_INTERVAL: Duration = Duration::from_secs(1);
/// A cgroup is gone a moment before the runtime says that its container has ended.
const CGROUP_ATTEMPTS: u32 = 200;

/// What came of asking for a pod.
#[derive(Clone)]
pub(super) enum Creation {
    Done,
    Refused(DriverError),
    /// The pod may exist, or may yet come to.
    Unanswered(DriverError),
}

pub(super) struct Started {
    /// The runtime's id of the container.
    pub id: String,
    /// Absent if the container had already ended.
    pub cgroup: Option<Arc<Cgroup>>,
}

pub(super) async fn create(node: Arc<Node>, spec: ContainerSpec) -> Creation {
    let prepare = async {
        if !manifest::is_name(&spec.name) {
            let cause = format!("{:?} is not a valid name for a pod", spec.name);
            return Err(DriverError::Invalid(cause));
        }
        let image = node.cri.image(&spec.image_id).await?;
        let (image, _) = image.ok_or_else(|| DriverError::NoSuchImage(spec.image_id.clone()))?;
        manifest::pod(&node, &spec, &image.id)
    };
    let pod = match prepare.await {
        Ok(pod) => pod,
        Err(error) => return Creation::Refused(error),
    };
    let pods = node.api.pods();
    let created = node
        .api
        .call("create the pod", Method::POST, &pods, Some(&pod));
    match created.await {
        Ok(_) => Creation::Done,
        Err(error @ ApiError::Refused { status, .. }) if status.is_client_error() => {
            Creation::Refused(error.into())
        }
        Err(error) => Creation::Unanswered(error.into()),
    }
}

pub(super) async fn await_start(node: &Node, name: &str, max_pids: u64) -> Result<Started> {
    let outcome = timeout(START_LIMIT, async {
        tokio::select! {
            biased;
            started = await_container(node, name, max_pids) => started,
            error = await_failure(node, name) => Err(error),
        }
    });
    outcome.await.unwrap_or_else(|_| {
        Err(DriverError::TimedOut(format!(
            "the pod {name} did not start within {START_LIMIT:?}; `kubectl events --namespace {}` \
             may say why",
            node.api.namespace()
        )))
    })
}

/// The cgroup of a container that runs.
pub(super) async fn cgroup_of(node: &Node, id: &str) -> Result<Option<Cgroup>> {
    let path = node.cri.cgroup_path(id).await?;
    Ok(path.and_then(|path| Cgroup::of_pod(&node.config.cgroup_root, &path)))
}

async fn await_container(node: &Node, name: &str, max_pids: u64) -> Result<Started> {
    let mut attempts = 0;
    loop {
        sleep(RUNTIME_INTERVAL).await;
        let listed = node.cri.containers(node.api.namespace(), Some(name)).await;
        match listed?.pop().map(|it| (it.state, it.id)) {
            Some((RUNNING, id)) => {
                // Kubernetes can limit processes only for all of a node's pods alike.
                let cgroup = cgroup_of(node, &id).await?;
                if let Some(cgroup) = cgroup.filter(|it| it.limit_pids(max_pids).is_ok()) {
                    let cgroup = Some(Arc::new(cgroup));
                    return Ok(Started { id, cgroup });
                }
                attempts += 1;
                if attempts == CGROUP_ATTEMPTS {
                    return Err(DriverError::Failed(format!(
                        "cannot find or write the pod's cgroup under {} (FN_KUBERNETES_CGROUP_PATH)",
                        node.config.cgroup_root.display()
                    )));
                }
            }
            Some((EXITED, id)) => {
                return match node.cri.status(&id).await? {
                    Some(status) if status.reason == "StartError" => Err(cause(&status.message)),
                    _ => Ok(Started { id, cgroup: None }),
                };
            }
            _ => {}
        }
    }
}

async fn await_failure(node: &Node, name: &str) -> DriverError {
    loop {
        sleep(API_INTERVAL).await;
        // kubelet may well start the pod while the API is away.
        match node.api.read_pod(name).await {
            Ok(None) => return DriverError::Failed("the pod was deleted as it started".into()),
            Ok(Some(pod)) if let Some(error) = failure(&pod) => return error,
            _ => {}
        }
    }
}

fn failure(pod: &Value) -> Option<DriverError> {
    let status = &pod["status"];
    if let Some(reason) = status["reason"].as_str() {
        let message = text(&status["message"]);
        let cause = format!("the node would not run the pod ({reason}): {message}");
        return Some(DriverError::Failed(cause));
    }
    let waiting = &status["containerStatuses"][0]["state"]["waiting"];
    match text(&waiting["reason"]) {
        "ErrImageNeverPull" => {
            let image = text(&pod["spec"]["containers"][0]["image"]);
            Some(DriverError::NoSuchImage(image.to_owned()))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "InvalidImageName" => {
            Some(cause(text(&waiting["message"])))
        }
        _ => None,
    }
}

fn cause(message: &str) -> DriverError {
    match is_about_the_spec(message) {
        true => DriverError::Invalid(message.to_owned()),
        false => DriverError::Failed(message.to_owned()),
    }
}
