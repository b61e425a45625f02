//! The handle of one pod.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::{
    sync::OnceCell,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Node,
    api::items,
    limits::Size,
    manifest, removal,
    start::{self, Creation, Started},
};
use crate::{
    Allowance, Container, ContainerSpec, DriverError, Exit, Result, Usage, cgroup::Cgroup,
};

const KILLED: i32 = 137;
/// How long after an exit the runtime may yet learn that memory ran out.
const OUT_OF_MEMORY_LAG: Duration = Duration::from_millis(200);
/// How long the news of an exit waits for the API to say whose doing it was.
const BLAME_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Pod {
    node: Arc<Node>,
    name: String,
    max_pids: u64,
    /// `None` if it cannot be resized.
    size: Option<Size>,
    creation: Shared<BoxFuture<'static, Creation>>,
    start: OnceCell<Result<Started>>,
    memory_kills_told: AtomicU64,
}

impl Pod {
    pub fn launch(node: Arc<Node>, spec: ContainerSpec, can_resize: bool) -> Self {
        let (name, max_pids) = (spec.name.clone(), spec.sandbox.max_pids);
        let size = can_resize.then(|| Size::new(manifest::size(&spec)));
        // A task hears the API out, so that a removal can wait for the creation and not overtake it.
        let task = tokio::spawn(start::create(node.clone(), spec));
        let creation = task.map(|joined| {
            joined.unwrap_or_else(|it| Creation::Unanswered(DriverError::Failed(it.to_string())))
        });
        Self {
            node,
            name,
            max_pids,
            size,
            creation: creation.boxed().shared(),
            start: OnceCell::new(),
            memory_kills_told: AtomicU64::new(0),
        }
    }

    async fn start(&self) -> &Result<Started> {
        let outcome = async {
            match self.creation.clone().await {
                Creation::Done => start::await_start(&self.node, &self.name, self.max_pids).await,
                Creation::Refused(error) | Creation::Unanswered(error) => Err(error),
            }
        };
        self.start.get_or_init(|| outcome).await
    }

    fn cgroup(&self) -> Result<&Arc<Cgroup>> {
        let cgroup = (self.start.get()).and_then(|start| start.as_ref().ok()?.cgroup.as_ref());
        cgroup.ok_or_else(|| DriverError::Failed("the pod is not running".into()))
    }

    /// Whether the pod has been deleted or evicted, so that its exit code says nothing of its function.
    async fn was_taken(&self) -> bool {
        match timeout(BLAME_LIMIT, self.node.api.read_pod(&self.name)).await {
            Ok(Ok(Some(pod))) => {
                let is_disrupted = items(&pod["status"]["conditions"])
                    .any(|it| it["type"] == "DisruptionTarget" && it["status"] == "True");
                is_disrupted || !pod["metadata"]["deletionTimestamp"].is_null()
            }
            Ok(Ok(None)) => true,
            _ => false,
        }
    }
}

#[async_trait]
impl Container for Pod {
    async fn started(&self) -> Result<()> {
        self.start().await.as_ref().map(drop).map_err(Clone::clone)
    }

    async fn wait(&self) -> Exit {
        let Ok(Started { id, .. }) = self.start().await else {
            return Exit::default();
        };
        let Some(mut status) = self.node.running.end_of(id).await else {
            return Exit::default();
        };
        if status.exit_code == KILLED && status.reason != "OOMKilled" {
            sleep(OUT_OF_MEMORY_LAG).await;
            status = (self.node.cri.status(id).await.ok().flatten()).unwrap_or(status);
        }
        // The reason stays once any of the container's processes has been killed.
        let out_of_memory = status.exit_code == KILLED && status.reason == "OOMKilled";
        let is_own_end = out_of_memory || !self.was_taken().await;
        Exit {
            code: is_own_end.then_some(status.exit_code.into()),
            out_of_memory,
        }
    }

    fn usage(&self) -> Usage {
        self.cgroup().map(|it| it.usage()).unwrap_or_default()
    }

    fn freezes_locally(&self) -> bool {
        self.cgroup().is_ok_and(|cgroup| cgroup.can_freeze())
    }

    async fn set_frozen(&self, frozen: bool) -> Result<()> {
        self.cgroup()?.set_frozen(frozen).map_err(|error| {
            DriverError::Failed(format!("cannot write the cgroup's freezer: {error}"))
        })
    }

    async fn reclaim(&self, if_over: u64) -> Option<u64> {
        let cgroup = self.cgroup().ok()?.clone();
        spawn_blocking(move || cgroup.reclaim(if_over)).await.ok()?
    }

    async fn resize(&self, allowance: Allowance) -> Result<()> {
        let Some(size) = &self.size else {
            let cause = "before version 1.33, Kubernetes cannot resize a running pod";
            return Err(DriverError::Unsupported(cause.into()));
        };
        (size.set(&self.node, &self.name, self.cgroup()?, allowance)).await
    }

    /// Each kill explains the end of one process.
    async fn ran_out_of_memory(&self) -> bool {
        let kills = self.cgroup().ok().and_then(|it| it.memory_kills());
        let next = |told| (Some(told) < kills).then_some(told + 1);
        (self.memory_kills_told.fetch_update(SeqCst, SeqCst, next)).is_ok()
    }

    async fn remove(&self) {
        match self.creation.clone().await {
            Creation::Refused(_) => {}
            Creation::Done => removal::remove(&self.node, &self.name).await,
            Creation::Unanswered(_) => {
                removal::remove(&self.node, &self.name).await;
                tokio::spawn(removal::remove_straggler(
                    self.node.clone(),
                    self.name.clone(),
                ));
            }
        }
    }
}
