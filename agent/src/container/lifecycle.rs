//! The task that owns one container: prepare, start, park, release, serve, stop, remove.
//!
//! It outlives the call that caused it, and is the only one to remove the container.

use std::{
    convert::Infallible,
    io::{
        self,
        ErrorKind::{BrokenPipe, ConnectionReset},
    },
    sync::Arc,
    time::Duration,
};

use drivers::{DriverError, Feature, Image, User};
use tokio::{net::TcpListener, sync::oneshot, time::Instant};

use super::{
    Blueprint, End, Freezer, Hot, Orders, Role, Sandbox, Serving, Started, Warden, Workers,
    control,
    gateway::{GATEWAY_URL, Gateway},
    packages,
    process::LEAST_TIME_TO_PARK,
};
use crate::{
    Code, FunctionSpec, StartError,
    claims::{self, Claim},
    node::Node,
    protocol::{Start, Startup},
    scheduler::ContainerKey,
    within,
};

/// A container that dies sooner than this after parking has failed to start, and would again.
const PARKED_FOR_GOOD: Duration = Duration::from_secs(1);

const VACATE_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub struct Lifecycle {
    pub node: Arc<Node>,
    pub key: ContainerKey,
    pub blueprint: Blueprint,
    pub release: oneshot::Receiver<Arc<FunctionSpec>>,
    pub orders: Orders,
}

/// What a container has gained in its life, and its end must deal with.
#[derive(Default)]
struct Held {
    /// Shared with the task that prepares the volumes, which may outlast the container's own.
    claims: Arc<Vec<Claim>>,
    /// From its release on.
    serving: Option<Arc<Serving>>,
    /// It has one of these two at most.
    hot: Option<Arc<Hot>>,
    workers: Option<Arc<Workers>>,
}

impl Lifecycle {
    pub async fn run(mut self, name: String) {
        let mut sandbox = Sandbox::new(self.node.host.clone(), name);
        let (removal, mut held) = (self.orders.removal.clone(), Held::default());
        let end = tokio::select! {
            biased;
            () = removal.cancelled() => End::Lost,
            Err(end) = self.live(&mut sandbox, &mut held) => end,
        };
        let (trouble, log) = (sandbox.directory_trouble(), || sandbox.startup_log());
        let failure = end.explained(trouble, held.serving.as_deref(), log);
        self.node.container_ended(self.key, failure);
        if let Some(workers) = &held.workers {
            workers.tasks.close();
            workers.tasks.wait().await;
        } else if let (Some(serving), Some(started)) = (&held.serving, sandbox.started()) {
            let terminate = || started.control.warden().terminate();
            (serving.stop_gently(&mut started.process, held.hot.as_deref(), terminate)).await;
        }
        drop((held.hot, held.workers, held.serving));
        sandbox.remove().await;
        drop(held.claims);
        self.node.container_removed(self.key);
    }

