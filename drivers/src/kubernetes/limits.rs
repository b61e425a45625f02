//! Changes a running pod's limits.
//!
//! kubelet lowers a memory limit only once it has measured the pod, which takes up to a minute. So a
//! pod only ever grows, and within its size the container's own cgroup is set to what is wanted.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use http::Method;
use tokio::{sync::Mutex, task::spawn_blocking, time::sleep};

use super::{
    Node,
    api::{items, text},
    manifest::{self, as_enforced},
};
use crate::{Allowance, DriverError, Result, cgroup::Cgroup};

const GROWTH_LIMIT: Duration = Duration::from_secs(15);
const CGROUP_INTERVAL: Duration = Duration::from_millis(5);
const API_INTERVAL: Duration = Duration::from_secs(1);

/// What kubelet has given a pod.
pub(super) struct Size(Mutex<Allowance>);

impl Size {
    pub fn new(first: Allowance) -> Self {
        Self(Mutex::new(first))
    }

    pub async fn set(
        &self,
        node: &Node,
        name: &str,
        cgroup: &Arc<Cgroup>,
        wanted: Allowance,
    ) -> Result<()> {
        let mut size = self.0.lock().await;
        let needed = Allowance {
            memory_bytes: size.memory_bytes.max(wanted.memory_bytes),
            millicpus: match as_enforced(wanted).millicpus > as_enforced(*size).millicpus {
                true => wanted.millicpus,
                false => size.millicpus,
            },
            ..*size
        };
        if needed != *size {
            grow(node, name, cgroup, needed).await?;
            *size = needed;
        }
        let cgroup = cgroup.clone();
        let written = spawn_blocking(move || cgroup.resize(as_enforced(wanted))).await;
        let written = written.map_err(Into::into).flatten();
        written.map_err(|error| match error.kind() {
            ErrorKind::ResourceBusy => DriverError::Invalid(format!(
                "the container already uses more than {} bytes",
                wanted.memory_bytes
            )),
            _ => DriverError::Failed(format!("cannot write the pod's cgroup: {error}")),
        })
    }
}

/// The cgroup shows the change up to a second before the pod's status does.
async fn grow(node: &Node, name: &str, cgroup: &Cgroup, size: Allowance) -> Result<()> {
    let (path, patch) = (node.api.pod(name) + "/resize", manifest::resize(size));
    let asked = (node.api).call("resize the pod", Method::PATCH, &path, Some(&patch));
    asked.await?;
    let applied = async {
        while !cgroup.has(as_enforced(size)) {
            sleep(CGROUP_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        () = applied => Ok(()),
        error = await_refusal(node, name) => Err(error),
        () = sleep(GROWTH_LIMIT) => Err(DriverError::TimedOut(format!(
            "the node did not resize the pod within {GROWTH_LIMIT:?}"
        ))),
    }
}

/// Resolves if kubelet says that it has no room for the size that was asked for last.
async fn await_refusal(node: &Node, name: &str) -> DriverError {
    loop {
        sleep(API_INTERVAL).await;
        let Ok(Some(pod)) = node.api.read_pod(name).await else {
            continue;
        };
        let refusal = items(&pod["status"]["conditions"]).find(|it| {
            it["type"] == "PodResizePending"
                && it["observedGeneration"] == pod["metadata"]["generation"]
        });
        if let Some(refusal) = refusal {
            let cause = text(&refusal["message"]);
            return DriverError::Failed(format!("the node would not resize the pod: {cause}"));
        }
    }
}
