//! A function that the agent knows, for as long as someone holds it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{
    Busy, CallError, Code, FunctionSpec,
    container::{Blueprint, ImageSource, Role},
    node::{FunctionEntry, Node},
    scheduler::{FunctionKey, Policy, Tokens},
};

/// Cheap to clone. When the last clone is dropped, the function's containers go.
#[derive(Clone)]
pub struct Function(Arc<Registration>);

struct Registration {
    node: Arc<Node>,
    key: FunctionKey,
    spec: Arc<FunctionSpec>,
    package_was_ready: AtomicBool,
}

impl Function {
    pub(crate) fn register(node: &Arc<Node>, spec: FunctionSpec) -> Self {
        let blueprint = match &spec.code {
            Code::Image(image) => {
                let image = ImageSource::new(Some(image.clone()), spec.observer.clone());
                Blueprint::new(image, spec.limits, Role::Function(spec.id.clone()))
            }
            Code::Package { environment, .. } => Blueprint {
                limits: spec.limits,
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
        cost: Tokens,
    ) -> Self {
        let max_containers = spec
            .max_containers
            .map_or(usize::MAX, |max| max.max(1) as usize);
        let mut policy = Policy {
            cost,
            concurrency: spec.concurrency.max(1) as usize,
            min_containers: max_containers.min(spec.min_containers as usize),
            max_containers,
            idle_timeout: spec.idle_timeout,
            standby: spec.standby as usize,
            pool: None,
            grace: None,
        };
        if let Code::Package { environment, .. } = &spec.code {
            policy.grace = environment.termination_grace();
            policy.pool = environment.pool_for(&spec.limits);
            policy.standby = 0;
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
        Self(Arc::new(Registration {
            node: node.clone(),
            key,
            spec,
            package_was_ready: false.into(),
        }))
    }

    /// The function's containers finish their calls, and those still to come, and then go.
    pub fn retire(&self) {
        self.node()
            .update(|state, now| state.scheduler.retire(self.key(), now));
    }

    pub fn spec(&self) -> &FunctionSpec {
        &self.0.spec
    }

    /// A call waits for a build here, since a container that waited would hold tokens that the build needs.
    pub(crate) async fn await_package(&self) -> Result<(), CallError> {
        if let Code::Package { package, .. } = &self.spec().code
            && !self.0.package_was_ready.load(Relaxed)
        {
            let ready = self
                .node()
                .stopping
                .run_until_cancelled(self.node().host.find_package(&**package));
            Box::pin(ready)
                .await
                .ok_or(CallError::Busy(Busy::Draining))??;
            self.0.package_was_ready.store(true, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0.node
    }

    pub(crate) fn key(&self) -> FunctionKey {
        self.0.key
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Dropped outside the lock: a spec may hold the last handle of an environment.
        let _entry = self.node.update(|state, now| {
            state.scheduler.unregister(self.key, now);
            state.functions.remove(&self.key)
        });
    }
}
