//! Keeps this node in step with the definitions: the agent's functions and pools, functions'
//! output, and packages' files.
//!
//! It is told only what was affected, and reads the rest from the index, so it does not matter who
//! made a change or how many came together. It does no I/O.

mod pool;
mod pulls;
mod target;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use agent::{Agent, Code, PoolStatus};

use self::{
    pool::Pool,
    target::{Basis, RevisionRole, TargetObserver},
};
pub use self::{
    pulls::{OnPulled, Pulled, PulledFor},
    target::{Target, Tried},
};
use super::{CatalogConfig, change::Affected, image_spec, index::Index};
use crate::{
    model::{App, Id, Package, Refusal, RevisionCode, Share},
    store::Store,
};

/// Whoever has packages' files. Its methods are called under the catalog's lock, so they must
/// neither block nor call the catalog.
pub trait PackageFollower: Send + Sync {
    /// The package is new, or its build has ended.
    fn put(&self, package: &Arc<Package>);

    fn remove(&self, id: Id);

    /// What the agent loads the package through. It still works once the package is deleted.
    fn loader(&self, id: Id, handler: &str) -> Option<Arc<dyn agent::Package>>;
}

/// One for each revision. Those that keep no containers ready are filled at their first call.
type Targets = BTreeMap<u32, OnceLock<Arc<Target>>>;

pub struct Reconciler {
    agent: Agent,
    /// Only to hand functions' output to, and to tell which node this is.
    store: Store,
    packages: Arc<dyn PackageFollower>,
    config: CatalogConfig,
    on_pulled: OnPulled,
    pools: HashMap<String, Pool>,
    targets: HashMap<Id, Targets>,
    /// By function. Mostly empty, and a lookup then hashes nothing.
    canaries: HashMap<Id, [Share; 2]>,
    /// By function: what a trial has started, for the write that follows it to take over.
    candidates: HashMap<Id, Tried>,
}

/// What a trial has to start for a function.
pub enum Candidate {
    /// The changes would leave it the containers that it has.
    Serving(Arc<Target>),
    New(Tried),
    NeedsVolumes,
}

impl Reconciler {
    pub fn new(
        agent: Agent,
        store: Store,
        packages: Arc<dyn PackageFollower>,
        config: CatalogConfig,
        on_pulled: OnPulled,
    ) -> Self {
        Self {
            agent,
            store,
            packages,
            config,
            on_pulled,
            pools: HashMap::new(),
            targets: HashMap::new(),
            canaries: HashMap::new(),
            candidates: HashMap::new(),
        }
    }

    pub fn follow(&mut self, index: &Index, affected: Affected) {
        for id in affected.packages {
            match index.packages.get(&id) {
                Some(package) => self.packages.put(package),
                None => self.packages.remove(id),
            }
        }
        for name in affected.environments {
            let redeployed = affected.redeployed_environments.contains(&name);
            let (old, new) = (self.pools.remove(&name), index.environments.get(&name));
            let pool = Pool::follow(&self.agent, old, new, redeployed, &self.on_pulled);
            self.pools.extend(pool.map(|pool| (name, pool)));
        }
        // From the least recently updated, since the last to be registered win the standbys.
        let mut ids = affected.functions;
        let updated_at = |id| index.functions.get(&id).map(|it| it.function.updated_at);
        ids.sort_by_cached_key(|&id| (updated_at(id), id));
        ids.dedup();
        for id in ids {
            self.follow_function(index, id, &affected.redeployed_revisions);
        }
    }