    async fn live(&mut self, sandbox: &mut Sandbox, held: &mut Held) -> Result<Infallible, End> {
        let (node, key) = (self.node.clone(), self.key);
        let (host, name) = (&node.host, sandbox.name.clone());
        let image_may_be_stale = self.blueprint.image.is_resolved();
        let pulling = |pulling: bool| node.set_occupies_engine(key, !pulling);
        let image = self.blueprint.image.resolve(host, pulling).await?;
        let policy = self.blueprint.sandbox;
        if policy.is_some() && !host.config.allow_docker_sandbox {
            return Err(StartError::SandboxNotAllowed.into());
        }
        let start = async {
            if !self.blueprint.volumes.is_empty() {
                self.take_volumes(sandbox, held, &image).await?;
            }
            sandbox.start(&self.blueprint, &image).await
        };
        let started = match start.await {
            // Deleted since it was resolved. The next launch looks it up again.
            Err(StartError::Engine {
                cause: DriverError::NoSuchImage(_),
                ..
            }) if image_may_be_stale => {
                self.blueprint.image.forget();
                return Err(End::Lost);
            }
            started => started?,
        };
        node.set_occupies_engine(key, false);
        started.process.await_parked().await?;
        let warden = started.control.find_warden().inspect_err(|error| {
            tracing::warn!(container = name, %error, "the container has no warden, and will run on if the server is killed");
        }).ok();
        self.blueprint.parking.finish(started).await?;
        // Now, so that a release does not wait for it.
        let listener = match self.blueprint.role {
            Role::Function(_) | Role::Environment(_) => listen(started).await?,
            Role::Status | Role::Network | Role::Job => None,
        };
        node.parked(key);

        let function = self.await_release(started, &held.claims).await?;
        if !control::is_intact(&started.directory) {
            return Err(End::Lost);
        }
        self.prepare_for(&function, started).await?;
        let start = Start {
            function: &function,
            image: &image,
            config: &host.config,
            directory: &started.directory,
            ports: started.control.ports.as_ref(),
            worker: None,
        };
        let startup = start.prepare().await?;
        // Whoever set the variable before the server did keeps it.
        let is_taken = function.env.contains_key(GATEWAY_URL) || image.sets(GATEWAY_URL);
        let listener = listener.filter(|_| !is_taken);
        let gateway = (self.open_gateway(listener, started, &function, &*startup)).await?;
        let ports = (started.control.ports.take()).filter(|_| function.protocol.uses_ports());
        let policy = policy.unwrap_or(host.config.sandbox);
        let freezer = Freezer::new(host, started.container.clone(), warden.clone());
        let serving = &*held.serving.insert(Arc::new(Serving {
            node: node.clone(),
            name,
            image,
            container: started.container.clone(),
            directory: started.directory.clone(),
            freezer: Arc::new(freezer),
            is_confined_image: matches!(function.code, Code::Image(_))
                && (policy.read_only_root || policy.user != User::OfImage),
            cpu_nanos_reported: Arc::default(),
            gateway,
            ports,
            function,
        }));
        let (warden, orders) = (
            self.warden_for_workers(serving, started, warden),
            &self.orders,
        );
        let process = &mut started.process;
        let make_way = async {
            claims::contested(&held.claims).await;
            // A first worker that is still starting takes no notice.
            loop {
                node.update(|state, now| state.scheduler.vacate_container(key, now));
                tokio::time::sleep(VACATE_AGAIN_AFTER).await;
            }
        };
        let Some(warden) = warden else {
            process
                .channel
                .release(&serving.variables(&*startup))
                .await?;
            let hot = held
                .hot
                .insert(serving.await_ready(process, &*startup, orders).await?);
            hot.discard_usage();
            return tokio::select! {
                biased;
                end = serving.serve(key, process, hot, orders) => Err(end),
                never = make_way => never,
            };
        };
        let opened = Workers::open(
            serving.clone(),
            key,
            orders.removal.clone(),
            warden,
            process,
            &*startup,
        );
        let (workers, first) = opened.await?;
        node.add_workers(key, held.workers.insert(workers.clone()).clone());
        workers.spawn(key, orders.clone(), Some(first));
        tokio::select! {
            error = process.failure() => Err(End::Failed(error)),
            never = workers.limits.keep_engine_informed(&*host.driver) => match never {},
            never = make_way => never,
        }
    }

    async fn open_gateway(
        &self,
        mut listener: Option<TcpListener>,
        started: &Started,
        function: &FunctionSpec,
        startup: &dyn Startup,
    ) -> Result<Option<Gateway>, StartError> {
        let address = listener.as_ref().and_then(|it| it.local_addr().ok());
        if address.is_some_and(|it| startup.port() == Some(it.port())) {
            // The first is still open, so the second has another port.
            listener = listen(started).await?;
        }
        let open = |listener| Gateway::open(listener, self.key, function, &self.node.gateways);
        listener.map(open).transpose().map_err(no_gateway)
    }

