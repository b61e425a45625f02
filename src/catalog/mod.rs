//! Every definition, in memory, with the rules that span several, and the way from a name or a path
//! to what the agent runs.
//!
//! Writers take turns. Each checks its [`Change`] against the index, syncs it to the store, and only
//! then takes the write lock, under which the index applies it and the reconciler follows. So a
//! lookup never waits for the disk, and the very next call sees the change. Nothing waits for the
//! engine during its turn. With a shared database the turns are among all nodes, and each begins by
//! applying what the others have changed.

mod apps;
mod change;
mod environments;
mod functions;
mod images;
mod index;
mod membership;
mod packages;
mod reconciler;
mod resolve;
mod routes;
mod shared_images;
mod splits;
pub mod tally;
mod trials;
mod triggers;
mod volumes;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use agent::Agent;
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, watch};

use self::{change::Change, index::Index, reconciler::Reconciler};
pub use self::{
    environments::EnvironmentState,
    images::{ImageLookup, image_spec},
    reconciler::{PackageFollower, Target},
    resolve::{Mount, Route, RouteError},
    shared_images::SharedImages,
    tally::{Tallied, Tally},
    triggers::TriggerFilter,
    volumes::VolumeUse,
};
use crate::{error::Result, store::Store};

/// Listing the pinned images takes a pass over all definitions, so a burst of changes shares one.
const HOLD_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct CatalogConfig {
    /// The ceiling on a function's `timeout`.
    pub max_timeout: Duration,
    /// Whether functions' output is copied to the server's debug log.
    pub debug_user_logs: bool,
    /// Whether a function may be deployed with `sandbox: docker`.
    pub allow_docker_sandbox: bool,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Shared>);

struct Shared {
    store: Store,
    /// Only to ask about images. The reconciler tells it what to run.
    agent: Agent,
    images: Option<Arc<SharedImages>>,
    max_timeout: Duration,
    allow_docker_sandbox: bool,
    current: RwLock<Current>,
    turn: Arc<Mutex<()>>,
    changes: watch::Sender<()>,
}

/// Under one lock, so that a call takes only one and never sees half of a change.
struct Current {
    index: Index,
    reconciler: Reconciler,
}

/// Which part of a list, in order of names, is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a> {
    /// Only what has exactly this name.
    pub name: Option<&'a str>,
    /// Only what sorts after this name.
    pub after: Option<&'a str>,
    pub limit: usize,
}

impl Selection<'_> {
    pub const ALL: Self = Self {
        name: None,
        after: None,
        limit: usize::MAX,
    };
}

impl Catalog {
    /// Reads the definitions, and tells the agent and `packages` of them.
    pub async fn load(
        store: Store,
        agent: Agent,
        packages: Arc<dyn PackageFollower>,
        images: Option<Arc<SharedImages>>,
        config: CatalogConfig,
    ) -> Result<Self> {
        let stored = store.definitions().load().await?;
        let catalog = Self(Arc::new_cyclic(|weak| {
            let pin = Self::pin_when_pulled(weak.clone());
            let reconciler = Reconciler::new(agent.clone(), store.clone(), packages, config, pin);
            Shared {
                store,
                max_timeout: config.max_timeout,
                allow_docker_sandbox: config.allow_docker_sandbox,
                current: RwLock::new(Current {
                    index: Index::default(),
                    reconciler,
                }),
                agent,
                images,
                turn: Arc::default(),
                changes: watch::Sender::new(()),
            }
        }));
        catalog.apply(Change::all_of(stored));
        tokio::spawn(hold_images(Arc::downgrade(&catalog.0), catalog.changes()));
        if let Some(images) = catalog.0.images.clone() {
            let weak = Arc::downgrade(&catalog.0);
            tokio::spawn(shared_images::prefetch(images, weak, catalog.changes()));
        }
        Ok(catalog)
    }

    /// Ticks after each change to the definitions.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    fn index(&self) -> MappedRwLockReadGuard<'_, Index> {
        RwLockReadGuard::map(self.0.current.read(), |current| &current.index)
    }

    /// Runs a writer in its turn. Once begun it has a task of its own, so that a caller who leaves
    /// cannot part the store from memory.
    async fn in_turn<T, F>(&self, writer: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let turn = self.0.turn.clone().lock_owned().await;
        let among_nodes = self.0.store.definitions().take_turn().await?;
        self.apply_changes_of_others().await?;
        let writer = writer(self.clone());
        let task = tokio::spawn(async move {
            let _turn = (turn, among_nodes);
            writer.await
        });
        task.await?
    }

    /// Applies what other nodes have changed.
    pub async fn catch_up(&self) -> Result<()> {
        let _turn = self.0.turn.lock().await;
        self.apply_changes_of_others().await
    }

    async fn apply_changes_of_others(&self) -> Result<()> {
        let changes = self.0.store.definitions().changes_of_others().await?;
        let changes = Change::of_others(changes, &self.index());
        if !changes.is_empty() {
            self.apply(changes);
        }
        Ok(())
    }

    /// Only for a writer in its turn.
    async fn commit(&self, change: Change) -> Result<()> {
        change.clone().save(self.0.store.definitions()).await?;
        self.apply([change]);
        Ok(())
    }

    /// Makes changes that are in the store take effect on this node, whoever made them.
    fn apply(&self, changes: impl IntoIterator<Item = Change>) {
        {
            let Current { index, reconciler } = &mut *self.0.current.write();
            let affected = index.apply(changes);
            reconciler.follow(index, affected);
        }
        self.0.changes.send_replace(());
    }
}

/// Runs for as long as the catalog exists. The agent holds a new deploy's image in the meantime.
async fn hold_images(catalog: Weak<Shared>, mut changes: watch::Receiver<()>) {
    changes.mark_changed();
    while changes.changed().await.is_ok() {
        if let Some(catalog) = catalog.upgrade() {
            let Current { index, reconciler } = &*catalog.current.read();
            reconciler.hold_images(index);
        }
        tokio::time::sleep(HOLD_INTERVAL).await;
    }
}