    /// Without a `revision`, the latest, or either side of a canary.
    pub fn target(
        &self,
        index: &Index,
        fn_id: Id,
        revision: Option<u32>,
    ) -> Result<Arc<Target>, Refusal> {
        let targets = self.targets.get(&fn_id).ok_or(Refusal::NO_FUNCTION)?;
        let draw = |total| rand::random_range(0..total);
        let revision = revision.or_else(|| Share::choose(self.canaries.get(&fn_id)?, draw));
        let (&number, slot) = match revision {
            None => targets.last_key_value().ok_or(Refusal::NO_FUNCTION)?,
            Some(n) => (targets.get_key_value(&n)).ok_or_else(|| Refusal::no_revision(n))?,
        };
        if let Some(target) = slot.get() {
            return Ok(target.clone());
        }
        let (basis, code) = self.basis(index, fn_id, number, RevisionRole::History)?;
        Ok(slot.get_or_init(|| self.register(basis, code)).clone())
    }

    /// For the function's latest revision in `draft`. No call can reach a new one.
    pub fn candidate(
        &self,
        draft: &Index,
        fn_id: Id,
        is_redeployed: bool,
    ) -> Result<Candidate, Refusal> {
        let (function, stored) = (&draft.function(fn_id)?.function, self.targets.get(&fn_id));
        // A function that is yet to be created will have another id, so nothing is kept for it.
        let role = match stored {
            Some(_) => RevisionRole::Latest,
            None => RevisionRole::History,
        };
        let (basis, code) = self.basis(draft, fn_id, function.latest().number, role)?;
        let serving = stored.and_then(|slots| slots.last_key_value()?.1.get());
        Ok(match serving {
            _ if basis.other_node.is_some() => Candidate::NeedsVolumes,
            Some(target) if !is_redeployed && basis.is_served_by(target, None) => {
                Candidate::Serving(target.clone())
            }
            _ if !basis.revision.settings.volumes.is_empty() => Candidate::NeedsVolumes,
            _ => Candidate::New(self.register_observed(basis, code)),
        })
    }

    /// Returns what [`Self::drop_candidates`] needs.
    pub fn keep_candidates(&mut self, mut started: Vec<Tried>) -> Vec<Id> {
        started.retain(|it| self.targets.contains_key(&it.target.fn_id));
        let registrations = started.iter().map(|it| it.target.registration).collect();
        (self.candidates).extend(started.into_iter().map(|it| (it.target.fn_id, it)));
        registrations
    }

    pub fn drop_candidates(&mut self, registrations: &[Id]) {
        (self.candidates).retain(|_, it| !registrations.contains(&it.target.registration));
    }

    /// The revision whose image was pulled, unless its target has been replaced since.
    pub fn revision_of(&self, fn_id: Id, pulled: &Pulled) -> Option<u32> {
        let slots = self.targets.get(&fn_id)?.values();
        let mut targets = slots.filter_map(OnceLock::get);
        let target = targets.find(|target| target.registration == pulled.registration)?;
        Some(target.revision)
    }

    /// Whether the environment still has the pool whose image was pulled.
    pub fn has_pool_of(&self, environment: &str, pulled: &Pulled) -> bool {
        (self.pools.get(environment)).is_some_and(|pool| pool.registration() == pulled.registration)
    }

    /// The node that runs the app, unless this one does.
    pub fn other_node(&self, app: &App) -> Option<Id> {
        let own = self.store.shared()?.node();
        app.node().filter(|&node| node != own)
    }

    pub fn pool_status(&self, environment: &str) -> Option<PoolStatus> {
        Some(self.pools.get(environment)?.registered.status())
    }

    /// Has the engine keep every image that the definitions pin, and no others.
    pub fn hold_images(&self, index: &Index) {
        let revisions = index.all_code().map(|(_, code)| code.image_id());
        let environments = index.environments.values().map(|it| it.image_id.as_deref());
        let unbuilt = index.packages.values().filter(|it| it.awaits_build());
        let builders = unbuilt.map(|package| package.builder()?.image_id.as_deref());
        let ids = revisions.chain(environments).chain(builders).flatten();
        self.agent.hold_images(ids.map(str::to_owned).collect());
    }