    /// The warden, if the function asks for workers and this container can have them.
    fn warden_for_workers(
        &self,
        serving: &Serving,
        started: &Started,
        warden: Option<Warden>,
    ) -> Option<Warden> {
        let function = &serving.function;
        let is_runtime = matches!(function.code, Code::Package { .. });
        let cause = if function.scaling.workers <= 1 {
            return None;
        } else if is_runtime && started.process.spawning.is_none() {
            "its environment's runtime does not offer them"
        } else if !self.node.host.supports(Feature::Resize) {
            "the engine cannot change a container's limits"
        } else if warden.is_none() {
            "its container has no warden"
        } else {
            return warden;
        };
        tracing::warn!(
            function = function.name,
            cause,
            "a function runs without workers"
        );
        (self.node).update(|state, now| state.scheduler.do_without_workers(self.key, now));
        None
    }

    async fn take_volumes(
        &self,
        sandbox: &mut Sandbox,
        held: &mut Held,
        image: &Arc<Image>,
    ) -> Result<(), StartError> {
        let (node, volumes) = (&self.node, self.blueprint.volumes.clone());
        node.set_occupies_engine(self.key, false);
        held.claims = Arc::new(volumes.claim(&node.host).await?);
        node.set_occupies_engine(self.key, true);
        let (host, image, claims) = (node.host.clone(), image.clone(), held.claims.clone());
        let policy = self.blueprint.sandbox.unwrap_or(host.config.sandbox);
        // It may run a container, which only a task that is never dropped is sure to remove.
        let prepared = node.containers.spawn(async move {
            let _claims = claims;
            let prepare = volumes.prepare(&host, &image, policy);
            host.giving_up.run_until_cancelled(prepare).await
        });
        let stopped = || StartError::Node("the server is stopping".into());
        sandbox.volumes = prepared.await.ok().flatten().ok_or_else(stopped)??;
        Ok(())
    }

    async fn await_release(
        &mut self,
        started: &mut Started,
        claims: &[Claim],
    ) -> Result<Arc<FunctionSpec>, End> {
        let parked_at = Instant::now();
        tokio::select! {
            biased;
            () = started.process.output.closed.cancelled() => {}
            _ = started.process.exit.clone() => {}
            function = &mut self.release => return function.map_err(|_| End::Lost),
            () = claims::contested(claims) => return Err(End::Lost),
        }
        if parked_at.elapsed() >= PARKED_FOR_GOOD {
            return Err(End::Lost);
        }
        let failure = within(LEAST_TIME_TO_PARK, started.process.failure()).await;
        Err(failure.map_or(End::Lost, End::Failed))
    }

    /// Gives a parked container what it lacks to become this function's.
    async fn prepare_for(
        &self,
        function: &FunctionSpec,
        started: &mut Started,
    ) -> Result<(), StartError> {
        started.process.output.belong_to(function);
        if self.blueprint.limits != function.limits {
            let resized = started.container.resize(function.limits.allowance(1)).await;
            resized.map_err(StartError::engine("apply the function's limits"))?;
            started.process.about.memory_bytes = function.limits.cost().memory_bytes;
        }
        if let Code::Package { package, .. } = &function.code {
            packages::give(&self.node, package, started.directory.control_dir()).await?;
        }
        if !function.secrets.is_empty() {
            started
                .control
                .add_secrets(&function.secrets)
                .map_err(StartError::directory)?;
        }
        Ok(())
    }
}

/// `None` if the container has no warden. If it has died since it parked, that shows soon enough.
async fn listen(started: &Started) -> Result<Option<TcpListener>, StartError> {
    let Some(ports) = &started.control.ports else {
        return Ok(None);
    };
    match ports.listen().await {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(None),
        listened => listened.map(Some).map_err(no_gateway),
    }
}

fn no_gateway(cause: io::Error) -> StartError {
    StartError::Node(format!("cannot listen for its {GATEWAY_URL}: {cause}"))
}
