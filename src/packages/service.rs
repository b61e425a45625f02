//! Adding, deleting and collecting packages.

use std::{io, sync::Arc, time::Duration};

use agent::Agent;
use bytes::Bytes;
use futures_util::Stream;
use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::timeout,
};

use tokio_util::sync::CancellationToken;

use super::{Inventory, PackageError, blocking, build::Builds, fetch::fetch, intake::Received};
use crate::{
    catalog::{Catalog, ImageLookup},
    descriptors::SHARES,
    error::{Error, Result},
    model::{Build, BuildState, Id, Package, PackageKind, PackageMetadata, Time},
    store::Store,
};

const MAX_UNFINISHED_BUILDS: usize = 100;
/// Unused packages are looked for this often, or once in each grace period if that is shorter.
const COLLECTION_INTERVAL: Duration = Duration::from_secs(60);
const FOLLOWING_PAUSE: Duration = Duration::from_millis(500);
/// How long a package waits while the most are being received.
const INTAKE_WAIT: Duration = Duration::from_secs(10);

/// Cheap to clone.
#[derive(Clone)]
pub struct PackageService(Arc<Shared>);

/// A package, and whether this node is building it now.
pub struct PackageState {
    pub package: Arc<Package>,
    pub is_building: bool,
}

struct Shared {
    catalog: Catalog,
    inventory: Arc<Inventory>,
    builds: Builds,
    /// A permit for each package that is being received, which takes a socket and a file.
    intakes: Semaphore,
    /// Held to add or collect packages, so that none is added twice, or collected as it is renewed.
    turn: Mutex<()>,
    stopped: CancellationToken,
}

impl PackageService {
    /// Resumes unfinished builds, and begins to collect. The catalog must have been loaded with
    /// this `inventory`.
    pub async fn start(
        catalog: Catalog,
        agent: Agent,
        inventory: Arc<Inventory>,
        store: Store,
    ) -> Self {
        let is_shared = store.shared().is_some();
        let service = Self(Arc::new(Shared {
            builds: Builds::new(catalog.clone(), agent, inventory.clone(), store),
            catalog,
            inventory,
            intakes: Semaphore::new((SHARES.packages / 2).max(1)),
            turn: Mutex::default(),
            stopped: CancellationToken::new(),
        }));
        // Before any package can be deleted, since only a claim that is known can be released.
        service.tend_files(Inventory::update_claims).await;
        service.begin_builds();
        service.spawn(service.clone().collect());
        if is_shared {
            service.spawn(service.clone().follow_others());
        }
        service
    }

    fn begin_builds(&self) {
        let unbuilt = (self.0.catalog).packages(Package::awaits_build, None, usize::MAX);
        for package in unbuilt.iter().rev() {
            self.spawn(self.clone().build(package.id));
        }
    }

    /// Stands by to build other nodes' packages, and fetches their archives before any call needs
    /// them, since the database may be away by then. Never ends.
    async fn follow_others(self) {
        let mut changes = self.0.catalog.changes();
        loop {
            self.begin_builds();
            self.tend_files(Inventory::update_claims).await;
            for files in self.0.inventory.all_files() {
                if let Err(error) = files.fetch().await {
                    tracing::debug!(%error, "cannot fetch a package yet");
                    changes.mark_changed();
                }
            }
            // A burst of changes shares one pass.
            tokio::time::sleep(FOLLOWING_PAUSE).await;
            let _ = changes.changed().await;
        }
    }

