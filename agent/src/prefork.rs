//! The pool of ready network namespaces. Making one is half of a container's start.
//!
//! Each belongs to a placeholder: a container of the built-in image that parks and is never released.

use std::{sync::Arc, time::Duration};

use drivers::Network;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Limits, NamespaceReuse, PreforkConfig, StartError,
    container::{self, Blueprint, INIT_ONLY_MEMORY, ImageSource, Role, Sandbox, control},
    node::Node,
};

/// Limits the rate of refills, and is how long they stay clear of other starts.
const REFILL_PAUSE: Duration = Duration::from_millis(200);
const FAILURE_PAUSE: Duration = Duration::from_secs(10);

pub struct Prefork {
    config: PreforkConfig,
    /// The oldest first.
    free: Mutex<Vec<Namespace>>,
    changed: Notify,
}

struct Namespace {
    placeholder: String,
    /// The only tenant that may have it, since it has been used.
    tenant: Option<String>,
    /// Cancelled when the placeholder dies, and to remove it.
    gone: CancellationToken,
    _remove_on_drop: DropGuard,
}

/// A namespace in use. Drop it only once its container has been removed.
pub struct Lease {
    pool: Arc<Prefork>,
    namespace: Option<Namespace>,
}

impl Prefork {
    pub fn new(config: PreforkConfig) -> Self {
        Self {
            config,
            free: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn lease(self: &Arc<Self>, tenant: &str) -> Option<Lease> {
        let mut free = self.free.lock();
        free.retain(|namespace| !namespace.gone.is_cancelled());
        let own = free
            .iter()
            .position(|namespace| namespace.tenant.as_deref() == Some(tenant));
        let index = own.or_else(|| free.iter().position(|namespace| namespace.tenant.is_none()))?;
        let mut namespace = free.remove(index);
        if self.config.reuse == NamespaceReuse::SameTenant {
            namespace.tenant = Some(tenant.to_owned());
        }
        self.changed.notify_one();
        Some(Lease {
            pool: self.clone(),
            namespace: Some(namespace),
        })
    }

    pub async fn keep_full(node: Arc<Node>) {
        let pool = &node.prefork;
        let image = ImageSource::new(None, None);
        let mut networks = pool
            .config
            .networks
            .iter()
            .cloned()
            .map(Network::Named)
            .cycle();
        loop {
            while pool.unclaimed() >= pool.config.size {
                pool.changed.notified().await;
            }
            sleep(REFILL_PAUSE).await;
            if node.read(|state| {
                state.scheduler.starts_in_flight() > 0 || state.scheduler.is_draining()
            }) {
                continue;
            }
            let limits = Limits {
                memory_bytes: INIT_ONLY_MEMORY,
                ..Limits::default()
            };
            let blueprint = Blueprint {
                argv: vec![control::INIT.to_owned()],
                network: networks.next().unwrap_or(Network::Default),
                ..Blueprint::new(image.clone(), limits, Role::Network)
            };
            let (report, outcome) = oneshot::channel();
            node.containers
                .spawn(run_placeholder(node.clone(), blueprint, report));
            if let Ok(error) = outcome.await {
                tracing::warn!(%error, "cannot prepare a network namespace");
                sleep(FAILURE_PAUSE).await;
            }
        }
    }

    fn unclaimed(&self) -> usize {
        let free = self.free.lock();
        free.iter()
            .filter(|namespace| namespace.tenant.is_none() && !namespace.gone.is_cancelled())
            .count()
    }

    /// Keeps up to the pool's size of namespaces that anyone may have, and as many used ones again.
    fn put(&self, namespace: Namespace) {
        let mut free = self.free.lock();
        let used = namespace.tenant.is_some();
        free.retain(|other| !other.gone.is_cancelled());
        free.push(namespace);
        let alike = |other: &Namespace| other.tenant.is_some() == used;
        if free.iter().filter(|other| alike(other)).count() > self.config.size
            && let Some(oldest) = free.iter().position(alike)
        {
            free.remove(oldest);
        }
    }
}

/// Owns a placeholder. `failure` is dropped unused once its namespace is in the pool.
async fn run_placeholder(
    node: Arc<Node>,
    blueprint: Blueprint,
    failure: oneshot::Sender<StartError>,
) {
    let placeholder = container::new_name();
    let mut sandbox = Sandbox::new(node.host.clone(), placeholder.clone());
    let parked = async {
        let image = blueprint.image.resolve(&node.host, |_| {}).await?;
        let started = sandbox.start(&blueprint, &image).await?;
        started.await_parked(FAILURE_PAUSE).await?;
        Ok(started.output.closed.clone())
    };
    match parked.await {
        Ok(died) => {
            let gone = node.stopping.child_token();
            let _remove_on_drop = gone.clone().drop_guard();
            node.prefork.put(Namespace {
                placeholder,
                tenant: None,
                gone: gone.clone(),
                _remove_on_drop,
            });
            drop(failure);
            gone.run_until_cancelled(died.cancelled()).await;
            gone.cancel();
            node.prefork.changed.notify_one();
        }
        Err(error) => drop(failure.send(error)),
    }
    sandbox.remove().await;
}

impl Lease {
    /// The container whose namespace it is.
    pub fn name(&self) -> &str {
        self.namespace
            .as_ref()
            .map_or("", |namespace| &namespace.placeholder)
    }

    /// Cancelled if the placeholder goes, which takes the network with it.
    pub fn gone(&self) -> CancellationToken {
        self.namespace
            .as_ref()
            .map(|namespace| namespace.gone.clone())
            .unwrap_or_default()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(namespace) = self
            .namespace
            .take()
            .filter(|_| self.pool.config.reuse != NamespaceReuse::Never)
        {
            self.pool.put(namespace);
        }
    }
}
