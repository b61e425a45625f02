//! A function that the agent knows, for as long as someone holds it.

use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::{
    CallError, Code, FunctionSpec,
    container::{Blueprint, ImageSource, Role},
    node::{FunctionEntry, Node, Slot},
    scheduler::{FunctionKey, Policy, Resources},
    volumes::Volumes,
};

/// Cheap to clone. When the last clone is dropped, the function's containers go.
#[derive(Clone)]
pub struct Function(Arc<RegisteredFunction>);

struct RegisteredFunction {
    node: Arc<Node>,
    key: FunctionKey,
    spec: Arc<FunctionSpec>,
    first_package_lookup: OnceCell<()>,
}

impl Function {
    pub(crate) fn register(node: &Arc<Node>, spec: FunctionSpec) -> Self {
        let blueprint = match &spec.code {
            Code::Image(image) => {
                let image = ImageSource::new(Some(image.clone()), spec.observer.clone());
                let sandbox = node.host.config.sandbox.as_docker_runs();
                Blueprint {
                    command: spec.command.clone(),
                    sandbox: spec.docker_sandbox.then_some(sandbox),
                    volumes: Volumes::of(&spec),
                    network: spec.protocol.network(),
                    ..Blueprint::new(image, spec.limits, Role::Function(spec.id.clone()))
                }
            }
            Code::Package { environment, .. } => Blueprint {
                limits: spec.limits,
                network: spec.protocol.network(),
                ..environment.blueprint()
            },
        };
        let cost = spec.limits.cost();
        Self::register_as(node, spec, Some(blueprint), cost)
    }

    pub(crate) fn register_as(
        node: &Arc<Node>,
        spec: FunctionSpec,
        blueprint: Option<Blueprint>,
        cost: Resources,
    ) -> Self {
        let mut policy = Policy {
            cost,
            worker_cost: spec.limits.worker_cost(),
            scaling: spec.scaling,
            timeout: spec.timeout,
            pool: None,
            grace: None,
            stream_grace: spec.stream_timeout.map(|_| spec.stop_timeout),
            has_package: false,
        };
        if let Code::Package { environment, .. } = &spec.code {
            policy.has_package = true;
            policy.grace = environment.termination_grace();
            policy.pool = environment.pool_for(&spec);
            policy.scaling.standby = 0;
        }
        if spec.writes_a_volume() {
            policy.scaling.standby = 0;
            policy.scaling.max_containers = Some(1);
        }
        if cost != Resources::NONE {
            policy.cost.descriptors += spec.protocol.descriptors();
            policy.worker_cost.descriptors += spec.protocol.descriptors();
            if spec.scaling.workers > 1 {
                policy.cost.descriptors += policy.worker_cost.descriptors;
            }
            let total = node.read(|state| state.scheduler.total());
            reserve_connections(&mut policy, total, &spec.name);
        }
        let spec = Arc::new(spec);
        let key = node.update(|state, now| {
            let key = state.scheduler.register(policy, now);
            state.functions.insert(
                key,
                FunctionEntry {
                    spec: spec.clone(),
                    blueprint,
                    failure: None,
                },
            );
            key
        });
        Self(Arc::new(RegisteredFunction {
            node: node.clone(),
            key,
            spec,
            first_package_lookup: OnceCell::new(),
        }))
    }

    /// The function's containers finish their calls, and those still to come, and then go.
    pub fn retire(&self) {
        self.node()
            .update(|state, now| state.scheduler.retire(self.key(), now));
    }

    /// Waits, as a call would, until a container is ready. An error comes with the start's output.
    pub async fn start(&self) -> Result<(), (CallError, Vec<u8>)> {
        Slot::acquire(self).await.map(drop)
    }

    pub fn failed_to_start(&self) -> bool {
        (self.node()).read(|state| state.scheduler.failed_to_start(self.key()))
    }

    /// Whether it is asleep or has no container, though nothing is known to be wrong with it.
    pub fn is_resting(&self) -> bool {
        (self.node()).read(|state| state.scheduler.is_resting(self.key()))
    }

    pub fn spec(&self) -> &FunctionSpec {
        &self.0.spec
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0.node
    }

    pub(crate) fn first_package_lookup(&self) -> &OnceCell<()> {
        &self.0.first_package_lookup
    }

    pub(crate) fn key(&self) -> FunctionKey {
        self.0.key
    }
}

/// Each slot holds a connection. A container that could never have that many gets fewer slots.
fn reserve_connections(policy: &mut Policy, total: Resources, function: &str) {
    let most = (total - policy.cost).descriptors;
    if u64::from(policy.scaling.concurrency) > most {
        let concurrency = most as u32;
        tracing::warn!(
            function,
            concurrency,
            "the limit on open files caps a function's concurrency"
        );
        policy.scaling.concurrency = concurrency;
    }
    policy.cost.descriptors += u64::from(policy.scaling.concurrency);
    policy.worker_cost.descriptors += u64::from(policy.scaling.concurrency);
}

impl Drop for RegisteredFunction {
    fn drop(&mut self) {
        // Dropped outside the lock: a spec may hold the last handle of an environment.
        let _entry = self.node.update(|state, now| {
            state.scheduler.unregister(self.key, now);
            state.functions.remove(&self.key)
        });
    }
}