    /// Ends builds and collection, for when another server takes the files over.
    pub fn stop(&self) {
        self.0.stopped.cancel();
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Makes a package of a stream of bytes. If the environment has one that would be the same,
    /// that one is the answer.
    pub async fn upload<E: From<Error>>(
        &self,
        metadata: PackageMetadata,
        bytes: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<PackageState, E> {
        let intake = self.admit(&metadata).await?;
        let received = self.0.inventory.cache.receive(bytes, &metadata).await?;
        drop(intake);
        Ok(self.add(metadata, received).await?)
    }

    /// Like [`Self::upload`], with the bytes at a URL.
    pub async fn fetch(&self, metadata: PackageMetadata, url: &str) -> Result<PackageState> {
        let intake = self.admit(&metadata).await?;
        let received = fetch(&self.0.inventory.cache, url, &metadata).await?;
        drop(intake);
        self.add(metadata, received).await
    }

    pub async fn delete(&self, id: Id) -> Result<()> {
        self.0.catalog.delete_package(id).await?;
        self.sweep().await;
        Ok(())
    }

    pub fn state_of(&self, package: Arc<Package>) -> PackageState {
        PackageState {
            is_building: self.0.builds.is_running(package.id),
            package,
        }
    }

    /// Removes the files of packages that have been deleted.
    pub async fn sweep(&self) {
        self.tend_files(|inventory| {
            let claimed = inventory.update_claims();
            inventory.cache.sweep().and(claimed)
        })
        .await;
    }

    /// Comes before the bytes are read, so that a slip costs no upload.
    async fn admit(&self, metadata: &PackageMetadata) -> Result<SemaphorePermit<'_>> {
        (self.0.catalog).admit_package(&metadata.environment, metadata.dependencies)?;
        let permit = timeout(INTAKE_WAIT, self.0.intakes.acquire()).await;
        let busy = Error::Unavailable("Too many packages are being received".into());
        permit.ok().and_then(Result::ok).ok_or(busy)
    }

    async fn add(&self, metadata: PackageMetadata, received: Received) -> Result<PackageState> {
        let mut package = Package {
            id: Id::generate(),
            environment: metadata.environment,
            app: metadata.app,
            content: received.files.content().clone(),
            size: received.size,
            build: None,
            dependencies: metadata.dependencies,
            created_at: Time::now(),
        };
        if metadata.kind == PackageKind::Source {
            package.build = Some(self.pending_build(&package).await?);
        }
        let service = self.clone();
        // In a task of its own, so that the files are held until the package holds them.
        let adding = tokio::spawn(async move {
            received.files.share().await?;
            let state = service.add_unless_present(Arc::new(package)).await?;
            service.tend_files(Inventory::update_claims).await;
            match received.files.is_stored() {
                true => Ok(state),
                false => Err(PackageError::Disk(io::Error::other(
                    "the archive was deleted as soon as it was stored",
                )))?,
            }
        });
        adding.await?
    }

    async fn pending_build(&self, package: &Package) -> Result<Build> {
        let catalog = &self.0.catalog;
        let mut builder = catalog.environment_named(&package.environment)?.builder()?;
        if builder.image_id.is_none() {
            let found = catalog.look_up_image(&builder.image, builder.pull_policy);
            builder.image_id = match found.await? {
                ImageLookup::Known(id) => id,
                // It is taken to be unchanged, so that source which is built needs no new build.
                ImageLookup::Unknown(_) => {
                    let built_alike = |other: &Package| {
                        (&other.environment, &other.content)
                            == (&package.environment, &package.content)
                            && other.builder().is_some_and(|it| it.image == builder.image)
                    };
                    let latest = catalog.packages(built_alike, None, 1).pop();
                    latest.and_then(|package| package.builder()?.image_id.clone())
                }
            };
        }
        Ok(Build {
            builder,
            state: BuildState::Pending,
            log: None,
        })
    }

    async fn add_unless_present(&self, package: Arc<Package>) -> Result<PackageState> {
        let (catalog, inventory) = (&self.0.catalog, &self.0.inventory);
        let _turn = self.0.turn.lock().await;
        let is_same = |it: &Package| {
            (&it.environment, it.dependencies) == (&package.environment, package.dependencies)
                && it.app == package.app
                && it.can_stand_for(&package)
        };
        if let Some(same) = inventory.find_stored(is_same) {
            inventory.renew(same.id);
            return Ok(self.state_of(same));
        }
        let max = MAX_UNFINISHED_BUILDS;
        if package.awaits_build() && catalog.packages(Package::awaits_build, None, max).len() == max
        {
            let message = format!("{max} builds are waiting already");
            return Err(Error::Unavailable(message.into()));
        }
        catalog.create_package(package.clone()).await?;
        let state = self.state_of(package);
        if state.package.awaits_build() {
            self.spawn(self.clone().build(state.package.id));
        }
        Ok(state)
    }

    async fn build(self, id: Id) {
        self.0.builds.run(id).await;
        self.tend_files(Inventory::update_claims).await;
    }

    /// Never ends.
    async fn collect(self) {
        self.sweep().await;
        self.tend_files(report_foreign_archives).await;
        let grace = self.0.inventory.cache.config().grace_period;
        loop {
            tokio::time::sleep(COLLECTION_INTERVAL.min(grace)).await;
            if let Err(error) = self.delete_expired(grace).await {
                tracing::warn!(%error, "cannot collect unused packages");
            }
            self.sweep().await;
        }
    }

    async fn delete_expired(&self, grace: Duration) -> Result<()> {
        let (catalog, inventory) = (&self.0.catalog, &self.0.inventory);
        let _turn = self.0.turn.lock().await;
        let expired = inventory.expired(&catalog.used_packages(), grace);
        if !expired.is_empty() {
            let count = catalog.delete_unused_packages(expired).await?;
            tracing::info!(count, "collected unused packages");
        }
        Ok(())
    }

    /// A failure is only logged, since the next collection does the same work again.
    async fn tend_files(&self, work: fn(&Inventory) -> io::Result<()>) {
        let inventory = self.0.inventory.clone();
        if let Err(error) = blocking(move || Ok(work(&inventory)?)).await {
            tracing::warn!(%error, "cannot bring packages' files up to date");
        }
    }
}

fn report_foreign_archives(inventory: &Inventory) -> io::Result<()> {
    let archives = inventory.unneeded_archives()?;
    if !archives.is_empty() {
        tracing::warn!(
            count = archives.len(),
            first = ?&archives[..archives.len().min(10)],
            "keeping archives that belong to no package in this database",
        );
    }
    Ok(())
}
