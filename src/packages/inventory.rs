//! This node's side of each package in the catalog: its files, and those who wait for its build.

use std::{
    any::Any,
    collections::{BTreeMap, HashSet},
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use agent::{StartError, TreeId};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    PackageError, PackagesConfig,
    archives::LocalArchives,
    cache::{FileCache, PackageFiles},
};
use crate::{
    catalog::PackageFollower,
    model::{BuildState, Id, Package},
    store::Postgres,
};

pub struct Inventory {
    pub(super) cache: FileCache,
    entries: Mutex<BTreeMap<Id, Entry>>,
    /// The claims on archives that have been made for these packages.
    claims: Mutex<HashSet<(Id, String)>>,
}

struct Entry {
    /// Closed when the package is deleted.
    held: watch::Sender<HeldPackage>,
    /// When it was last sent, or seen in use.
    wanted_at: Instant,
}

#[derive(Clone)]
pub(super) struct HeldPackage {
    pub package: Arc<Package>,
    /// The source until it is built, then the output. Or else, why the build failed.
    pub files: Result<Arc<PackageFiles>, String>,
}

impl Inventory {
    /// Blocks. The caller must have the data directory to itself.
    pub fn open(config: PackagesConfig, shared: Option<Arc<Postgres>>) -> io::Result<Self> {
        let archives = LocalArchives::open(config.directory.clone())?;
        Ok(Self {
            cache: FileCache::open(config, Box::new(archives), shared)?,
            entries: Mutex::default(),
            claims: Mutex::default(),
        })
    }

    pub(super) fn watch(&self, id: Id) -> Option<watch::Receiver<HeldPackage>> {
        Some(self.entries.lock().get(&id)?.held.subscribe())
    }

    /// The oldest package that `matches` and still has its archive.
    pub(super) fn find_stored(&self, matches: impl Fn(&Package) -> bool) -> Option<Arc<Package>> {
        let candidates: Vec<_> = (self.entries.lock().values())
            .map(|entry| entry.held.borrow())
            .filter(|held| matches(&held.package))
            .map(|held| held.clone())
            .collect();
        let is_stored = |held: &HeldPackage| held.files.as_ref().is_ok_and(|it| it.is_stored());
        Some(candidates.into_iter().find(is_stored)?.package)
    }

    /// The files of every package that has any.
    pub(super) fn all_files(&self) -> Vec<Arc<PackageFiles>> {
        let entries = self.entries.lock();
        let files = entries.values().map(|it| it.held.borrow().files.clone());
        files.flatten().collect()
    }

    /// Begins a package's grace period again.
    pub(super) fn renew(&self, id: Id) {
        if let Some(entry) = self.entries.lock().get_mut(&id) {
            entry.wanted_at = Instant::now();
        }
    }

    /// Notes which packages are `used`, and returns those that have not been for too long.
    pub(super) fn expired(&self, used: &HashSet<Id>, grace: Duration) -> Vec<Id> {
        let now = Instant::now();
        let expired = |(id, entry): (&Id, &mut Entry)| {
            if used.contains(id) || entry.held.borrow().package.awaits_build() {
                entry.wanted_at = now;
            }
            (now - entry.wanted_at > grace).then_some(*id)
        };
        self.entries.lock().iter_mut().filter_map(expired).collect()
    }

    /// Claims the archives that packages have come to need, and releases those that they have let
    /// go of. What fails is tried again the next time. Blocks.
    pub(super) fn update_claims(&self) -> io::Result<()> {
        let mut claims = self.claims.lock();
        let needed = self.needed_claims();
        let archives = self.cache.archives();
        let mut outcome = Ok(());
        for (id, sha256) in &needed - &claims {
            match archives.claim(&sha256, id) {
                Ok(()) => drop(claims.insert((id, sha256))),
                failed => outcome = failed,
            }
        }
        // Even after a failure, since this is how a full disk gets room.
        for (id, sha256) in &*claims - &needed {
            archives.release(&sha256, id)?;
            claims.remove(&(id, sha256));
        }
        outcome
    }

