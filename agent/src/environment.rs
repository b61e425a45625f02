//! A language runtime and its pool of generic containers.

use std::{sync::Arc, time::Duration};

use drivers::Feature;

use crate::{
    EnvironmentSpec, FunctionSpec, StartError,
    container::{Blueprint, ImageSource, Role},
    node::{Node, PoolEntry},
    scheduler::PoolKey,
};

/// Cheap to clone. When the last clone is dropped, the pool's containers go.
#[derive(Clone)]
pub struct Environment(Arc<RegisteredPool>);

struct RegisteredPool {
    node: Arc<Node>,
    pool: PoolKey,
    blueprint: Blueprint,
    termination_grace: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct PoolStatus {
    pub ready: usize,
    /// The pool's size, or more while demand is high.
    pub target: usize,
    /// Why the latest container failed and what it wrote, unless one has parked since.
    pub failure: Option<(StartError, Vec<u8>)>,
    /// Whether the node has room for another container.
    pub has_room: bool,
}

impl Environment {
    pub(crate) fn register(node: &Arc<Node>, spec: EnvironmentSpec) -> Self {
        let (image, role) = (
            ImageSource::new(Some(spec.image), spec.observer),
            Role::Environment(spec.name.clone()),
        );
        let blueprint = Blueprint {
            parking: spec.parking,
            network: spec.parking.network(),
            ..Blueprint::new(image, spec.limits, role)
        };
        let entry = PoolEntry {
            name: spec.name,
            blueprint: blueprint.clone(),
            failure: None,
        };
        let pool = node.update(|state, now| {
            let pool = state
                .scheduler
                .add_pool(spec.pool_size as usize, spec.limits.cost(), now);
            state.pools.insert(pool, entry);
            pool
        });
        let termination_grace = spec.termination_grace;
        Self(Arc::new(RegisteredPool {
            node: node.clone(),
            pool,
            blueprint,
            termination_grace,
        }))
    }

    /// Changes the pool's size, and nothing else. Zero retires an environment that was replaced.
    pub fn resize(&self, pool_size: u32) {
        self.0.node.update(|state, now| {
            state
                .scheduler
                .resize_pool(self.0.pool, pool_size as usize, now)
        });
    }

    pub fn status(&self) -> PoolStatus {
        self.0.node.read(|state| {
            let (ready, target) = state.scheduler.pool_level(self.0.pool);
            let failure = state
                .pools
                .get(&self.0.pool)
                .and_then(|pool| pool.failure.as_ref());
            let free = state.scheduler.total() - state.scheduler.used();
            PoolStatus {
                ready,
                target,
                failure: failure.map(|failure| (failure.error.clone(), failure.log.clone())),
                has_room: free.covers(self.0.blueprint.limits.cost()),
            }
        })
    }

    pub(crate) fn blueprint(&self) -> Blueprint {
        self.0.blueprint.clone()
    }

    pub(crate) fn termination_grace(&self) -> Option<Duration> {
        self.0.termination_grace
    }

    /// The pool, if its containers can serve this function: a mounted `/tmp` cannot be resized.
    pub(crate) fn pool_for(&self, function: &FunctionSpec) -> Option<PoolKey> {
        let (host, own) = (&self.0.node.host, &self.0.blueprint.limits);
        if function.protocol.uses_ports() && !host.supports(Feature::OwnPorts) {
            return None;
        }
        let fits = match host.supports(Feature::Resize) {
            true => function.limits.tmpfs_bytes == own.tmpfs_bytes,
            false => function.limits == *own,
        };
        fits.then_some(self.0.pool)
    }
}

impl Drop for RegisteredPool {
    fn drop(&mut self) {
        let _entry = self.node.update(|state, now| {
            state.scheduler.remove_pool(self.pool, now);
            state.pools.remove(&self.pool)
        });
    }
}
