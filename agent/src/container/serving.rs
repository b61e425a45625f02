//! A function's time in one process, from its release to its stop. It is the same for a container's
//! own program and for a worker.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use drivers::{Container, Image};
use iofs::ContainerDir;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    DirectoryTrouble, Freezer, Hot, Ports, Process, control,
    gateway::{GATEWAY_URL, Gateway},
};
use crate::{
    Blame, Code, FunctionSpec, StartError,
    node::{FailedStart, Node},
    protocol::Startup,
    scheduler::ContainerKey,
    within,
};

/// Reclaiming so little would cost a wake more than it saves the node, so it is left until the
/// container has slept for a while.
const LITTLE_MEMORY: u64 = 8 << 20;
const LITTLE_RECLAIMED_AFTER: Duration = Duration::from_secs(5);

/// What the node tells the task of a container or of a worker.
#[derive(Clone, Default)]
pub struct Orders {
    pub freeze: Arc<Notify>,
    pub sleep: Arc<Notify>,
    /// The container is to go.
    pub removal: CancellationToken,
    /// The process is to go, with its container or alone.
    pub ending: CancellationToken,
}

impl Orders {
    pub fn under(removal: CancellationToken) -> Self {
        Self {
            ending: removal.child_token(),
            removal,
            ..Self::default()
        }
    }
}

/// Why the life of a container or of a worker is over.
pub enum End {
    Failed(StartError),
    /// Its removal was ordered, or it died or broke through no fault of a function's. A call that
    /// waited for it gets another.
    Lost,
}

impl From<StartError> for End {
    fn from(error: StartError) -> Self {
        Self::Failed(error)
    }
}

impl End {
    /// What the calls that waited are told, if anything. `log` takes the start's output.
    pub fn explained(
        self,
        trouble: Option<DirectoryTrouble>,
        serving: Option<&Serving>,
        log: impl FnOnce() -> Vec<u8>,
    ) -> Option<FailedStart> {
        let mut error = match (self, trouble) {
            (Self::Lost, _) | (_, Some(DirectoryTrouble::Deleted)) => return None,
            (Self::Failed(error), Some(trouble)) if error.blame() == Blame::Function => {
                trouble.into()
            }
            (Self::Failed(error), _) => error,
        };
        let mut log = log();
        error.reconcile_with(&mut log);
        if serving.is_some_and(|it| it.is_confined_image) {
            error = error.with_advice_on_sandbox(&log);
        }
        Some(FailedStart { error, log })
    }
}

/// A container that has been given to a function.
pub struct Serving {
    pub node: Arc<Node>,
    pub name: String,
    pub function: Arc<FunctionSpec>,
    pub image: Arc<Image>,
    pub container: Arc<dyn Container>,
    pub directory: ContainerDir,
    pub freezer: Arc<Freezer>,
    pub is_confined_image: bool,
    pub cpu_nanos_reported: Arc<AtomicU64>,
    pub gateway: Option<Gateway>,
    /// If its protocol uses them.
    pub ports: Option<Arc<Ports>>,
}

impl Serving {
    pub fn init_timeout(&self) -> Duration {
        (self.function.init_timeout).unwrap_or(self.node.host.config.init_timeout)
    }

