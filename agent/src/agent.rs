use std::{collections::BTreeSet, num::NonZero, path::Path, sync::Arc, thread, time::Duration};

use drivers::{Driver, DriverError, Feature, VolumeId};
use tokio::{fs::File, time::timeout};

use crate::{
    AgentError, Busy, CallError, Config, Environment, EnvironmentSpec, Function, FunctionSpec,
    GatewayListener, ImageSpec, ImageSupply, JobError, JobOutcome, JobSpec, Limits, PullPolicy,
    Snapshot, capacity,
    container::Host,
    job,
    node::{Node, Slot},
    probe::{self, Probe},
    scheduler::{Scheduler, SchedulerConfig},
    shutdown::{self, Shutdown},
    volumes::while_unmounted,
    within,
};

/// How long a deploy waits for the engine to say what an image's name stands for.
const PIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Cheap to clone.
#[derive(Clone)]
pub struct Agent {
    node: Arc<Node>,
    probe: Arc<tokio::sync::Mutex<Probe>>,
    shutdown: Arc<Shutdown>,
}

impl Agent {
    /// Sizes the node, and removes the containers and directories that earlier runs left.
    pub async fn start(
        config: Config,
        driver: Arc<dyn Driver>,
        root: iofs::Root,
    ) -> Result<Self, AgentError> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let total = capacity::detect(&config, cores)?;
        tracing::info!(
            memory_mib = total.memory_bytes >> 20,
            millicpus = total.millicpus,
            "sized the node"
        );
        let scheduler = Scheduler::new(SchedulerConfig {
            total,
            cores,
            queue: config.queue,
            max_standby: config.max_standby,
            max_concurrent_starts: config.max_concurrent_starts.max(1),
            freeze_after: config.freeze_after,
        });
        let host = Host::open(config, driver, root).await?;
        Ok(Self {
            node: Node::start(host, scheduler),
            probe: Arc::default(),
            shutdown: Arc::default(),
        })
    }

    /// Does no I/O. Standby and minimum containers are prepared in the background; past the cap on
    /// standbys, the functions registered or called last win.
    pub fn register(&self, spec: FunctionSpec) -> Function {
        Function::register(&self.node, spec)
    }

    /// Does no I/O. The pool fills in the background.
    pub fn register_environment(&self, spec: EnvironmentSpec) -> Environment {
        Environment::register(&self.node, spec)
    }

    /// The id to pin for a deploy of `reference`, or `None` if the image is not local or must be
    /// pulled first under the policy. An error means that the engine could not say. The image is
    /// held already, since its name may be rebuilt as soon as the deploy is answered.
    pub async fn image_to_pin(
        &self,
        reference: &str,
        policy: Option<PullPolicy>,
    ) -> Result<Option<String>, DriverError> {
        let host = &self.node.host;
        let late = |_| DriverError::TimedOut(format!("no answer within {PIN_TIMEOUT:?}"));
        let must_pull = host.pull_policy(reference, policy) == PullPolicy::Always;
        let find = async {
            // Asked under any policy, since an engine that is away could not pull the image either.
            let image = match host.driver.inspect_image(reference).await {
                Err(DriverError::Invalid(_)) => None,
                found => found?,
            };
            let id = image.filter(|_| !must_pull).map(|image| image.id);
            if let Some(id) = &id {
                host.driver.hold_image(id).await?;
            }
            Ok(id)
        };
        timeout(PIN_TIMEOUT, find).await.map_err(late)?
    }

    /// It is asked for each pinned image that the engine lacks, before any registry is.
    pub fn take_images_from(&self, supply: Arc<dyn ImageSupply>) {
        let _ = self.node.host.image_supply.set(supply);
    }

    /// Whether the engine can do it.
    pub fn supports(&self, feature: Feature) -> bool {
        self.node.host.supports(feature)
    }

    /// Names all the image ids that definitions pin, so that the engine keeps those and no others
    /// for this installation. Does no I/O.
    pub fn hold_images(&self, ids: BTreeSet<String>) {
        self.node.host.driver.hold_images(ids);
    }

    /// Sets memory aside while the engine does `work` in containers of its own, as for a build.
    pub async fn with_reservation<T>(
        &self,
        name: &str,
        memory_bytes: u64,
        timeout: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, JobError> {
        let limits = Limits {
            memory_bytes,
            ..Limits::default()
        };
        let spec = FunctionSpec::internal(name, ImageSpec::default(), limits, timeout);
        let function = Function::register_as(&self.node, spec, None, limits.cost());
        let slot = Slot::acquire(&function).await;
        let _slot = slot.map_err(|(error, _)| JobError::NotRun(error))?;
        let done = self
            .node
            .stopping
            .run_until_cancelled(within(timeout, work));
        let done = done.await.ok_or(JobError::NotRun(CallError::Stopped))?;
        done.map_err(|_| JobError::Timeout(timeout))
    }

    /// Runs a job, which dropping this future stops. If it succeeds, `collect` is given its `/work`
    /// directory, on a thread that may block. Nothing in there can be trusted.
    pub async fn run_job<T: Send + 'static>(
        &self,
        spec: JobSpec,
        collect: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> JobOutcome<T> {
        let stop = self.node.stopping.child_token();
        let _stop_on_drop = stop.clone().drop_guard();
        let job = job::run(self.node.clone(), spec, stop, collect);
        // In a task of its own, which always gets to remove the container.
        let task = self.node.containers.spawn(job);
        task.await.unwrap_or(JobOutcome {
            result: Err(JobError::NotRun(CallError::Stopped)),
            log: Vec::new(),
        })
    }

    /// Like the two below, this first stops the containers that have the volume, and calls wait.
    pub async fn remove_volume(&self, volume: VolumeId) -> Result<(), DriverError> {
        let node = self.node.clone();
        while_unmounted(&self.node, volume, |host, volume| async move {
            host.volumes_given.lock().remove(&volume);
            host.driver.remove_volume(&volume).await?;
            node.read(|state| {
                let blueprints = state.functions.values().flat_map(|it| &it.blueprint);
                blueprints.for_each(|it| it.volumes.note_deleted(&volume));
            });
            Ok(())
        })
        .await
    }

    pub async fn export_volume(&self, volume: VolumeId, to: File) -> Result<(), DriverError> {
        while_unmounted(&self.node, volume, move |host, volume| async move {
            host.driver.export_volume(&volume, to).await
        })
        .await
    }

    /// Replaces the volume's content.
    pub async fn import_volume(&self, volume: VolumeId, from: File) -> Result<(), DriverError> {
        while_unmounted(&self.node, volume, move |host, volume| async move {
            host.volumes_given.lock().remove(&volume);
            host.driver.import_volume(&volume, from).await
        })
        .await
    }

    /// The listener behind the `FN_GATEWAY_URL` of the next container to be released.
    pub async fn next_gateway(&self) -> Option<GatewayListener> {
        self.node.gateways.receiver.lock().await.recv().await
    }

    pub fn snapshot(&self) -> Snapshot {
        self.node.read(Snapshot::of)
    }

    /// Whether the node can run a function now. Askers share one run, and its outcome for a moment.
    pub async fn probe(&self) -> Result<(), CallError> {
        if self.node.read(|state| state.scheduler.is_draining()) {
            return Err(CallError::Busy(Busy::Draining));
        }
        // In a task of its own, so that askers who give up early do not undo each other's runs.
        let Self { node, probe, .. } = self.clone();
        let run = tokio::spawn(async move { probe.lock().await.run(&node).await });
        run.await.unwrap_or(Err(CallError::Stopped))
    }

    /// Proves that a container and the server see the same directory, with the built-in function.
    pub async fn check_round_trip(&self) -> Result<(), AgentError> {
        let root = &self.node.host.root;
        probe::call(&probe::register(&self.node, None))
            .await
            .map_err(|cause| AgentError::NoRoundTrip {
                path: root.path().display().to_string(),
                engine_path: root.engine_path(root.path()),
                cause,
            })
    }

    /// The one that holds its containers' directories.
    pub fn directory(&self) -> &Path {
        self.node.host.root.path()
    }

    /// Lets another server take over the node. This one goes on with the calls that it is given.
    pub fn hand_over(&self) {
        self.node.host.driver.stop_upkeep();
        if let Err(error) = self.node.host.root.hand_over() {
            tracing::error!(%error, "cannot hand the server's directory over");
        }
    }

    /// After [`Self::hand_over`]: gives up each container as it falls idle, and waits for every call.
    pub async fn wind_down(&self) {
        shutdown::wind_down(&self.node).await;
    }

    /// For when the server that handed the node over has gone.
    pub async fn clean_up_after_predecessor(&self) -> Result<(), AgentError> {
        self.node.host.clean_up().await
    }

    /// Refuses new calls from now on.
    pub fn drain(&self) {
        self.shutdown.drain(&self.node);
    }

    /// Drains, gives calls up to `grace` to end, then removes every container and directory. It
    /// outlasts `grace` only while the engine is at work on that. It may be dropped and repeated.
    pub async fn shutdown(&self, grace: Duration) {
        self.shutdown.run(&self.node, grace).await;
    }
}