    /// Containers are kept where they still serve, and the others finish their calls and go.
    fn follow_function(&mut self, index: &Index, id: Id, redeployed: &[(Id, u32)]) {
        let slots = self.targets.remove(&id).into_iter().flatten();
        let mut old: BTreeMap<u32, Arc<Target>> = slots
            .filter_map(|(number, slot)| Some((number, slot.into_inner()?)))
            .collect();
        let mut candidate = self.candidates.remove(&id);
        self.canaries.remove(&id);
        if let Some(entry) = index.functions.get(&id) {
            let (canary, stable) = (entry.function.running_canary(), entry.stable_revision());
            entry.tally.follow(canary);
            self.canaries.extend(canary.map(|it| (id, it.split())));
            let (latest, pinned) = (entry.function.latest().number, entry.pinned_revisions());
            let mut target = |number: u32| {
                let role = match number {
                    _ if number == latest || Some(number) == stable => RevisionRole::Latest,
                    _ if pinned.contains(&number) => RevisionRole::Pinned,
                    _ if old.contains_key(&number) => RevisionRole::History,
                    _ => return None,
                };
                let (basis, code) = self.basis(index, id, number, role).ok()?;
                let serves = |old: &Arc<Target>| basis.can_reuse(&old.basis);
                if old.get(&number).is_some_and(serves) && !redeployed.contains(&(id, number)) {
                    let old = old.remove(&number)?;
                    return Some(Target::new(basis, old.function.clone(), old.registration));
                }
                if let Some(tried) = candidate.take_if(|it| it.serves(&basis)) {
                    return Some(tried.take_over(basis));
                }
                (role != RevisionRole::History).then(|| self.register(basis, code))
            };
            let numbers = entry.function.revisions.keys();
            let slots = numbers.map(|&n| (n, target(n).map_or_else(OnceLock::new, OnceLock::from)));
            let slots = slots.collect();
            self.targets.insert(id, slots);
            self.candidates.extend(candidate.map(|it| (id, it)));
        }
        for target in old.values() {
            target.function.retire();
        }
    }

    fn basis(
        &self,
        index: &Index,
        fn_id: Id,
        number: u32,
        role: RevisionRole,
    ) -> Result<(Basis, Code), Refusal> {
        let entry = index.function(fn_id)?;
        let (function, tally) = (entry.function.clone(), entry.tally.clone());
        let revision = function.revision(number)?.clone();
        let app = index.app(function.app_id)?.app.clone();
        // A start would make it again, and nothing would list it.
        let mut volumes = revision.settings.volumes.iter().map(|mount| &mount.name);
        if let Some(name) = volumes.find(|name| app.volume(name).is_err()) {
            let cause = format!("The revision's volume {name:?} has been deleted");
            return Err(Refusal::conflict(cause));
        }
        let (pool, code) = match &revision.code {
            RevisionCode::Image { image, image_id } => {
                (None, Code::Image(image_spec(image, image_id, None)))
            }
            RevisionCode::Package {
                environment,
                package,
                handler,
            } => {
                let handler = handler.clone().unwrap_or_default();
                let loader = self.packages.loader(*package, &handler);
                let found = self.pools.get(environment).zip(loader);
                let (pool, package) = found.ok_or(Refusal::PACKAGE_DELETED)?;
                let code = Code::Package {
                    environment: pool.registered.clone(),
                    package,
                    handler,
                };
                (Some(pool.registration()), code)
            }
        };
        let basis = Basis {
            other_node: self.other_node(&app),
            app,
            function,
            revision,
            pool,
            role,
            tally,
        };
        Ok((basis, code))
    }

    fn register(&self, basis: Basis, code: Code) -> Arc<Target> {
        self.register_observed(basis, code).target
    }

    fn register_observed(&self, basis: Basis, code: Code) -> Tried {
        let observer =
            TargetObserver::new(&basis, &self.store, self.config, self.on_pulled.clone());
        let (registration, observer) = (observer.pulls.registration, Arc::new(observer));
        let spec = basis.spec(code, self.config.max_timeout, observer.clone());
        let target = Target::new(basis, self.agent.register(spec), registration);
        Tried { target, observer }
    }
}