    /// The archives that no package needs. After a sweep, those of other databases. Blocks.
    pub(super) fn unneeded_archives(&self) -> io::Result<Vec<String>> {
        let archives = self.cache.archives();
        let mut names = archives.list()?;
        for (_, sha256) in self.needed_claims() {
            names.remove(&sha256);
        }
        names.retain(|name| archives.contains(name));
        Ok(names.into_iter().collect())
    }

    fn needed_claims(&self) -> HashSet<(Id, String)> {
        let needed = |(id, entry): (&Id, &Entry)| {
            let held = entry.held.borrow();
            Some((*id, held.files.as_ref().ok()?.content().sha256.clone()))
        };
        self.entries.lock().iter().filter_map(needed).collect()
    }
}

impl PackageFollower for Inventory {
    fn put(&self, package: &Arc<Package>) {
        let files = match package.build_state() {
            Some(BuildState::Built(output)) => Ok(self.cache.hold(output)),
            Some(BuildState::Failed(cause)) => Err(cause.clone()),
            Some(BuildState::Pending) | None => Ok(self.cache.hold(&package.content)),
        };
        let held = HeldPackage {
            package: package.clone(),
            files,
        };
        let mut entries = self.entries.lock();
        let entry = entries.entry(package.id).or_insert_with(|| Entry {
            held: watch::Sender::new(held.clone()),
            wanted_at: Instant::now(),
        });
        entry.held.send_replace(held);
        entry.wanted_at = Instant::now();
    }

    fn remove(&self, id: Id) {
        self.entries.lock().remove(&id);
    }

    fn loader(&self, id: Id, handler: &str) -> Option<Arc<dyn agent::Package>> {
        let held = self.watch(id)?;
        let lower = held.borrow().package.dependencies;
        let dependencies = match lower {
            None => None,
            Some(id) => Some(Arc::new(Loader {
                held: self.watch(id)?,
                handler: None,
                dependencies: None,
            }) as _),
        };
        Some(Arc::new(Loader {
            held,
            handler: Some(handler.to_owned()),
            dependencies,
        }))
    }
}

impl HeldPackage {
    /// Waits until no build is due. `None` if the package is deleted first.
    pub async fn settled(mut receiver: watch::Receiver<Self>) -> Option<Self> {
        let settled = receiver.wait_for(|held| !held.package.awaits_build());
        Some(settled.await.ok()?.clone())
    }
}

struct Loader {
    held: watch::Receiver<HeldPackage>,
    /// Dependencies have none, and keep a folder that wraps them, such as `node_modules`.
    handler: Option<String>,
    dependencies: Option<Arc<dyn agent::Package>>,
}

impl agent::Package for Loader {
    fn dependencies(&self) -> Option<Arc<dyn agent::Package>> {
        self.dependencies.clone()
    }

    fn tree_id(&self) -> Option<TreeId> {
        let held = self.held.borrow();
        let files = held.files.clone().ok();
        let files: Arc<dyn Any + Send + Sync> = files.filter(|_| !held.package.awaits_build())?;
        Some(TreeId {
            owner: Arc::downgrade(&files),
            part: format!("{:?}", self.handler),
        })
    }

    fn directory(&self) -> BoxFuture<'_, Result<PathBuf, StartError>> {
        Box::pin(async {
            let Some(HeldPackage { package, files }) =
                HeldPackage::settled(self.held.clone()).await
            else {
                return Err(StartError::Package("it has been deleted".to_owned()));
            };
            let files = files.map_err(|cause| {
                let id = package.id;
                StartError::Package(format!(
                    "its build failed: {cause}. See build_log at /v2/packages/{id}"
                ))
            })?;
            let directory = match &self.handler {
                Some(handler) => files.directory(handler).await,
                None => files.whole_tree().await,
            };
            directory.map_err(|error| match error {
                PackageError::Invalid(cause) => StartError::Package(cause),
                PackageError::Disk(_) => StartError::PackageUnavailable(error.to_string()),
            })
        })
    }
}