    /// What the function's process finds in its environment, on top of its image's.
    pub fn variables<'a>(&'a self, startup: &'a dyn Startup) -> BTreeMap<&'a str, &'a str> {
        let function = &*self.function;
        let secrets = (function.secrets.iter()).filter(|(name, _)| !name.starts_with("FN_"));
        let given = (function.env.iter().chain(secrets)).map(|(name, value)| (&**name, &**value));
        let defaults = startup.defaults().into_iter();
        let defaults = defaults.filter(|(name, _)| !self.image.sets(name));
        let mut variables: BTreeMap<&str, &str> = defaults.chain(given).collect();
        variables.extend(startup.variables());
        variables.extend(self.gateway.iter().map(|it| (GATEWAY_URL, &*it.url)));
        if !function.secrets.is_empty() {
            variables.insert("FN_SECRETS_DIR", control::SECRETS);
        }
        if let Code::Package { handler, .. } = &function.code {
            variables.extend([
                ("FN_PACKAGE_DIR", control::PACKAGE),
                ("FN_HANDLER", handler),
            ]);
        }
        variables
    }

    /// Waits until the process, which is being released, is ready for calls.
    pub async fn await_ready(
        &self,
        process: &mut Process,
        startup: &dyn Startup,
        orders: &Orders,
    ) -> Result<Arc<Hot>, StartError> {
        let exit = process.exit.clone();
        let listening = async {
            tokio::select! {
                biased;
                ready = startup.ready(exit) => ready,
                error = process.failure() => Err(error),
            }
        };
        let ready = within(self.init_timeout(), listening).await;
        let ready = ready.unwrap_or(Err(StartError::Timeout(self.init_timeout())));
        Ok(Arc::new(Hot {
            endpoint: ready.map_err(|error| startup.explain(error))?,
            output: process.output.clone(),
            freezer: self.freezer.clone(),
            calling: self.gateway.as_ref().map(|it| it.container.clone()),
            worker: process.worker,
            ending_streams: self.node.draining.child_token(),
            container: self.container.clone(),
            directory: self.directory.clone(),
            directory_checked: Instant::now().into(),
            cpu_nanos_reported: self.cpu_nanos_reported.clone(),
            exit: process.exit.clone(),
            about: process.about.clone(),
            ending: orders.ending.clone(),
        }))
    }

    /// Lets calls use the process until it fails.
    pub async fn serve(
        &self,
        key: ContainerKey,
        process: &mut Process,
        hot: &Arc<Hot>,
        orders: &Orders,
    ) -> End {
        self.node.ready(key, hot.clone());
        tokio::select! {
            error = process.failure() => End::Failed(error),
            error = self.freeze_when_told(key, hot, orders) => {
                tracing::warn!(%error, "removing a container that cannot be frozen");
                End::Lost
            }
        }
    }

    async fn freeze_when_told(
        &self,
        key: ContainerKey,
        hot: &Hot,
        orders: &Orders,
    ) -> std::io::Error {
        let mut left = None;
        loop {
            let is_little = left.is_some_and(|bytes| bytes <= LITTLE_MEMORY);
            let outcome = tokio::select! {
                () = orders.freeze.notified() => hot.freezer.settle().await.map(|()| None),
                () = orders.sleep.notified() => {
                    hot.endpoint.disconnect();
                    self.reclaim(key, hot, LITTLE_MEMORY).await
                }
                () = sleep(LITTLE_RECLAIMED_AFTER), if is_little => {
                    self.reclaim(key, hot, 0).await.map(|_| None)
                }
            };
            match outcome {
                Ok(bytes) => left = bytes,
                Err(error) => return error,
            }
        }
    }

    async fn reclaim(
        &self,
        key: ContainerKey,
        hot: &Hot,
        if_over: u64,
    ) -> std::io::Result<Option<u64>> {
        let left = hot.freezer.settle_and_reclaim(if_over).await?;
        if let Some(bytes) = left {
            (self.node).update(|state, now| state.scheduler.slept(key, bytes, now));
        }
        Ok(left)
    }

    /// If the function has a `stop_timeout`, calls `terminate` to send the process SIGTERM, and
    /// waits that long for it to end.
    pub async fn stop_gently(
        &self,
        process: &mut Process,
        hot: Option<&Hot>,
        terminate: impl FnOnce() -> std::io::Result<()>,
    ) {
        let (host, grace) = (&self.node.host, self.function.stop_timeout);
        if grace.is_zero() {
            return;
        }
        if let Some(hot) = hot {
            let thawed = host.out_of_time.run_until_cancelled(hot.prepare_to_stop());
            if !matches!(thawed.await, Some(Ok(()))) {
                return;
            }
        }
        let _counted = host.terminating.token();
        let ended = within(grace, async {
            if let Some(hot) = hot {
                hot.endpoint.announce_stop(grace * 3 / 4).await;
            }
            if terminate().is_ok() {
                process.failure().await;
            }
        });
        if let Some(Err(_)) = host.out_of_time.run_until_cancelled(ended).await {
            let container = &self.name;
            tracing::warn!(container, ?grace, "SIGTERM did not end a function");
        }
        process.output.drain();
    }
}
