//! Makes sure that pods go: this run's, and those that earlier runs left.

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};
use http::Method;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Node,
    api::{found, text},
    cri::{EXITED, RUNNING},
    start,
};
use crate::{
    DriverError, Result,
    spec::{INSTALLATION_LABEL, RUN_LABEL},
};

/// The longest pause is short, since memory stays reserved until the pod is seen to be gone.
const UNTIL_GONE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(15);
const WARNING_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// The API gives up on a request after a minute.
const STRAGGLER_AFTER: Duration = Duration::from_secs(65);
const SWEEP_LIMIT: Duration = Duration::from_secs(10 * 60);
const CONCURRENT_SWEEPS: usize = 32;

/// Returns when the runtime has no live container of the pod, and the API has no pod. Neither is
/// enough alone: a forced deletion drops the object first, and kubelet frees `/tmp` last.
pub(super) async fn remove(node: &Node, name: &str) {
    let mut next_warning = Instant::now() + FIRST_WARNING_AFTER;
    let removal = (|| attempt(node, name)).retry(UNTIL_GONE);
    let removal = removal.notify(|error, _| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            tracing::warn!(name, %error, "cannot remove the pod yet; still trying");
        }
    });
    // It ends only in success.
    let _ = removal.await;
}

/// For a pod whose creation was never answered. One that appears late finds its init deleted and
/// never runs, so the caller need not wait for this.
pub(super) async fn remove_straggler(node: Arc<Node>, name: String) {
    sleep(STRAGGLER_AFTER).await;
    remove(&node, &name).await;
}

pub(super) async fn sweep(node: &Node) -> Result<usize> {
    let (installation, run) = (&node.config.installation, &node.config.run);
    let labels = format!("{INSTALLATION_LABEL}={installation},{RUN_LABEL}!={run}");
    // A data directory that was copied to another node gives that one the same installation.
    let left = node.api.pick_pods(&labels, |pod| {
        let is_here = pod["spec"]["nodeName"] == node.own_pod.node;
        is_here.then(|| text(&pod["metadata"]["name"]).to_owned())
    });
    let removals = stream::iter(left.await?)
        .map(|name| async move { remove(node, &name).await })
        .buffer_unordered(CONCURRENT_SWEEPS);
    timeout(SWEEP_LIMIT, removals.count()).await.map_err(|_| {
        DriverError::TimedOut(format!(
            "Kubernetes did not remove an earlier run's pods within {SWEEP_LIMIT:?}"
        ))
    })
}

async fn attempt(node: &Node, name: &str) -> Result<()> {
    let path = node.api.pod(name);
    let deletion = node.api.call("delete the pod", Method::DELETE, &path, None);
    // Side by side, so that an API that is away keeps no function running.
    let (deleted, had_processes) = tokio::join!(deletion, kill(node, name));
    match (found(deleted)?, had_processes?) {
        // Asked again, since kubelet may have started one between the two answers.
        (None, false) if !kill(node, name).await? => Ok(()),
        _ => Err(DriverError::Failed("kubelet has yet to finish it".into())),
    }
}

/// kubelet would allow two seconds after SIGTERM, and the agent has given the function its time.
/// Says whether there was anything to kill.
async fn kill(node: &Node, name: &str) -> Result<bool> {
    let mut containers = (node.cri.containers(node.api.namespace(), Some(name))).await?;
    containers.retain(|container| container.state != EXITED);
    for container in containers.iter().filter(|it| it.state == RUNNING) {
        // Under cgroup v1 a frozen process does not die.
        if let Some(cgroup) = start::cgroup_of(node, &container.id).await?
            && let Err(error) = cgroup.set_frozen(false)
        {
            tracing::debug!(name, %error, "cannot thaw the pod before removing it");
        }
        node.cri.kill(&container.id).await?;
    }
    Ok(!containers.is_empty())
}
