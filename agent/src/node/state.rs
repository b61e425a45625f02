//! What the scheduler's keys stand for, and what each of its actions does.

use std::{collections::HashMap, sync::Arc};

use drivers::Network;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::{
    FunctionSpec, StartError,
    container::{self, Blueprint, Hot, Lifecycle, Orders},
    scheduler::{
        Action, CallKey, ContainerKey, FunctionKey, Grant, Owner, PoolKey, Refusal, Scheduler,
    },
};

pub struct State {
    pub scheduler: Scheduler,
    pub functions: HashMap<FunctionKey, FunctionEntry>,
    pub pools: HashMap<PoolKey, PoolEntry>,
    pub containers: HashMap<ContainerKey, ContainerEntry>,
    pub(super) waiters: HashMap<CallKey, oneshot::Sender<Answer>>,
    actions: Vec<Action>,
}

pub struct FunctionEntry {
    pub spec: Arc<FunctionSpec>,
    /// `None` reserves tokens for a container that the caller runs itself.
    pub blueprint: Option<Blueprint>,
    pub failure: Option<Arc<Failure>>,
}

pub struct PoolEntry {
    pub name: String,
    pub blueprint: Blueprint,
    pub failure: Option<Arc<Failure>>,
}

pub struct ContainerEntry {
    pub name: String,
    /// The name of its function or environment.
    pub serves: String,
    pub function_id: Option<String>,
    pub hot: Option<Arc<Hot>>,
    release: Option<oneshot::Sender<Arc<FunctionSpec>>>,
    freeze: Arc<Notify>,
    removal: CancellationToken,
}

/// A failed start, with what the container wrote.
pub struct Failure {
    pub error: StartError,
    pub log: Vec<u8>,
}

pub(super) enum Answer {
    Granted(Grant, Option<Arc<Hot>>),
    Refused(Refusal, Option<Arc<Failure>>),
}

impl State {
    pub(super) fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            functions: HashMap::new(),
            pools: HashMap::new(),
            containers: HashMap::new(),
            waiters: HashMap::new(),
            actions: Vec::new(),
        }
    }

    pub(super) fn carry_out_actions(&mut self, node: &Arc<Node>) {
        let mut actions = std::mem::take(&mut self.actions);
        actions.extend(self.scheduler.take_actions());
        for action in actions.drain(..) {
            self.carry_out(action, node);
        }
        self.actions = actions;
    }

    pub(super) fn granted(&self, grant: Grant) -> Answer {
        let hot = self
            .containers
            .get(&grant.container)
            .and_then(|container| container.hot.clone());
        hot.iter().for_each(|hot| hot.freezer.want_frozen(false));
        Answer::Granted(grant, hot)
    }

    pub(super) fn refused(&self, refusal: Refusal) -> Answer {
        let failure = match refusal {
            Refusal::StartFailed(function) => self
                .functions
                .get(&function)
                .and_then(|it| it.failure.clone()),
            _ => None,
        };
        Answer::Refused(refusal, failure)
    }

    fn carry_out(&mut self, action: Action, node: &Arc<Node>) -> Option<()> {
        match action {
            Action::Create {
                container,
                like,
                urgent,
            } => self.create(container, like, urgent, node)?,
            Action::Release {
                container,
                function,
            } => {
                let (entry, spec) = (
                    self.containers.get_mut(&container)?,
                    &self.functions.get(&function)?.spec,
                );
                entry.serves.clone_from(&spec.name);
                entry.function_id = Some(spec.id.clone());
                entry.release.take()?.send(spec.clone()).ok()?;
            }
            Action::Freeze(container) => {
                let entry = self.containers.get(&container)?;
                entry.hot.as_ref()?.freezer.want_frozen(true);
                entry.freeze.notify_one();
            }
            Action::Remove { container, evicted } => {
                metrics::counter!("fn_container_evictions").increment(evicted.into());
                self.containers.get(&container)?.removal.cancel();
            }
            Action::Grant { call, grant } => {
                self.waiters.remove(&call)?.send(self.granted(grant)).ok()?
            }
            Action::Refuse { call, refusal } => self
                .waiters
                .remove(&call)?
                .send(self.refused(refusal))
                .ok()?,
        }
        Some(())
    }

    fn create(
        &mut self,
        key: ContainerKey,
        like: Owner,
        urgent: bool,
        node: &Arc<Node>,
    ) -> Option<()> {
        let (blueprint, serves, function) = match like {
            Owner::Function(function) => {
                let FunctionEntry {
                    spec, blueprint, ..
                } = self.functions.get(&function)?;
                (blueprint.clone(), spec.name.clone(), Some(spec))
            }
            Owner::Pool(pool) => {
                let PoolEntry {
                    name, blueprint, ..
                } = self.pools.get(&pool)?;
                (Some(blueprint.clone()), name.clone(), None)
            }
        };
        let (name, node) = (container::new_name(), node.clone());
        let (release, released) = oneshot::channel();
        let orders = Orders {
            release: released,
            freeze: Arc::default(),
            removal: CancellationToken::new(),
        };
        let entry = ContainerEntry {
            name: name.clone(),
            serves,
            function_id: function.map(|spec| spec.id.clone()),
            hot: None,
            release: Some(release),
            freeze: orders.freeze.clone(),
            removal: orders.removal.clone(),
        };
        let (tasks, runtime) = (node.containers.clone(), node.runtime.clone());
        if let Some(blueprint) = blueprint {
            // Ready namespaces are few, and only a start that a call waits for gains from one.
            let tenant = function.filter(|_| urgent && blueprint.network == Network::Default);
            let lease = tenant.and_then(|spec| node.prefork.lease(&spec.tenant));
            tasks.spawn_on(
                Lifecycle {
                    node,
                    key,
                    blueprint,
                    orders,
                    lease,
                }
                .run(name),
                &runtime,
            );
        } else {
            tasks.spawn_on(hold_reservation(node, key, orders.removal), &runtime);
        }
        self.containers.insert(key, entry);
        Some(())
    }
}

async fn hold_reservation(node: Arc<Node>, key: ContainerKey, removal: CancellationToken) {
    node.set_occupies_engine(key, false);
    node.update(|state, now| state.scheduler.ready(key, now));
    removal.cancelled().await;
    node.removed(key);
}
